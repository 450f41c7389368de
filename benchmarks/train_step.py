"""One float32 training step of the same FNO in opforge, neuraloperator and plain torch.fft.

Usage: python benchmarks/train_step.py [GRID[:BATCH]]...    for example 64x64:16 1024 32x32x32:4
"""

import sys

import torch

from opforge.metrics.errors import rms
from opforge.runtime import keep_freed_memory
from peers import PlainFNO, neuraloperator_copy, our_network, peer_inputs, real_parameters, to_peer_layout
from timing import hardware, interleaved

MODES = {1: 16, 2: 12, 3: 8}


def stepper(model, inputs, targets):
    fused = not any(parameter.is_complex() for parameter in model.parameters())
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, **({"fused": True} if fused else {"foreach": True}))

    def step():
        optimizer.zero_grad()
        (rms(model(inputs) - targets) / rms(targets)).mean().backward()
        optimizer.step()

    return step


def compare(shape, batch):
    ours = our_network(shape, min(MODES[len(shape)], min(shape) // 2))
    inputs, targets = torch.randn(2, batch, *shape, 1)
    theirs = peer_inputs(inputs), to_peer_layout(targets)
    rivals = {"opforge": stepper(ours, inputs, targets)}
    for name, peer in {"neuraloperator": neuraloperator_copy(ours), "torch.fft": PlainFNO(ours)}.items():
        assert real_parameters(peer) == real_parameters(ours)
        # neuraloperator 2.0.0 departs from the FFT on odd grids.
        if name != "neuraloperator" or all(size % 2 == 0 for size in shape):
            torch.testing.assert_close(peer(theirs[0]), to_peer_layout(ours(inputs)), atol=1e-5, rtol=1e-4)
        rivals[name] = stepper(peer, *theirs)
    return real_parameters(ours), interleaved(rivals, rounds=11, in_a_row=2)


if __name__ == "__main__":
    keep_freed_memory()  # for all rivals alike
    print(hardware())
    for case in sys.argv[1:] or ["64x64:16", "1024:16", "85x85:16", "48x100:1", "32x32x32:4"]:
        grid, _, batch = case.partition(":")
        parameters, seconds = compare(tuple(map(int, grid.split("x"))), int(batch or 16))
        times = ", ".join(
            f"{name} {1e3 * time:.1f} ms ({time / seconds['opforge']:.2f}×)" for name, time in seconds.items()
        )
        print(f"{case}, {parameters:,} parameters: {times}", flush=True)

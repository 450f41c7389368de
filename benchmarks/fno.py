"""The same FNO in opforge and in whichever peers are installed, on a GPU if there is one.

It needs only the numerical core: no Ray, no MLflow.
Usage: PYTHONPATH=service python benchmarks/fno.py [values] [step] [inference] [memory] [floor]
"""

import copy
import math
import multiprocessing
import statistics
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from opforge import onednn
from opforge.metrics.errors import rms
from opforge.models.operator import Operator, OperatorSpec
from opforge.runtime import best_device, keep_freed_memory
from peers import installed_peers, our_model, our_network, peer_inputs, real_parameters, to_peer_layout
from timing import interleaved, peak_bytes, run_parts

DEVICE = best_device()
MODES = {1: 16, 2: 12, 3: 8}
BATCHES = {(1024,): 16, (64, 64): 16, (85, 85): 16, (128, 128): 8, (256, 256): 4, (32, 32, 32): 4}
UNTUNED = {(48, 100): 1}


def rivals(shape, batch):
    """By name, a model, its inputs and its targets."""
    ours = our_network(shape, MODES[len(shape)])
    inputs, targets = torch.randn(2, batch, *shape, 1)
    found = {"opforge": (ours, inputs, targets)}
    for name, copy_of in installed_peers().items():
        peer = copy_of(ours)
        assert real_parameters(peer) == real_parameters(ours)
        # neuraloperator 2.0.0 departs from the FFT on odd grids.
        if name != "neuraloperator" or all(size % 2 == 0 for size in shape):
            first = inputs[:1]
            torch.testing.assert_close(peer(peer_inputs(first)), to_peer_layout(ours(first)), atol=1e-5, rtol=1e-4)
        found[name] = peer, peer_inputs(inputs), to_peer_layout(targets)
    return {name: [each.to(DEVICE) for each in parts] for name, parts in found.items()}


def loss(model, inputs, targets):
    return (rms(model(inputs) - targets) / rms(targets)).mean()


def stepper(model, inputs, targets, reduced=False):
    fused = not any(parameter.is_complex() for parameter in model.parameters())
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, **({"fused": True} if fused else {"foreach": True}))

    def run():
        with onednn.all_products:  # the peers gain from it too
            optimizer.zero_grad()
            with torch.autocast(DEVICE.type, torch.bfloat16, enabled=reduced):
                value = loss(model, inputs, targets)
            value.backward()
            optimizer.step()

    return run


def report(shape, batch, seconds):
    times = ", ".join(f"{name} {1e3 * time:.3g}" for name, time in seconds.items())
    ratio = min(time for name, time in seconds.items() if not name.startswith("opforge")) / seconds["opforge"]
    print(f"  {'×'.join(map(str, shape))}, batch {batch}: {times}; {ratio:.2f}× the fastest peer", flush=True)
    return ratio


def values():
    print(f"Relative difference of {DEVICE.type} in float32 from the CPU in float64")
    for shape in [(100,), (45, 64), (16, 20, 18)]:
        ours, (inputs, targets) = our_network(shape, MODES[len(shape)]), torch.randn(2, 3, *shape, 1)
        results = []
        for place in ((DEVICE, torch.float32), ("cpu", torch.float64)):
            model = copy.deepcopy(ours).to(*place)
            loss(model, inputs.to(*place), targets.to(*place)).backward()
            gradient = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
            results.append([each.detach().cpu().double() for each in (model(inputs.to(*place)), gradient)])
        output, gradient = (float((a - b).norm() / b.norm()) for a, b in zip(*results, strict=True))
        print(f"  {shape}: output {output:.1e}, gradient {gradient:.1e}")
        assert max(output, gradient) < 1e-4


def step():
    print("Milliseconds for forward, backward and AdamW")
    ratios = []
    for shape, batch in (BATCHES | UNTUNED).items():
        found = rivals(shape, batch)
        steps = {name: stepper(*parts) for name, parts in found.items()}
        steps["opforge in bfloat16"] = stepper(*copy.deepcopy(found["opforge"]), reduced=True)
        seconds = interleaved(steps, rounds=5, warmup=1, in_a_row=2)
        ratio = report(shape, batch, seconds)
        ratios.append((ratio, ratio * seconds["opforge"] / seconds["opforge in bfloat16"]))
    full, reduced = map(statistics.geometric_mean, zip(*ratios[: len(BATCHES)], strict=True))
    print(f"  geometric mean of the first {len(BATCHES)}: {full:.2f}× in float32, {reduced:.2f}× in bfloat16")


def inference():
    print("Milliseconds for Operator.predict, and for a peer's forward pass")
    for shape, batch in [(shape, batch) for shape in [(1024,), (64, 64), (85, 85)] for batch in (1, 32)]:
        found = rivals(shape, batch)
        ours, inputs, _ = found.pop("opforge")
        spec = OperatorSpec(model=our_model(MODES[len(shape)]), task=ours.task)
        operator, array = Operator(spec, ours.state_dict(), DEVICE), inputs.cpu().numpy()
        calls = {"opforge": lambda operator=operator, array=array: operator.predict(array)}
        calls |= {name: lambda parts=parts: parts[0](parts[1]).cpu() for name, parts in found.items()}
        with torch.inference_mode(), onednn.all_products:
            report(shape, batch, interleaved(calls, rounds=40 if batch == 1 else 5, warmup=1, in_a_row=2))


def _added_bytes(name, shape, batch):
    run = stepper(*rivals(shape, batch)[name])
    if DEVICE.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        peak = torch.cuda.max_memory_allocated
    else:
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        peak = peak_bytes
    before = peak()
    for _ in range(2):
        run()
    return peak() - before


def memory():
    print("Megabytes that training adds at its peak, at 256×256 and batch 16, each in a new process")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in ["opforge", *installed_peers()]:
            print(f"  {name}: {pool.apply(_added_bytes, (name, (256, 256), 16)) / 1e6:.0f}", flush=True)


def floor():
    square = torch.randn(2048, 2048, device=DEVICE)
    with onednn.all_products:
        rate = 2 * len(square) ** 3 / interleaved({"product": lambda: square @ square})["product"]
    print(f"The step's matrix products alone, at the {rate / 1e9:.0f} GFLOP/s of a large product")
    for shape, batch in BATCHES.items():
        # In float64 every product is one that the counter knows.
        model, inputs = our_network(shape, MODES[len(shape)]).double(), torch.randn(1, *shape, 1).double()
        in_place = {torch.ops.aten.baddbmm_: lambda _, left, right, **__: 2 * math.prod(left) * right[-1]}
        with FlopCounterMode(display=False, custom_mapping=in_place) as counter:
            loss(model, inputs, inputs).backward()
        work = batch * counter.get_total_flops()
        print(f"  {shape}: {work / 1e9:.1f} GFLOP, {1e3 * work / rate:.1f} ms")


if __name__ == "__main__":
    keep_freed_memory()  # for all rivals alike
    run_parts([values, step, inference, memory, floor])

"""The mode count from which the FFT beats the matrix products, forward and backward."""

from functools import partial

import torch

from opforge.models.fourier import FastTransform, MatrixTransform
from opforge.models.spectral import prefers_fft
from opforge.onednn import all_products
from opforge.runtime import keep_freed_memory
from timing import hardware, interleaved

CASES = [((1024,), 16), ((8192,), 4), ((128, 128), 4), ((512, 512), 1), ((64, 64, 64), 1)]


def round_trip(transform, field):
    torch.autograd.grad(transform.inverse(transform.forward(field), None), field, field)


keep_freed_memory()
print(hardware())
for grid, batch in CASES:
    field, periods = torch.randn(batch, *grid, 32, requires_grad=True), tuple(map(float, grid))
    for count in [count for count in (16, 32, 48, 64, 128, 256) if count <= min(grid) // 2]:
        modes = (count,) * len(grid)
        transforms = (
            MatrixTransform(grid, periods, modes, field.dtype, field.device),
            FastTransform(grid, periods, modes),
        )
        with all_products:
            matrix, fft = interleaved({each: partial(round_trip, each, field) for each in transforms}, 3, 1).values()
        chosen = "FFT" if prefers_fft(modes, periods) else "matrices"
        print(f"{grid} with {count} modes: matrices {1e3 * matrix:.1f} ms, FFT {1e3 * fft:.1f} ms; uses {chosen}")

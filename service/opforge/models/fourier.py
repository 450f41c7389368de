"""Between a (batch, *grid, channel) field and its lowest Fourier modes.

A spectrum is real, shaped (*modes, batch, 2, channel) with the real and imaginary parts on the last axis but one.
The first grid axis holds the frequencies 0..m-1, since the field is real. Each other axis holds -m..m-1.
"""

import math
from functools import lru_cache

import torch
from torch import Tensor

_MOST_REPEATED_VALUES = 1 << 20


class MatrixTransform:
    """The truncated DFT as one real matrix product per axis, each of which moves the parts' axis past a grid axis."""

    def __init__(
        self,
        grid: tuple[int, ...],
        periods: tuple[float, ...],
        modes: tuple[int, ...],
        dtype: torch.dtype,
        device: torch.device,
    ) -> None:
        self.grid, self.modes = grid, modes
        pairs = [_dft_matrices(*each, axis == 0) for axis, each in enumerate(zip(grid, periods, modes, strict=True))]
        self._forward, self._inverse = ([pair[side].to(device, dtype) for pair in pairs] for side in (0, 1))

    def forward(self, field: Tensor) -> Tensor:
        batch, first, dims = field.shape[0], self.modes[0], len(self.grid)
        values = torch.bmm(_repeated(self._forward[0], batch), field.flatten(2))
        # With the finished axes inside, each later product is a few large ones instead of many thin ones.
        values, done = values.view(batch, first, 2 * math.prod(self.grid[1:]), -1).permute(2, 1, 0, 3), 1
        for matrix in self._forward[1:]:
            values = torch.bmm(_repeated(matrix, done), values.reshape(done, matrix.shape[1], -1))
            done *= len(matrix) // 2
        values = values.view(*(2 * count for count in self.modes[1:]), 2, first, batch, -1)
        return values.permute(dims, *range(dims - 1), dims + 1, dims - 1, dims + 2)

    def inverse(self, spectrum: Tensor, add_to: Tensor | None) -> Tensor:
        batch, channels, first, dims = spectrum.shape[-3], spectrum.shape[-1], self.modes[0], len(self.grid)
        values = spectrum.permute(*range(1, dims), dims + 1, 0, dims, dims + 2)
        for axis in range(dims - 1, 0, -1):
            matrix, left = self._inverse[axis], math.prod(2 * count for count in self.modes[1:axis])
            values = torch.bmm(_repeated(matrix, left), values.reshape(left, matrix.shape[1], -1))
        values = values.view(-1, first, batch, channels).permute(2, 1, 0, 3).reshape(batch, 2 * first, -1)
        matrices = _repeated(self._inverse[0], batch)
        if add_to is None:
            return torch.bmm(matrices, values).view(batch, *self.grid, -1)
        # In place on an ordinary view, autograd would copy the whole gradient.
        total = torch.ops.aten._unsafe_view(add_to, (batch, self.grid[0], -1))
        return total.baddbmm_(matrices, values).view(add_to.shape)


def _repeated(matrix: Tensor, count: int) -> Tensor:
    if torch.compiler.is_compiling() or not matrix.is_cpu or count * matrix.numel() > _MOST_REPEATED_VALUES:
        return matrix.expand(count, -1, -1)
    return _copies(matrix, count)


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _copies(matrix: Tensor, count: int) -> Tensor:
    """oneDNN would make them anew for each product."""
    return matrix.repeat(count, 1, 1)


def _dft_matrices(size: int, period: float, modes: int, real_input: bool) -> tuple[Tensor, Tensor]:
    """The forward and inverse matrices of one axis; forward rows are (frequency, part)."""
    frequencies = torch.arange(0 if real_input else -modes, modes, dtype=torch.float64)
    angle = torch.outer(frequencies, torch.arange(size, dtype=torch.float64)) * (2 * math.pi / period)
    cos, sin = angle.cos(), angle.sin()
    waves = torch.stack([cos, -sin], dim=1)
    if real_input:
        # Each positive frequency stands for its negative twin as well.
        inverse = waves * torch.where(frequencies == 0, 1.0, 2.0)[:, None, None]
    else:
        inverse = waves = torch.cat([waves, torch.stack([sin, cos], dim=1)], dim=2)
    return waves.flatten(0, 1) / period, inverse.flatten(0, 1).T.contiguous()


class FastTransform:
    """The same transform through the FFT, for many modes. The periods must be whole."""

    def __init__(self, grid: tuple[int, ...], periods: tuple[float, ...], modes: tuple[int, ...]) -> None:
        self.grid, self.periods, self.modes = grid, periods, modes

    def forward(self, field: Tensor) -> Tensor:
        values = field.to(torch.promote_types(field.dtype, torch.float32))  # no FFT in half precision
        values = torch.fft.rfft(values, int(self.periods[0]), dim=1, norm="forward")[:, : self.modes[0]]
        for axis in range(1, len(self.grid)):
            values = torch.fft.fft(values, int(self.periods[axis]), dim=axis + 1, norm="forward")
            values = values.index_select(axis + 1, self._kept(axis, field.device))
        return torch.stack([values.real, values.imag], dim=-2).movedim(0, -3)

    def inverse(self, spectrum: Tensor, add_to: Tensor | None) -> Tensor:
        spectrum = spectrum.movedim(-3, 0).to(torch.promote_types(spectrum.dtype, torch.float32))
        values = torch.complex(*spectrum.unbind(-2))
        for axis in range(1, len(self.grid)):
            shape = list(values.shape)
            shape[axis + 1] = int(self.periods[axis])
            values = values.new_zeros(shape).index_copy(axis + 1, self._kept(axis, values.device), values)
            values = torch.fft.ifft(values, dim=axis + 1, norm="forward").narrow(axis + 1, 0, self.grid[axis])
        field = torch.fft.irfft(values, int(self.periods[0]), dim=1, norm="forward")[:, : self.grid[0]]
        return field if add_to is None else add_to + field

    def _kept(self, axis: int, device: torch.device) -> Tensor:
        return torch.arange(-self.modes[axis], self.modes[axis], device=device) % int(self.periods[axis])

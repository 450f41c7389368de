"""The spectral convolution, computing only the modes that it keeps.

A spectrum is real, shaped (batch, *modes, 2, channel) with the real and imaginary parts on the
last axis but one. The first grid axis holds the frequencies 0..m-1, since the field is real. Each
other axis holds -m..m-1.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor, nn

# Where the FFT overtakes the matrix products; `benchmarks/spectral_crossover.py` measures it.
_FFT_FROM_MODES = {1: 48, 2: 48, 3: 32}


class SpectralConvolution(nn.Module):
    """Multiplies each kept Fourier mode of a (batch, *grid, channel) field by a complex matrix.

    `padding` is the fraction of zeros that follows each axis. The zeros are never stored: they
    only lengthen the period of the waves, so the fraction is exact at every resolution.
    """

    def __init__(self, channels: int, modes: Sequence[int], padding: Sequence[float]) -> None:
        super().__init__()
        self.modes = tuple(modes)
        self.padding = tuple(padding)
        shape = (modes[0], *(2 * count for count in modes[1:]), 2, channels, channels)
        self.weight = nn.Parameter(torch.randn(shape) / channels)

    def forward(self, field: Tensor, add_to: Tensor | None = None) -> Tensor:
        """The convolution, plus `add_to`, whose memory it may reuse."""
        grid = tuple(field.shape[1:-1])
        periods = tuple(size * (1 + fraction) for size, fraction in zip(grid, self.padding, strict=True))
        modes = tuple(min(count, size // 2) for count, size in zip(self.modes, grid, strict=True))
        transform = FastTransform if prefers_fft(modes, periods) else MatrixTransform
        fourier = transform(grid, periods, modes)
        return fourier.inverse(_mix(fourier.forward(field), self._weight_for(modes)), add_to)

    def _weight_for(self, modes: tuple[int, ...]) -> Tensor:
        if modes == self.modes:
            return self.weight
        centred = (slice(m - kept, m + kept) for m, kept in zip(self.modes[1:], modes[1:], strict=True))
        return self.weight[(slice(modes[0]), *centred)]


def prefers_fft(modes: Sequence[int], periods: Sequence[float]) -> bool:
    return max(modes) >= _FFT_FROM_MODES[len(modes)] and all(period.is_integer() for period in periods)


def _mix(spectrum: Tensor, weight: Tensor) -> Tensor:
    """The complex product with each mode's matrix, as one real batched product."""
    batch, channels = spectrum.shape[0], spectrum.shape[-1]
    real, imaginary = spectrum.reshape(batch, -1, 2, channels).transpose(0, 1).unbind(2)
    rows = torch.cat([real, -imaginary, imaginary, real], dim=-1).view(-1, 2 * batch, 2 * channels)
    mixed = torch.bmm(rows, weight.reshape(-1, 2 * channels, channels))
    return mixed.view(-1, batch, 2, channels).transpose(0, 1).reshape(spectrum.shape)


class _Transform:
    def __init__(self, grid: tuple[int, ...], periods: tuple[float, ...], modes: tuple[int, ...]) -> None:
        self.grid, self.periods, self.modes = grid, periods, modes


class MatrixTransform(_Transform):
    """The truncated DFT as one real matrix product per axis.

    Each product moves the real/imaginary axis past one grid axis, so no step needs a transpose.
    """

    def forward(self, field: Tensor) -> Tensor:
        values, channels = field, field.shape[-1]
        for axis in range(len(self.grid)):
            values = self._apply(self._matrices(axis, field)[0], values, axis, channels)
        return values.view(field.shape[0], -1, 2, channels)

    def inverse(self, spectrum: Tensor, add_to: Tensor | None) -> Tensor:
        values, channels = spectrum, spectrum.shape[-1]
        for axis in reversed(range(len(self.grid))):
            matrix = self._matrices(axis, spectrum)[1]
            values = self._apply(matrix, values, axis, channels, add_to if axis == 0 else None)
        return values.view(spectrum.shape[0], *self.grid, channels)

    def _apply(self, matrix: Tensor, values: Tensor, axis: int, channels: int, add_to: Tensor | None = None) -> Tensor:
        values = values.reshape(-1, matrix.shape[1], math.prod(self.grid[axis + 1 :]) * channels)
        matrices = matrix.expand(values.shape[0], -1, -1)
        if add_to is None:
            return torch.bmm(matrices, values)
        # In place on an ordinary view, autograd would copy the whole gradient.
        return torch.ops.aten._unsafe_view(add_to, (values.shape[0], matrix.shape[0], -1)).baddbmm_(matrices, values)

    def _matrices(self, axis: int, like: Tensor) -> tuple[Tensor, Tensor]:
        device = like.device
        dtype = torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else like.dtype
        return _dft_matrices(self.grid[axis], self.periods[axis], self.modes[axis], axis == 0, dtype, device)


@lru_cache(maxsize=64)
@torch.inference_mode(False)  # a matrix cached during inference must still be usable in training
def _dft_matrices(
    size: int, period: float, modes: int, real_input: bool, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, Tensor]:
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
    return (waves.flatten(0, 1) / period).to(device, dtype), inverse.flatten(0, 1).T.contiguous().to(device, dtype)


class FastTransform(_Transform):
    """The same transform through the FFT, for many modes. The periods must be whole."""

    def forward(self, field: Tensor) -> Tensor:
        values = field.to(torch.promote_types(field.dtype, torch.float32))  # no FFT in half precision
        values = torch.fft.rfft(values, int(self.periods[0]), dim=1, norm="forward")[:, : self.modes[0]]
        for axis in range(1, len(self.grid)):
            values = torch.fft.fft(values, int(self.periods[axis]), dim=axis + 1, norm="forward")
            values = values.index_select(axis + 1, self._kept(axis, field.device))
        return torch.stack([values.real, values.imag], dim=-2)

    def inverse(self, spectrum: Tensor, add_to: Tensor | None) -> Tensor:
        values = torch.complex(*spectrum.to(torch.promote_types(spectrum.dtype, torch.float32)).unbind(-2))
        for axis in range(1, len(self.grid)):
            shape = list(values.shape)
            shape[axis + 1] = int(self.periods[axis])
            values = values.new_zeros(shape).index_copy(axis + 1, self._kept(axis, values.device), values)
            values = torch.fft.ifft(values, dim=axis + 1, norm="forward").narrow(axis + 1, 0, self.grid[axis])
        field = torch.fft.irfft(values, int(self.periods[0]), dim=1, norm="forward")[:, : self.grid[0]]
        return field if add_to is None else add_to + field

    def _kept(self, axis: int, device: torch.device) -> Tensor:
        return torch.arange(-self.modes[axis], self.modes[axis], device=device) % int(self.periods[axis])

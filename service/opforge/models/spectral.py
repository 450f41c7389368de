"""The spectral convolution, computing only the modes that it keeps."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor, nn

from opforge.models.fourier import FastTransform, MatrixTransform
from opforge.models.pointwise import computed_type

# Where the FFT overtakes the matrix products; `benchmarks/spectral_crossover.py` measures it.
_FFT_FROM_MODES = {1: 48, 2: 48, 3: 32}
# Callers choose the grid, so few of the large matrices are kept.
_LONG_AXES = 1 << 13


class SpectralConvolution(nn.Module):
    """With a matrix of its own for each mode."""

    def __init__(self, channels: int, modes: Sequence[int], padding: Sequence[float]) -> None:
        super().__init__()
        self.modes = tuple(modes)
        self.padding = tuple(padding)
        shape = (modes[0], *(2 * count for count in modes[1:]), 2, channels, channels)
        self.weight = nn.Parameter(torch.randn(shape) / channels)

    def forward(self, field: Tensor, add_to: Tensor | None = None) -> Tensor:
        return convolve(field, self.weight, self.padding, add_to)


def convolve(field: Tensor, weight: Tensor, padding: tuple[float, ...], add_to: Tensor | None = None) -> Tensor:
    """Multiplies each kept Fourier mode of a (batch, *grid, channel) field by a complex matrix.

    `weight` is (*modes, 2, in, out). `padding` is the fraction of zeros that follows each axis. The zeros are never
    stored: they only lengthen the period of the waves, so the fraction is exact at every resolution.
    The result is added to `add_to`, whose memory it may reuse.
    """
    modes = (weight.shape[0], *(size // 2 for size in weight.shape[1:-3]))
    # What is made while a graph is traced holds no values, and must not be kept.
    choose = _transform if torch.compiler.is_compiling() else _cached[sum(field.shape[1:-1]) > _LONG_AXES]
    fourier = choose(tuple(field.shape[1:-1]), padding, modes, computed_type(field), field.device)
    if fourier.modes != modes:  # a coarse grid holds fewer
        centred = (slice(m - kept, m + kept) for m, kept in zip(modes[1:], fourier.modes[1:], strict=True))
        weight = weight[(slice(fourier.modes[0]), *centred)]
    return fourier.inverse(_mix(fourier.forward(field), weight), add_to)


def prefers_fft(modes: Sequence[int], periods: Sequence[float]) -> bool:
    return max(modes) >= _FFT_FROM_MODES[len(modes)] and all(period.is_integer() for period in periods)


@torch.inference_mode(False)  # a matrix cached during inference must still be usable in training
def _transform(
    grid: tuple[int, ...], padding: tuple[float, ...], modes: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> MatrixTransform | FastTransform:
    periods = tuple(size * (1 + fraction) for size, fraction in zip(grid, padding, strict=True))
    modes = tuple(min(count, size // 2) for count, size in zip(modes, grid, strict=True))
    if prefers_fft(modes, periods) and not torch.compiler.is_exporting():
        return FastTransform(grid, periods, modes)
    return MatrixTransform(grid, periods, modes, dtype, device)


_cached = lru_cache(maxsize=64)(_transform), lru_cache(maxsize=2)(_transform)


def _mix(spectrum: Tensor, weight: Tensor) -> Tensor:
    """The complex product with each mode's matrix, as one real batched product."""
    batch, channels = spectrum.shape[-3], spectrum.shape[-1]
    real, imaginary = spectrum.unbind(-2)
    rows = torch.cat([real, -imaginary, imaginary, real], dim=-1).reshape(-1, 2 * batch, 2 * channels)
    return torch.bmm(rows, weight.reshape(-1, 2 * channels, channels)).view(spectrum.shape)

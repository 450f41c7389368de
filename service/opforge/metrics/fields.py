"""Errors of fields, (batch, *grid, channel), for each sample and channel. Cells outside a mask must be zero."""

from functools import lru_cache

import torch
from torch import Tensor

BANDS = ("low", "mid", "high")
_PDEBENCH_SHELLS = (4, 12)
_NYQUIST_FRACTIONS = (0.1, 0.3)


def _grid_axes(values: Tensor) -> tuple[int, ...]:
    return tuple(range(1, values.ndim - 1))


def spatial_mean(values: Tensor, weights: Tensor | None) -> Tensor:
    if weights is None:
        return values.mean(dim=_grid_axes(values))
    return (values * weights).sum(dim=_grid_axes(values)) / weights.sum(dim=_grid_axes(values)).clamp_min(1)


def boundary_weights(like: Tensor, inside: Tensor | None) -> Tensor:
    """How many of its faces each cell has on the boundary, so that corners count twice, as in PDEBench."""
    inside = torch.ones_like(like[:1, ..., :1]) if inside is None else inside
    weights = torch.zeros_like(inside)
    for axis in _grid_axes(inside):
        wall = torch.zeros_like(inside.narrow(axis, 0, 1))
        entering = torch.cat([wall, inside, wall], dim=axis).diff(dim=axis)
        weights += (entering.narrow(axis, 0, inside.shape[axis]) > 0).to(weights) + (
            entering.narrow(axis, 1, inside.shape[axis]) < 0
        )
    return weights


def power(values: Tensor) -> Tensor:
    """|FFT|², scaled so that its sum is the mean square."""
    spectrum = torch.fft.fftn(values, dim=_grid_axes(values), norm="forward")
    return spectrum.real**2 + spectrum.imag**2


def pdebench_shells(spectral_power: Tensor) -> Tensor:
    """The power in shells of floor(|k|), as (batch, shell, channel).

    PDEBench counts only the indices below n/2 of each axis, or in 1D every bin of the real FFT.
    """
    grid = spectral_power.shape[1:-1]
    count = grid[0] // 2 + 1 if len(grid) == 1 else min(grid) // 2
    corner = spectral_power[(slice(None), *[slice(count)] * len(grid))]
    return _binned(corner, _radii((count,) * len(grid), signed=False).floor().long(), count)


def pdebench_bands(mean_shell_power: Tensor, volume: float) -> dict[str, float]:
    """fRMSE from (shell, channel) means over the samples. A band that the grid does not reach is left out."""
    shells = (mean_shell_power.sqrt() * volume).tensor_split(_PDEBENCH_SHELLS)
    return {band: float(values.mean()) for band, values in zip(BANDS, shells, strict=True) if len(values)}


def nyquist_bands(spectral_power: Tensor) -> Tensor:
    """The power below 0.1 of the Nyquist frequency, up to 0.3, and beyond, as (batch, band, channel)."""
    return _binned(spectral_power, _band_numbers(spectral_power), len(BANDS))


def split_into_bands(values: Tensor) -> list[Tensor]:
    """The fields, one for each of those bands, that add up to these."""
    spectrum = torch.fft.rfftn(values, dim=_grid_axes(values))
    numbers = _band_numbers(values)[..., : spectrum.shape[-2], None].to(values.device)
    return [
        torch.fft.irfftn(spectrum * (numbers == band), values.shape[1:-1], _grid_axes(values))
        for band in range(len(BANDS))
    ]


def _band_numbers(like: Tensor) -> Tensor:
    radii = _radii(tuple(like.shape[1:-1]), signed=True)
    return (radii >= _NYQUIST_FRACTIONS[0]).long() + (radii > _NYQUIST_FRACTIONS[1])


def _binned(values: Tensor, bins: Tensor, count: int) -> Tensor:
    rows = values.flatten(1, -2)
    sums = rows.new_zeros(len(rows), count + 1, rows.shape[-1])
    return sums.index_add_(1, bins.flatten().clamp_max(count).to(rows.device), rows)[:, :count]


@lru_cache(maxsize=8)
def _radii(shape: tuple[int, ...], signed: bool) -> Tensor:
    """Of each FFT bin: as a fraction of the Nyquist frequency if signed, and otherwise its index's length."""
    axes = [
        2 * torch.fft.fftfreq(n, dtype=torch.float64) if signed else torch.arange(n, dtype=torch.float64) for n in shape
    ]
    return torch.stack(torch.meshgrid(axes, indexing="ij")).square().sum(dim=0).sqrt()

"""How unlike the training data an input is, judged from its statistics and its spectrum."""

import math
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from opforge.config import Config
from opforge.data.task import Task

Rows = NDArray[np.float64]
# A statistic that never varied in training may still move by this much, in its own scaled units.
_SMALLEST_SPREAD = 0.02
# Of a band's median power. Without it, a band of few modes has a long tail towards zero.
_SMALLEST_POWER = 0.05


class Description(NamedTuple):
    """What the detector knows of each sample, in physical units."""

    levels: Rows
    """(sample, channel, statistic): the mean, the extremes and the first wave along each axis."""
    powers: Rows
    """(sample, channel, octave)"""
    params: Rows


def describe(task: Task, packed: Tensor) -> Description:
    """Of the latest frame, the step that led to it and the static inputs. It hardly depends on the resolution."""
    values = packed.cpu().numpy()
    grid, width = values.shape[1:-1], task.output_channels
    state_end, fields_end = task.history * width, values.shape[-1] - len(task.params)
    first = max(0, task.history - 2) * width
    channels = np.moveaxis(values[..., first:fields_end], -1, 1).astype(np.float64, order="C")
    if state_end - first > width:
        channels[:, :width] -= channels[:, width : 2 * width]
    flat = channels.reshape(*channels.shape[:2], -1)
    spectrum = np.fft.rfftn(channels, axes=range(2, channels.ndim), norm="forward").reshape(*flat.shape[:2], -1)
    octaves, first_waves = _spectral_layout(grid, task.grid.shape)
    waves = spectrum[..., first_waves]
    levels = [spectrum[..., :1].real, flat.min(-1, keepdims=True), flat.max(-1, keepdims=True), waves.real, waves.imag]
    return Description(
        np.concatenate(levels, axis=-1),
        np.einsum("scm,om->sco", spectrum.real**2 + spectrum.imag**2, octaves),
        values.reshape(len(values), -1, values.shape[-1])[:, 0, fields_end:].astype(np.float64),
    )


@lru_cache(maxsize=4)
def _spectral_layout(grid: tuple[int, ...], trained: tuple[int, ...]) -> tuple[Rows, list[int]]:
    """Each mode's weight in each octave below the training grid's finest wave, and where the first waves are."""
    numbers = [np.fft.fftfreq(size, 1 / size) for size in grid[:-1]] + [np.fft.rfftfreq(grid[-1], 1 / grid[-1])]
    mesh = np.meshgrid(*numbers, indexing="ij")
    radius = np.sqrt(sum((2 * number / size) ** 2 for number, size in zip(mesh, trained, strict=True))).ravel()
    count = max(1, int(math.log2(max(trained))) - 1)
    octave = np.clip(np.floor(-np.log2(np.maximum(radius, 1e-9))), 0, count - 1)
    # The half spectrum leaves out the twins of all modes but these.
    twins = np.where((mesh[-1] == 0) | (2 * mesh[-1] == grid[-1]), 1, 2).ravel() * (radius > 0)
    strides = [math.prod(mesh[0].shape[axis + 1 :]) for axis in range(len(grid))]
    return (octave == np.arange(count)[:, None]) * twins.astype(np.float64), strides


class Gaussian(Config):
    """For the Mahalanobis distance."""

    mean: list[float]
    whitening: list[list[float]]

    @classmethod
    def fit(cls, rows: Rows, independent: int) -> Self:
        """Correlations count for less when the rows come from few independent samples."""
        covariance, size = np.atleast_2d(np.cov(rows, rowvar=False, bias=True)), rows.shape[1]
        doubt = size / (size + 4 * independent)
        covariance = (1 - doubt) * covariance + np.diag(doubt * covariance.diagonal() + _SMALLEST_SPREAD**2)
        return cls(mean=rows.mean(axis=0).tolist(), whitening=np.linalg.inv(np.linalg.cholesky(covariance)).T.tolist())

    def distance(self, rows: Rows) -> Rows:
        mean, whitening = self._arrays
        return np.linalg.norm((rows - mean) @ whitening, axis=1)

    @cached_property
    def _arrays(self) -> tuple[Rows, Rows]:
        return np.array(self.mean), np.array(self.whitening)


class Scaling(Config):
    """From a description to a row of comparable numbers."""

    spreads: list[float]
    """Of each channel."""
    floors: list[list[float]]
    """The power that is too small to matter, by channel and octave."""
    param_spreads: list[float]

    @classmethod
    def fit(cls, seen: Description, precision: float) -> Self:
        """Differences below `precision`, as a fraction of a channel's spread, are ignored."""
        means = seen.levels[..., 0]
        spreads = _unit(np.sqrt(seen.powers.sum(axis=-1).mean(axis=0) + means.var(axis=0)), means)
        floors = _SMALLEST_POWER * np.median(seen.powers, axis=0) + (precision * spreads[:, None]) ** 2
        return cls(
            spreads=spreads.tolist(),
            floors=floors.tolist(),
            param_spreads=_unit(seen.params.std(axis=0), seen.params).tolist(),
        )

    def rows(self, described: Description) -> Rows:
        parts = (
            described.levels / np.array(self.spreads)[:, None],
            np.log(described.powers + self.floors) / 2,
            described.params / self.param_spreads,
        )
        return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)


def _unit(spread: Rows, values: Rows) -> Rows:
    """What is constant is measured against its own size, or else against 1."""
    size = np.abs(values).max(axis=0)
    return np.where(spread > 1e-6 * size, spread, np.where(size > 0, size, 1.0))


class Detector(Config):
    scaling: Scaling
    gaussian: Gaussian
    threshold: float = 1.0

    @classmethod
    def fit(cls, seen: Description, independent: int, precision: float) -> Self:
        scaling = Scaling.fit(seen, precision)
        return cls(scaling=scaling, gaussian=Gaussian.fit(scaling.rows(seen), independent))

    def novelty(self, described: Description) -> Rows:
        """For each sample, with 1 at the threshold."""
        return self.gaussian.distance(self.scaling.rows(described)) / self.threshold

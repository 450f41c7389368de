"""Gaussian random fields with covariance amplitude² · (−Δ + shift)^−power on the unit box, and zero mean.

Coefficients are drawn from low modes to high, so one seed gives the same field at every resolution,
but for the finer detail.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy.fft
from numpy.typing import NDArray

Array = NDArray[np.float64]


@dataclass(frozen=True)
class GaussianField:
    amplitude: float
    shift: float
    power: float

    def periodic(self, rng: np.random.Generator, shape: Sequence[int]) -> Array:
        frequencies = [np.rint(scipy.fft.fftfreq(size) * size).astype(int) for size in shape]
        # Rank the frequencies 0, -1, 1, -2, 2 and so on.
        ranks = [2 * np.abs(frequency) - (frequency < 0) for frequency in frequencies]
        noise = _nested_noise(rng, tuple(shape), parts=2)[np.ix_(*ranks)]
        spread = self._spread([2 * np.pi * frequency for frequency in frequencies])
        return scipy.fft.ifftn(spread * (noise[..., 0] + 1j * noise[..., 1]), norm="forward").real

    def between_walls(self, rng: np.random.Generator, shape: Sequence[int]) -> Array:
        """At cell centres, in the cosine basis: no flux through the walls."""
        spread = self._spread([np.pi * np.arange(size) for size in shape])
        noise = _nested_noise(rng, tuple(shape), parts=1)[..., 0]
        return scipy.fft.idctn(spread * noise, norm="ortho") * np.sqrt(noise.size)

    def _spread(self, wavenumbers: Sequence[NDArray[np.floating]]) -> Array:
        squared = sum(k**2 for k in np.meshgrid(*wavenumbers, indexing="ij", sparse=True))
        spread = np.asarray(self.amplitude * (squared + self.shift) ** (-self.power / 2))
        spread.flat[0] = 0
        return spread


def _nested_noise(rng: np.random.Generator, shape: tuple[int, ...], parts: int) -> Array:
    # A stream of its own keeps later draws the same, however many numbers this one takes.
    noise = rng.spawn(1)[0].standard_normal((int(np.prod(shape)), parts))
    return noise[_shell_order(shape)]


@lru_cache(maxsize=4)
def _shell_order(shape: tuple[int, ...]) -> NDArray[np.intp]:
    """The turn of each index when they are taken in growing cubes."""
    order = np.argsort(np.indices(shape).max(axis=0), axis=None, kind="stable")
    return np.argsort(order).reshape(shape)

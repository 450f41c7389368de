"""Telling from the values whether an axis wraps around."""

from collections.abc import Sequence

import numpy as np

from opforge.data.dataset import Dataset

_SAMPLE_BYTES = 8 << 20
# A wall shows as a jump or a kink at the seam, well above what the interior has on average.
_SEAM_TOLERANCE = 2.0


def detect_periodic(dataset: Dataset, fields: Sequence[str]) -> tuple[bool, ...]:
    """An axis is periodic if every field curves no more across its ends than it does inside."""
    assert dataset.grid is not None
    smooth = [size >= 8 for size in dataset.grid]
    for name in fields:
        field = dataset.fields[name]
        samples = range(min(dataset.samples, 64, max(1, _SAMPLE_BYTES // field.frame_bytes)))
        last_frame = range(field.frames or 1)[-1:]
        values = dataset.read_finite(name, samples, last_frame).astype(np.float64)
        values = values.reshape(len(samples), *field.space, -1)
        for position in range(len(smooth)):
            along = np.moveaxis(values, 1 + position, 0)
            curvature = np.abs(np.roll(along, 1, 0) - 2 * along + np.roll(along, -1, 0))
            profile = curvature.reshape(len(along), -1).mean(axis=1)
            smooth[position] = smooth[position] and bool(
                profile[[0, -1]].mean() <= _SEAM_TOLERANCE * profile[1:-1].mean()
            )
    return tuple(smooth)

"""What `opforge inspect` says about a dataset."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opforge.data.dataset import Dataset, Field, Values
from opforge.data.spacing import even_step
from opforge.data.streaming import READERS, prefetched

_SCANNED_BYTES = 64 << 20
_SAMPLED_FRAMES = 32


def summarise(dataset: Dataset) -> dict[str, Any]:
    times, grid = dataset.times, dataset.domain
    return {
        "layout": dataset.layout,
        "samples": dataset.samples,
        "frames": dataset.frames,
        "grid": None if grid is None else list(grid.shape),
        "points": dataset.points,
        "fields": {name: field.channels for name, field in dataset.fields.items()},
        "values": {name: _values(field) for name, field in dataset.fields.items()},
        "axes": [axis.model_dump() for axis in grid.axes] if grid else [],
        "time_step": even_step(times) if times is not None and len(times) > 1 else None,
        "params": {name: _extremes(values) for name, values in dataset.params.items()},
        "inputs": list(dataset.inputs),
        "targets": list(dataset.targets),
        "unread": list(dataset.unread),
        "symmetries": [symmetry.name for symmetry in dataset.symmetries],
        "fingerprint": dataset.fingerprint,
        **dataset.metadata,
    }


def _values(field: Field) -> dict[str, Any]:
    ends, missing, seen = [], 0, 0
    for values in _scan(field):
        ends += _extremes(values) or []
        missing, seen = missing + int(np.sum(~np.isfinite(values))), seen + 4 * values.size
    return {
        "range": _extremes(np.array(ends)),
        "missing": missing,
        "scanned": seen / (field.frame_bytes * (field.samples or 1) * (field.frames or 1)),
        "evolves": field.frames is not None,
        "units": field.units,
    }


def _scan(field: Field) -> Iterator[Values]:
    """All of a small field, and a seeded sample of the frames of a large one."""
    samples, frames = field.samples or 1, field.frames or 1
    if field.frame_bytes * samples * frames <= _SCANNED_BYTES:
        yield field.load(range(samples), range(frames))
        return
    count = int(np.clip(_SCANNED_BYTES // field.frame_bytes, 1, _SAMPLED_FRAMES))
    chosen = np.random.default_rng(0).choice(samples * frames, count, replace=False)

    def read(number: int) -> Values:
        sample, frame = divmod(number, frames)
        return field.load(range(sample, sample + 1), range(frame, frame + 1))

    for at_hand in prefetched([[number] for number in chosen.tolist()], read, READERS):
        yield from at_hand.values()


def _extremes(values: np.ndarray) -> list[float] | None:
    finite = values[np.isfinite(values)]
    return [float(finite.min()), float(finite.max())] if finite.size else None

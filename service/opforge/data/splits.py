"""Dividing a dataset so that no sample or frame is in two parts."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from opforge.data.config import SplitConfig
from opforge.data.dataset import Dataset
from opforge.errors import InputError

_DEFAULT_SHARE = 0.1
_MOST_BY_DEFAULT = {"test": 1000, "validation": 200, "calibration": 1000}
# Fewer cannot bound the error, and a dataset of under five times as many cannot spare them.
_FEWEST_FOR_CALIBRATION = 20
_FEWEST_TRAJECTORIES = 5
_FEWEST_RUNS, _LONGEST_RUN = 512, 16


@dataclass(frozen=True)
class Part:
    samples: NDArray[np.int64]
    frames: range | None

    @classmethod
    def whole(cls, dataset: Dataset) -> "Part":
        return cls(np.arange(dataset.samples), None if dataset.frames is None else range(dataset.frames))


def split(dataset: Dataset, config: SplitConfig, window: int, hold_out_test: bool = True) -> dict[str, Part]:
    """Parts by name. `window` is the frames that one example spans, or 0 for a steady task."""
    counts = held_out_counts(config, dataset.samples, hold_out_test)
    if window and dataset.samples < _FEWEST_TRAJECTORIES and all((getattr(config, name) or 0) < 1 for name in counts):
        lengths = held_out_counts(config.replace(calibration=0), dataset.frames or 0, hold_out_test)
        parts = _split_in_time(dataset, lengths, window)
        return parts | {"train": Part(parts["train"].samples[: config.train], parts["train"].frames)}
    if sum(counts.values()) >= dataset.samples:
        wanted = " and ".join(f"{count} for {name}" for name, count in counts.items())
        raise InputError(
            f"{dataset.uri} has {dataset.samples} sample(s); holding out {wanted} leaves none to train on. "
            "Add samples or lower data.split."
        )
    order = np.arange(dataset.samples)
    if config.shuffle:
        # Large datasets are dealt in short runs, so that each part can be read in few requests.
        runs = order // int(np.clip(dataset.samples // _FEWEST_RUNS, 1, _LONGEST_RUN))
        order = np.argsort(np.random.default_rng(config.seed).permutation(runs[-1] + 1).argsort()[runs], kind="stable")
    groups = np.split(order, np.cumsum(list(counts.values())))
    groups[-1], frames = groups[-1][: config.train], Part.whole(dataset).frames
    return {name: Part(np.sort(group), frames) for name, group in zip([*counts, "train"], groups, strict=True)}


def held_out_counts(config: SplitConfig, total: int, hold_out_test: bool, extra: bool = False) -> dict[str, int]:
    """`extra` means that they come on top of the total, as simulated ones do."""
    counts = {name: _count(name, getattr(config, name), total) for name in _MOST_BY_DEFAULT}
    if config.calibration is None:
        spare = extra or total >= 5 * _FEWEST_FOR_CALIBRATION
        counts["calibration"] = max(counts["calibration"], _FEWEST_FOR_CALIBRATION) * spare
    return {name: count for name, count in counts.items() if count and (hold_out_test or name != "test")}


def _count(name: str, share: float | None, total: int) -> int:
    if share is None:
        return max(1, min(round(_DEFAULT_SHARE * total), _MOST_BY_DEFAULT[name]))
    return max(1, round(share * total)) if 0 < share < 1 else round(share)


def _split_in_time(dataset: Dataset, counts: Mapping[str, int], window: int) -> dict[str, Part]:
    """Training first and testing last, with a window's length left out before each held-out part."""
    samples, frames = np.arange(dataset.samples), dataset.frames or 0
    parts, end = {}, frames
    for name, count in counts.items():
        start = end - max(window, count)
        parts[name] = Part(samples, range(start, end))
        end = start - window
    if end < window:
        raise InputError(
            f"{dataset.uri} has {dataset.samples} trajectories of {frames} frames: too few to hold out whole "
            f"ones ({_FEWEST_TRAJECTORIES} are needed), and too short to split in time. Add data."
        )
    return parts | {"train": Part(samples, range(end))}

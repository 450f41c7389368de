"""Fields made of other fields."""

import dataclasses
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from opforge.data.dataset import Field, Values


def join_samples(parts: Sequence[Field]) -> Field:
    """The samples of the parts, one after another. A part without a sample axis is one sample."""
    starts = [0, *accumulate(part.samples or 1 for part in parts)]

    def load(samples: range, frames: range) -> Values:
        pieces = []
        for number in range(bisect_right(starts, samples.start) - 1, bisect_left(starts, samples.stop)):
            start, stop = starts[number : number + 2]
            rows = range(max(samples.start, start) - start, min(samples.stop, stop) - start)
            pieces.append(parts[number].load(rows, frames))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    return dataclasses.replace(parts[0], samples=starts[-1], load=load)

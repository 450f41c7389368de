"""Finding the role of each axis of an array. Each function gives None unless the evidence settles it."""

from collections.abc import Mapping
from itertools import permutations

import numpy as np

from opforge.data.layouts.names import role_of
from opforge.data.variables import MAX_VALUES, UNUSED, Variable
from opforge.physics.grid import AXIS_NAMES

Roles = tuple[str, ...]
# An axis this short is taken for channels when the other axes are longer.
_MOST_CHANNELS = 4


def from_dimension_names(variable: Variable, others: Mapping[str, str] | None = None) -> Roles | None:
    if variable.dims is None:
        return None
    roles = tuple(
        role_of(name) or (others or {}).get(name) or (UNUSED if length == 1 else "")
        for name, length in zip(variable.dims, variable.shape, strict=True)
    )
    if not all(roles):
        return None
    # A slice through a volume keeps a space axis of length one.
    return tuple(
        UNUSED if role in AXIS_NAMES and length == 1 else role
        for role, length in zip(roles, variable.shape, strict=True)
    )


def from_coordinates(variable: Variable, lengths: Mapping[str, int], order: Roles) -> Roles | None:
    """Match the axes with coordinates' lengths, given by role. Equally long space axes come in `order`."""
    long_axes = [axis for axis, length in enumerate(variable.shape) if length > 1]
    shape = tuple(variable.shape[axis] for axis in long_axes)
    readings = _readings(shape, lengths, order)
    if len(readings) != 1:
        return None
    roles = dict(zip(long_axes, readings.pop(), strict=True))
    return tuple(roles.get(axis, UNUSED) for axis in range(len(variable.shape)))


def _readings(shape: tuple[int, ...], lengths: Mapping[str, int], order: Roles) -> set[Roles]:
    readings = set()
    for axes in permutations(range(len(shape)), len(lengths)):
        placed = dict(zip(axes, lengths, strict=True))
        if any(shape[axis] != lengths[role] for axis, role in placed.items()):
            continue
        space = [role for _, role in sorted(placed.items()) if role in AXIS_NAMES]
        if any(
            order.index(a) > order.index(b) and lengths[a] == lengths[b]
            for i, a in enumerate(space)
            for b in space[i + 1 :]
        ):
            continue
        if roles := _complete(shape, placed):
            readings.add(roles)
    return readings


def _complete(shape: tuple[int, ...], placed: Mapping[int, str]) -> Roles | None:
    """Roles for the axes without a coordinate: samples lead, and channels are few."""
    roles = [placed.get(axis, "") for axis in range(len(shape))]
    if not roles[0]:
        roles[0] = "sample"
    if set(placed.values()) == {"frame"}:
        after_time = roles.index("frame") + 1
        rest = _grid_roles(shape[after_time:]) if all(roles[:after_time]) else None
        return (*roles[:after_time], *rest) if rest else None
    free = [axis for axis, role in enumerate(roles) if not role]
    if len(free) == 1 and (
        shape[free[0]] <= _MOST_CHANNELS and (free[0] == len(shape) - 1 or "frame" in roles or len(shape) > 3)
    ):
        roles[free[0]] = "channel"
    return tuple(roles) if all(roles) else None


def _grid_roles(shape: tuple[int, ...]) -> Roles | None:
    """Roles for axes that are a grid, with channels first or last if one end is short."""
    if len(shape) > 1 and shape[-1] <= _MOST_CHANNELS < min(shape[:-1]):
        return (*AXIS_NAMES[: len(shape) - 1], "channel") if len(shape) <= 4 else None
    if len(shape) > 1 and shape[0] <= _MOST_CHANNELS < min(shape[1:]):
        return ("channel", *AXIS_NAMES[: len(shape) - 1]) if len(shape) <= 4 else None
    if len(shape) > 1 and 1 in (shape[0], shape[-1]):
        rest = _grid_roles(shape[:-1] if shape[-1] == 1 else shape[1:])
        return rest and ((*rest, "channel") if shape[-1] == 1 else ("channel", *rest))
    return AXIS_NAMES[: len(shape)] if 1 <= len(shape) <= 3 and min(shape) > 1 else None


def of_pair(given: Variable, wanted: Variable) -> tuple[Roles, Roles] | None:
    """Roles for an input and its target, samples first. A target that starts with its input is a trajectory."""
    first, second = _grid_roles(given.shape[1:]), _grid_roles(wanted.shape[1:])
    if (
        first
        and given.size <= MAX_VALUES * given.shape[0]
        and wanted.shape[2:] == given.shape[1:]
        and wanted.shape[1] > 1
    ):
        few, whole = slice(0, 4), (slice(None),) * len(first)
        if np.allclose(wanted.read((few, slice(0, 1), *whole))[:, 0], given.read((few, *whole)), atol=0):
            return ("sample", *first), ("sample", "frame", *first)
        return None  # frames or channels
    if not first or not second:
        return None
    return ("sample", *first), ("sample", *second)

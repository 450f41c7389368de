"""Files in no known layout, read from the user's settings, dimension names and coordinate lengths."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from opforge.config import match_name
from opforge.data.dataset import Field
from opforge.data.layouts import axes
from opforge.data.layouts.axes import Roles
from opforge.data.layouts.coordinates import Coordinates, find_coordinates
from opforge.data.layouts.layout import Layout
from opforge.data.layouts.names import LABEL_NAMES, bare, find_pair, is_derived, role_of
from opforge.data.options import ReadOptions
from opforge.data.variables import SPACE_ROLES, Container, Variable, field_of
from opforge.errors import InputError
from opforge.physics.grid import AXIS_NAMES

_MOST_PARAMS_IN_A_TABLE = 64


class AmbiguousLayoutError(InputError):
    """The contents of a file do not settle how to read it."""


def read_generic(container: Container, options: ReadOptions) -> Layout:
    asked = {name.lower() for name in (*(options.fields or ()), *options.axes)}
    numeric = {
        name: variable
        for name, variable in container.variables.items()
        if variable.is_numeric and (name.lower() in asked or not is_derived(name))
    }
    as_points = any("point" in roles for roles in options.axes.values())
    coordinates = find_coordinates(
        {name: v for name, v in numeric.items() if v.is_vector or name.lower() not in asked}, as_points
    )
    arrays = {
        name: variable for name, variable in numeric.items() if name not in coordinates.names and variable.size > 1
    }
    chosen = options.fields and [match_name(name, arrays, "array") for name in options.fields]
    wanted = {name: arrays[name] for name in chosen or arrays if chosen or not _is_param_table(arrays[name])}

    roles = _given_roles(wanted, options, arrays, coordinates) or _found_roles(wanted, coordinates)
    unsettled = [name for name in chosen or () if name not in roles]
    if not roles or unsettled:
        raise _ambiguous(container, [wanted[name] for name in unsettled or wanted])
    fields = {name: field_of(wanted[name], roles[name]) for name in roles}
    if not chosen and not options.axes:
        fields = fields if find_pair(list(fields)) else _largest_family(fields)
        if doubtful := _doubtful(wanted, fields, coordinates):
            raise _ambiguous(container, doubtful)

    space = [role for role in SPACE_ROLES if role in roles[next(iter(fields))]]
    evolving = any(field.frames for field in fields.values())
    used = {
        role: vector for role, vector in coordinates.vectors.items() if role in space or (role == "frame" and evolving)
    }
    spent = {*fields, *(coordinates.names if space == ["point"] else (vector.name for vector in used.values()))}
    others = {name: variable for name, variable in numeric.items() if name not in spent}
    params = _params(others, samples=max(field.samples or 1 for field in fields.values()))
    # Attributes may as well be a run's duration as its viscosity, so they are inputs only on request.
    attributes = {key: value for key, value in container.attrs.items() if isinstance(value, np.number | float | int)}
    pair = None if evolving else find_pair(list(fields))
    return Layout(
        name=f"{container.format} arrays",
        fields=fields,
        coordinates={
            position: (used[role].name.rpartition("/")[2], used[role].vector())
            for position, role in enumerate(space)
            if role in used
        },
        locations=coordinates.locations() if space == ["point"] else None,
        times=used["frame"].vector() if "frame" in used else None,
        units={role: str(vector.attrs["units"]) for role, vector in used.items() if "units" in vector.attrs},
        params=attributes | params,
        labels=(
            *attributes.keys() - params.keys(),
            *(name for name in params if bare(name) in LABEL_NAMES or role_of(name) == "sample"),
        ),
        inputs=pair[:1] if pair else (),
        targets=pair[1:] if pair else (),
        unread=() if chosen else tuple(name for name in wanted if name not in fields and name not in params),
    )


def _given_roles(
    wanted: Mapping[str, Variable], options: ReadOptions, arrays: Mapping[str, Variable], coordinates: Coordinates
) -> dict[str, Roles]:
    given = {name if name == "*" else match_name(name, arrays, "array"): roles for name, roles in options.axes.items()}
    roles = _named_roles(wanted, coordinates) if given else {}
    for name, variable in wanted.items():
        if name in given:
            roles[name] = given[name]
        elif "*" in given and (options.fields or not variable.is_vector or len(wanted) == 1):
            roles[name] = given["*"]
    return roles


def _named_roles(arrays: Mapping[str, Variable], coordinates: Coordinates) -> dict[str, Roles]:
    named = {
        name: axes.from_dimension_names(variable, coordinates.dimension_roles) for name, variable in arrays.items()
    }
    return {name: found for name, found in named.items() if found and set(found) & set(SPACE_ROLES)}


def _found_roles(arrays: Mapping[str, Variable], coordinates: Coordinates) -> dict[str, Roles]:
    if roles := _named_roles(arrays, coordinates):
        return roles
    for lengths in filter(None, coordinates.readings()):
        if roles := _matched_roles(arrays, lengths, coordinates.order):
            return roles | _static_companions(arrays, roles)
    pair = find_pair([name for name, variable in arrays.items() if len(variable.shape) > 1])
    if not pair or coordinates.cloud or not (both := axes.of_pair(arrays[pair[0]], arrays[pair[1]])):
        return {}
    if "frame" in both[1]:  # a trajectory already holds its input as its first frame
        return {pair[1]: both[1]} | _static_companions(arrays, {pair[1]: both[1]})
    by_shape = {arrays[name].shape: found for name, found in zip(pair, both, strict=True)}
    return {name: by_shape[arrays[name].shape] for name in (*pair, *arrays) if arrays[name].shape in by_shape}


def _matched_roles(arrays: Mapping[str, Variable], lengths: Mapping[str, int], order: Roles) -> dict[str, Roles]:
    timeless = {role: length for role, length in lengths.items() if role != "frame"}
    timed, static = (
        {
            name: found
            for name, variable in arrays.items()
            if each and (found := axes.from_coordinates(variable, each, order))
        }
        for each in (lengths, timeless)
    )
    # Beside trajectories, an array with one axis fewer has lost its frames, even if the samples are as many.
    sampled = any("sample" in found for found in timed.values())
    return {
        name: static[name]
        if name in static and (name not in timed or (sampled and "sample" not in timed[name]))
        else timed[name]
        for name in arrays
        if name in timed or name in static
    }


def _static_companions(arrays: Mapping[str, Variable], roles: Mapping[str, Roles]) -> dict[str, Roles]:
    """Arrays shaped like one frame of every trajectory, unless they only repeat the first."""
    name = next((name for name in roles if "frame" in roles[name]), None)
    if name is None:
        return {}
    trajectories, axis = arrays[name], roles[name].index("frame")
    few = tuple(slice(4 if role == "sample" else 1 if role == "frame" else None) for role in roles[name])
    return {
        other: tuple(np.delete(roles[name], axis).tolist())
        for other, variable in arrays.items()
        if other not in roles
        and variable.shape == tuple(np.delete(trajectories.shape, axis))
        and not np.array_equal(variable.read(few[:axis] + few[axis + 1 :]), trajectories.read(few).squeeze(axis))
    }


def _largest_family(fields: Mapping[str, Field]) -> dict[str, Field]:
    """The fields on the same grid as the largest one. The others are extras, such as profiles."""
    largest = max(fields.values(), key=lambda f: (len(f.space), f.frame_bytes * (f.samples or 1) * (f.frames or 1)))
    return {name: field for name, field in fields.items() if field.space == largest.space}


def _doubtful(arrays: Mapping[str, Variable], fields: Mapping[str, Field], coordinates: Coordinates) -> list[Variable]:
    """The arrays to ask about, if going on with these fields would be a guess."""
    read, space = [arrays[name] for name in fields], next(iter(fields.values())).space
    evolving, pair = any(field.frames for field in fields.values()), find_pair(list(arrays))
    # With a whole pair, the task is settled. A trajectory holds its own input.
    settled = pair and (set(pair) <= fields.keys() or (evolving and pair[1] in fields))
    on_grid = [
        v
        for name, v in arrays.items()
        if name not in fields and not v.is_vector and not Counter(space) - Counter(v.shape)
    ]
    if on_grid and not settled:
        return read + on_grid
    time = coordinates.vectors.get("frame")
    unused_time = time is not None and not time.dims and not evolving and not pair
    pair_or_trajectory = (
        time is not None
        and not time.dims
        and pair
        and all(name in fields and fields[name].frames and not fields[name].samples for name in pair)
    )
    other_splits = len({bare(name) for name in fields}) < len(fields) and all("/" in name for name in fields)
    return read if unused_time or pair_or_trajectory or other_splits else []


def _is_param_table(variable: Variable) -> bool:
    return bare(variable.name) in ("params", "parameters") and len(variable.shape) == 2 and not variable.is_vector


def _params(variables: Mapping[str, Variable], samples: int) -> dict[str, ArrayLike]:
    params: dict[str, ArrayLike] = {}
    for name, variable in variables.items():
        along_samples = not variable.dims or [role_of(dim) for dim in variable.dims] == ["sample"]
        if variable.size == 1 or (variable.is_vector and variable.size == samples and along_samples):
            params[name] = variable.vector()
        elif _is_param_table(variable):
            if variable.shape[0] != samples or variable.shape[1] > _MOST_PARAMS_IN_A_TABLE:
                raise InputError(f"{variable} should have a row for each of the {samples} samples, and few columns.")
            params |= {f"{name}_{column}": values for column, values in enumerate(variable.values().T)}
    return params


def _ambiguous(container: Container, unsettled: list[Variable]) -> AmbiguousLayoutError:
    if not unsettled:
        return AmbiguousLayoutError(f"There is no numeric field. The file holds:\n{container.listing()}")
    rank = max(len(variable.shape) for variable in unsettled)
    examples = [variable for variable in unsettled if len(variable.shape) >= max(rank - 1, min(rank, 2))][:3]
    lines = []
    for variable in examples:
        frame = ["frame"] * (len(variable.shape) == rank > 2)
        roles = ["sample", *frame, *AXIS_NAMES, *["channel"] * rank] if rank > 1 else ["x"]
        lines.append(f"      {variable.name}: [{', '.join(roles[: len(variable.shape)])}]")
    return AmbiguousLayoutError(
        f"The contents do not settle what each axis means. The file holds:\n{container.listing()}\n"
        "Name the arrays to use and the role of each axis (sample, frame, x, y, z, point, channel, "
        "or - for an unused axis of length 1), for example:\n"
        f"  data:\n    fields: [{', '.join(variable.name for variable in examples)}]\n    axes:\n"
        + "\n".join(lines)
        + f"\nor on the command line: data.axes.{lines[0].strip().replace(': [', '=').replace(', ', ',')[:-1]}"
    )

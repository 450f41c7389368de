"""Files in no known layout, read from the user's settings, dimension names and coordinate lengths."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from opforge.config import match_name
from opforge.data.dataset import Field
from opforge.data.layouts import axes
from opforge.data.layouts.axes import Roles
from opforge.data.layouts.layout import Layout
from opforge.data.layouts.names import LABEL_NAMES, find_pair, role_of
from opforge.data.options import ReadOptions
from opforge.data.variables import SPACE_ROLES, Container, Variable, field_of
from opforge.errors import InputError
from opforge.physics.grid import AXIS_NAMES

_LARGEST_MESHGRID = 1 << 24


class AmbiguousLayoutError(InputError):
    """The contents of a file do not settle how to read it."""


def read_generic(container: Container, options: ReadOptions) -> Layout:
    numeric = {name: variable for name, variable in container.variables.items() if variable.is_numeric}
    numeric |= _collapsed_meshgrids(numeric)
    coordinates = _coordinates(numeric)
    taken = {variable.name for variable in coordinates.values()}
    arrays = {name: variable for name, variable in numeric.items() if name not in taken and variable.size > 1}
    chosen = options.fields and [match_name(name, arrays, "array") for name in options.fields]
    wanted = {name: arrays[name] for name in chosen or arrays}

    roles = _given_roles(wanted, options, arrays) or _found_roles(wanted, coordinates)
    unsettled = [name for name in chosen or () if name not in roles]
    if not roles or unsettled:
        raise _ambiguous(container, [wanted[name] for name in unsettled or wanted])
    fields = {name: field_of(wanted[name], roles[name]) for name in roles}
    if not chosen and not options.axes and not find_pair(list(fields)):
        fields = _largest_family(fields)
    for name, variable in wanted.items():
        # Leaving out what may well be a field on the same grid would be a silent guess.
        if (
            name not in roles
            and not options.axes
            and not find_pair([name, *fields])
            and _is_on_grid_of(variable, fields)
        ):
            raise _ambiguous(container, [*(wanted[name] for name in fields), variable])

    space = [role for role in SPACE_ROLES if role in roles[next(iter(fields))]]
    samples = max(field.samples or 1 for field in fields.values())
    evolving = any(field.frames for field in fields.values())
    pair = None if evolving else find_pair(list(fields))
    return Layout(
        name=f"{container.format} arrays",
        fields=fields,
        coordinates={
            position: (coordinates[role].name.rpartition("/")[2], coordinates[role].vector())
            for position, role in enumerate(space)
            if role in coordinates and role != "point"
        },
        locations=_locations(coordinates) if space == ["point"] else None,
        times=coordinates["frame"].vector() if "frame" in coordinates else None,
        params={
            name: variable.vector()
            for name, variable in numeric.items()
            if name not in taken and name not in fields and _is_param(variable, samples)
        },
        labels=tuple(name for name in numeric if name.rpartition("/")[2].lower() in LABEL_NAMES),
        inputs=pair[:1] if pair else (),
        targets=pair[1:] if pair else (),
    )


def _coordinates(variables: Mapping[str, Variable]) -> dict[str, Variable]:
    """The vectors that are named like axes, by role."""
    found: dict[str, Variable] = {}
    for name, variable in variables.items():
        if variable.is_vector and (role := role_of(name)):
            found.setdefault(role, variable)
    return found


def _collapsed_meshgrids(variables: Mapping[str, Variable]) -> dict[str, Variable]:
    """As vectors, the arrays that are named like axes and change along only one of theirs."""
    vectors = {}
    for name, variable in variables.items():
        if (
            role_of(name) in (*AXIS_NAMES, "frame")
            and not variable.is_vector
            and 1 < variable.size <= _LARGEST_MESHGRID
        ):
            corner = variable.read((slice(2),) * len(variable.shape))
            changing = [axis for axis in range(corner.ndim) if np.diff(corner.astype(complex), axis=axis).any()]
            if len(changing) == 1:
                values = np.moveaxis(variable.values(), changing[0], 0).reshape(variable.shape[changing[0]], -1)
                if (values == values[:, :1]).all():
                    vectors[name] = Variable.of(name, values[:, 0])
    # A lone `x` that is constant along an axis is still the input of its `y`.
    paired = find_pair([name for name, variable in variables.items() if role_of(name) and not variable.is_vector])
    return vectors if not paired or set(paired) <= vectors.keys() else {}


def _given_roles(
    wanted: Mapping[str, Variable], options: ReadOptions, arrays: Mapping[str, Variable]
) -> dict[str, Roles]:
    given = {name if name == "*" else match_name(name, arrays, "array"): roles for name, roles in options.axes.items()}
    roles = {}
    for name, variable in wanted.items():
        if name in given:
            roles[name] = given[name]
        elif "*" in given and (options.fields or not variable.is_vector or len(wanted) == 1):
            roles[name] = given["*"]
        elif given and (named := axes.from_dimension_names(variable)) and set(named) & set(SPACE_ROLES):
            roles[name] = named
    return roles


def _found_roles(arrays: Mapping[str, Variable], coordinates: Mapping[str, Variable]) -> dict[str, Roles]:
    named = {name: axes.from_dimension_names(variable) for name, variable in arrays.items()}
    if roles := {name: found for name, found in named.items() if found and set(found) & set(SPACE_ROLES)}:
        return roles
    lengths = {role: variable.size for role, variable in coordinates.items() if role in (*AXIS_NAMES, "frame")}
    for attempt in (lengths, _as_point_cloud(lengths)):
        matched = {name: axes.from_coordinates(variable, attempt) for name, variable in arrays.items() if attempt}
        if roles := {name: found for name, found in matched.items() if found}:
            return roles | _static_companions(arrays, roles)
    pair = find_pair([name for name, variable in arrays.items() if len(variable.shape) > 1])
    if pair and (both := axes.of_pair(arrays[pair[0]], arrays[pair[1]])):
        # A trajectory already holds its input as its first frame.
        return {pair[1]: both[1]} if "frame" in both[1] else dict(zip(pair, both, strict=True))
    return {}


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


def _as_point_cloud(lengths: Mapping[str, int]) -> dict[str, int]:
    counts = [length for role, length in lengths.items() if role in AXIS_NAMES]
    if len(counts) < 2 or len(set(counts)) > 1:
        return {}
    return {role: length for role, length in lengths.items() if role == "frame"} | {"point": counts[0]}


def _locations(coordinates: Mapping[str, Variable]) -> Field:
    vectors = [coordinates[role].vector() for role in AXIS_NAMES if role in coordinates]
    if not vectors or len({len(vector) for vector in vectors}) > 1:
        raise InputError("Points need coordinates: equally long vectors named x, y and, in 3D, z.")
    return field_of(Variable.of("coordinates", np.stack(vectors, axis=-1)), ("point", "channel"))


def _largest_family(fields: Mapping[str, Field]) -> dict[str, Field]:
    """The fields on the same grid as the largest one. The others are extras, such as profiles."""
    largest = max(fields.values(), key=lambda f: (len(f.space), f.frame_bytes * (f.samples or 1) * (f.frames or 1)))
    return {name: field for name, field in fields.items() if field.space == largest.space}


def _is_on_grid_of(variable: Variable, fields: Mapping[str, Field]) -> bool:
    space = next(iter(fields.values())).space
    return not variable.is_vector and not Counter(space) - Counter(variable.shape)


def _is_param(variable: Variable, samples: int) -> bool:
    if variable.dims and variable.size > 1:
        return variable.size == samples and [role_of(name) for name in variable.dims] == ["sample"]
    return variable.size == 1 or (variable.is_vector and variable.size == samples)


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

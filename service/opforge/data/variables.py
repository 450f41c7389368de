"""Arrays as files store them, and how one becomes a field once its axes have roles."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opforge.data.dataset import Field, as_slice
from opforge.errors import InputError
from opforge.physics.grid import AXIS_NAMES

SPACE_ROLES = (*AXIS_NAMES, "point")
ROLES = ("sample", "frame", *SPACE_ROLES, "channel")
UNUSED = "-"
"""The role of an axis of length one that means nothing."""
MAX_VALUES = 1 << 28
_ROUND_OFF = 1e-6
_PROBED_VALUES = 1 << 24


@dataclass(frozen=True)
class Variable:
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[tuple[slice, ...]], NDArray[Any]]
    """Takes one slice per axis."""
    dims: tuple[str, ...] | None = None
    attrs: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, name: str, array: NDArray[Any]) -> "Variable":
        return cls(name, array.shape, array.dtype, array.__getitem__)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_numeric(self) -> bool:
        return self.dtype.kind in "biufc" and self.size > 0

    @property
    def is_vector(self) -> bool:
        return sum(length > 1 for length in self.shape) == 1

    def values(self) -> NDArray[Any]:
        if self.size > MAX_VALUES:
            raise InputError(f"{self} is above the limit of {MAX_VALUES:,} values for an array that is read whole.")
        return np.asarray(self.read((slice(None),) * len(self.shape)))

    def vector(self) -> NDArray[np.float64]:
        return self.values().real.astype(np.float64).ravel()

    def first_row(self) -> NDArray[np.float64]:
        """Of coordinates that may be stored once per sample."""
        return self.read((*[slice(1)] * (len(self.shape) - 1), slice(None))).astype(np.float64).ravel()

    def __str__(self) -> str:
        lengths = map(str, self.shape) if not self.dims else map("{}={}".format, self.dims, self.shape)
        return f"{self.name} ({', '.join(lengths)}) {self.dtype.name}"


@dataclass(frozen=True)
class Container:
    """The arrays and attributes of a file, before any of them has a meaning."""

    format: str
    variables: Mapping[str, Variable]
    attrs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Those of a group are named `group/attribute`."""
    list_group: Callable[[str], list[str]] | None = None

    def children(self, group: str) -> list[str]:
        """The names directly under a group, or under the root for ""."""
        if self.list_group is not None:
            return self.list_group(group)
        return [] if group else list(self.variables)

    def listing(self, most: int = 20) -> str:
        lines = [f"  {variable}" for variable in list(self.variables.values())[:most]]
        hidden = len(self.variables) - most
        return "\n".join(lines + [f"  and {hidden} more"] * (hidden > 0)) or "  no arrays"


def field_of(variable: Variable, roles: Sequence[str], exact: bool = False) -> Field:
    """The field that `variable` holds if its axes have these roles. Several channel axes merge.

    `exact` keeps float64, for coordinates: float32 cannot tell apart the points of a small domain far from 0.
    """
    _check_roles(variable, roles)
    if variable.dtype.kind == "c":
        variable, roles = _as_real(variable), (*roles, "channel")
    lengths = dict(zip(roles, variable.shape, strict=True))
    order = sorted(range(len(roles)), key=lambda axis: (*ROLES, UNUSED).index(roles[axis]))
    space = tuple(lengths[role] for role in SPACE_ROLES if role in lengths)
    channels = math.prod(n for role, n in zip(roles, variable.shape, strict=True) if role == "channel")

    if math.prod(space) * channels > MAX_VALUES or lengths.get("sample", 1) * lengths.get("frame", 1) > MAX_VALUES:
        raise InputError(f"{variable} is above the limits: {MAX_VALUES:,} values in a frame, and as many frames.")

    def load(samples: range, frames: range) -> Any:
        picks = {"sample": as_slice(samples), "frame": as_slice(frames)}
        stored = variable.read(tuple(picks.get(role, slice(None)) for role in roles)).transpose(order)
        with np.errstate(over="ignore"):  # what float32 cannot hold becomes infinite, and is refused later
            return stored.astype(np.float64 if exact else np.float32, order="C").reshape(
                len(samples), len(frames), *space, channels
            )

    return Field(lengths.get("sample"), lengths.get("frame"), space, channels, load, variable.attrs.get("units"))


def _as_real(variable: Variable) -> Variable:
    """With a last axis for the real and imaginary parts, or for the real part if the other is only round-off."""

    def is_real(values: NDArray[Any]) -> bool:
        return bool(np.abs(np.nan_to_num(values.imag)).max() <= _ROUND_OFF * np.abs(np.nan_to_num(values.real)).max())

    rows = max(1, _PROBED_VALUES * variable.shape[0] // variable.size)
    parts = 1 if is_real(variable.read((slice(rows), *[slice(None)] * (len(variable.shape) - 1)))) else 2

    def read(selection: tuple[slice, ...]) -> NDArray[Any]:
        values = variable.read(selection[:-1])
        if parts == 1 and rows < variable.shape[0] and not is_real(values):
            raise InputError(f"'{variable.name}' starts real and turns complex. Store its two parts as channels.")
        return np.stack([values.real, values.imag][:parts], axis=-1)

    return dataclasses.replace(variable, shape=(*variable.shape, parts), dtype=np.dtype(float), read=read)


def _check_roles(variable: Variable, roles: Sequence[str]) -> None:
    problem = None
    single = [role for role in roles if role not in ("channel", UNUSED)]
    if len(roles) != len(variable.shape):
        problem = f"it has {len(variable.shape)} axes"
    elif len(set(single)) != len(single):
        problem = "a role is used twice"
    elif any(role == UNUSED and length != 1 for role, length in zip(roles, variable.shape, strict=True)):
        problem = f"'{UNUSED}' is only for axes of length 1"
    elif not set(roles) & set(SPACE_ROLES):
        problem = "no axis is x, y, z or point"
    elif "point" in roles and set(roles) & set(AXIS_NAMES):
        problem = "it cannot be both a grid and points"
    if problem:
        raise InputError(f"{variable} cannot have the axes [{', '.join(roles)}]: {problem}.")

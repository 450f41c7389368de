"""What a user can say about a file whose contents do not settle how to read it."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, PositiveInt

from opforge.config import Config, Listed, Names, match_name
from opforge.data.variables import ROLES, UNUSED

_SPELLINGS = {"time": "frame", "t": "frame", "batch": "sample", "points": "point", "channels": "channel"}


def _known_roles(roles: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(match_name(_SPELLINGS.get(role.lower(), role), (*ROLES, UNUSED), "axis role") for role in roles)


def _for_every_field(axes: object) -> object:
    return axes if isinstance(axes, dict) else {"*": axes}


Roles = Annotated[tuple[str, ...], Listed, AfterValidator(_known_roles)]


class ReadOptions(Config):
    fields: Names | None = None
    """The arrays to read; by default, all that fit."""
    axes: Annotated[dict[str, Roles], BeforeValidator(_for_every_field)] = {}  # noqa: RUF012
    """The role of each axis, as one list for every array or a list per array."""
    resample: bool = False
    """Whether uneven coordinates and times are interpolated to even ones, rather than refused."""
    stride: Annotated[tuple[PositiveInt, ...], Listed] = Field((1,), min_length=1)
    first_frame: int = Field(0, ge=0)
    frames: int | None = Field(None, ge=1)
    """The most frames to use from `first_frame` on, before `time_stride`."""
    time_stride: int = Field(1, ge=1)
    cache: ByteSize = ByteSize(20 * 10**9)
    """The disk space for remote data."""

    def reading(self) -> dict[str, Any]:
        """Just these keys, of a section that has others too."""
        return {key: getattr(self, key) for key in ReadOptions.model_fields}

"""What the names of arrays and dimensions conventionally mean."""

import re

_ROLES = {
    "sample": "sample samples batch member case cases trajectory trajectories run realization realisation "
    "simulation ensemble",
    "frame": "t tt time times tspan valid_time frame frames step timestep",
    "x": "x xx lon longitude",
    "y": "y yy lat latitude",
    "z": "z zz depth height level",
    "point": "point points node nodes vertex vertices",
    "channel": "channel channels component components vector variable var",
}
_ROLE_OF = {name: role for role, names in _ROLES.items() for name in names.split()}
DIMENSIONS_ONLY = ("depth", "height", "level", "step")
"""An array of such a name is a coordinate only if a dimension has the name too."""
CLOUD_NAMES = ("points", "coords", "coordinates", "nodes", "vertices", "pos", "positions", "xy", "xyz")
LABEL_NAMES = ("id", "ids", "index", "idx", "seed", "seeds")
"""Scalars that number the samples, and so must not become inputs."""
_PAIRS = (
    ("x", "y"),
    ("input", "output"),
    ("inputs", "outputs"),
    ("input", "target"),
    ("inputs", "targets"),
    ("a", "u"),
    ("u0", "u"),
    ("f", "u"),
    ("coeff", "sol"),
    ("source", "solution"),
)


def bare(name: str) -> str:
    """Without its group, in lower case."""
    return name.rpartition("/")[2].lower()


def role_of(name: str) -> str | None:
    """The axis role that a dimension or a coordinate of this name has."""
    return _ROLE_OF.get(re.sub(r"[-_ ]?coord(inate)?s?$|^.*_(?=channel$)", "", bare(name)))


def find_pair(names: list[str]) -> tuple[str, str] | None:
    """The input and the target, if exactly one conventional pair is among the names."""
    folded = {name.lower(): name for name in names}
    pairs = [(folded[given], folded[wanted]) for given, wanted in _PAIRS if {given, wanted} <= folded.keys()]
    return pairs[0] if len(pairs) == 1 else None


def is_derived(name: str) -> bool:
    """The smoothed copies and derivatives of the input that the FNO paper's files carry."""
    return re.fullmatch("a_(x|smooth.*)|Kcoeff.*", name) is not None

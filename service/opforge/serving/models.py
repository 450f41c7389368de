"""The Operators that a replica has at hand."""

from functools import lru_cache

from opforge.models.operator import Operator
from opforge.registry.models import find_version, load_version
from opforge.runtime import best_device

_MOST_LOADED = 8


def served_model(name: str, which: str | None) -> tuple[str, Operator]:
    """The version number and the Operator of a version or alias; by default, of the champion."""
    version = find_version(name, which)
    return str(version.version), _load(name, str(version.version), version.source)


@lru_cache(_MOST_LOADED)
def _load(name: str, number: str, source: str) -> Operator:
    # `source` keeps apart a deleted model and a new one that reuses its name and number.
    return load_version(find_version(name, number), best_device())

"""The alias `champion`, and the versions that held it before."""

from mlflow.entities.model_registry import ModelVersion

from opforge.errors import InputError, NotFoundError
from opforge.registry.models import CHAMPION, find_version, version_numbers
from opforge.registry.store import connect

_HISTORY_TAG = "previous_champions"
_MOST_REMEMBERED = 100


def champion_of(name: str) -> ModelVersion | None:
    try:
        return find_version(name)
    except NotFoundError:
        return None


def crown(version: ModelVersion, replacing: ModelVersion | None) -> None:
    """`replacing` is the champion that it was compared with."""
    history = _history(version.name) + ([int(replacing.version)] if replacing else [])
    _move(version, replacing, history)


def predecessor(champion: ModelVersion) -> ModelVersion:
    """The latest earlier champion that still exists."""
    others = set(version_numbers(champion.name)) - {int(champion.version)}
    for number in reversed(_history(champion.name)):
        if number in others:
            return find_version(champion.name, str(number))
    raise InputError(f"'{champion.name}' has no earlier champion. Choose a version with `opforge models promote`.")


def restore(version: ModelVersion, replacing: ModelVersion) -> None:
    history = _history(version.name)
    while history and history.pop() != int(version.version):
        pass
    _move(version, replacing, history)


def _history(name: str) -> list[int]:
    return [int(number) for number in connect().get_registered_model(name).tags.get(_HISTORY_TAG, "").split()]


def _move(version: ModelVersion, replacing: ModelVersion | None, history: list[int]) -> None:
    client, current = connect(), champion_of(version.name)
    if (current and current.version) != (replacing and replacing.version):
        raise InputError(f"Someone else has changed the champion of '{version.name}' meanwhile. Try again.")
    client.set_registered_model_alias(version.name, CHAMPION, version.version)
    client.set_registered_model_tag(version.name, _HISTORY_TAG, " ".join(map(str, history[-_MOST_REMEMBERED:])))

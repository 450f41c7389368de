"""Settings from a YAML file, a preset or a mapping, with `key=value` overrides on top."""

import copy
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor

from opforge.config import fold, match_name
from opforge.errors import InputError, NotFoundError, suggest
from opforge.storage import locate

Source = str | os.PathLike[str] | Mapping[str, Any] | BaseModel | None
_MAX_BYTES = 1 << 20
_PACKAGE = Path(__file__).parents[1]


class _AsTyped(SafeConstructor):
    """Leaves scalars as text, for each key to read as its own type: `007` may be a name and `1e-3` a number."""


for _kind in ("int", "float", "bool", "timestamp"):
    _AsTyped.add_constructor(f"tag:yaml.org,2002:{_kind}", SafeConstructor.construct_yaml_str)


def presets() -> dict[str, Path]:
    # A checkout keeps them at its root, and a wheel inside the package.
    folder = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parents[1] / "configs"
    return {path.stem: path for path in sorted(folder.rglob("*.yaml"))}


def split_arguments(arguments: list[str]) -> tuple[str | None, list[str]]:
    """The config, if the first argument is one, and the overrides."""
    if arguments and ("=" not in arguments[0] or os.path.isfile(arguments[0])):  # noqa: PTH113
        return arguments[0], arguments[1:]
    return None, arguments


def load_settings(source: Source, overrides: Iterable[str] = ()) -> dict[str, Any]:
    if isinstance(source, BaseModel):
        settings = source.model_dump()
    elif source is None or isinstance(source, Mapping):
        settings = copy.deepcopy(dict(source or {}))
    else:
        settings = _read(str(source))
    settings = _extended(settings)
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key.strip():
            raise InputError(f"'{override}' is not a setting. Write key=value, such as train.epochs=20.")
        set_key(settings, key, parse_yaml(text, key) if text.strip() != "-" else text)
    return settings


def set_key(settings: dict[str, Any], dotted: str, value: Any) -> None:
    *sections, last = dotted.strip().split(".")
    for section in sections:
        section = _spelled_as_in(settings, section)
        inner = settings.get(section)
        if isinstance(inner, str):  # `model: fno` is short for a section that only names its kind
            inner = {{"model": "backbone", "simulate": "equation"}.get(fold(section), section): inner}
        # A copy, because YAML anchors can make two sections one object.
        settings[section] = settings = dict(inner) if isinstance(inner, Mapping) else {}
    settings[_spelled_as_in(settings, last)] = value


def _extended(settings: dict[str, Any]) -> dict[str, Any]:
    """With `extends: PRESET` replaced by that preset's keys, beneath the config's own."""
    preset = settings.pop(_spelled_as_in(settings, "extends"), None)
    if preset is None:
        return settings
    return _merged(load_settings(presets()[match_name(str(preset), presets(), "preset")]), settings)


def _merged(base: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    for key, value in changes.items():
        key = _spelled_as_in(base, key)
        # A section that names another backbone or equation starts afresh.
        nested = (
            isinstance(value, Mapping)
            and isinstance(base.get(key), dict)
            and not {"backbone", "equation"} & value.keys()
        )
        base[key] = _merged(base[key], value) if nested else value
    return base


def _spelled_as_in(settings: Mapping[str, Any], key: str) -> str:
    return key if key in settings else next((known for known in settings if fold(known) == fold(key)), key)


def _read(source: str) -> dict[str, Any]:
    filesystem, path = locate(source)
    if not filesystem.isfile(path):
        known = presets()
        if source.lower() not in known:
            raise NotFoundError(f"'{source}' is neither a file nor a preset. {suggest(source, known)}")
        filesystem, path = locate(known[source.lower()])
    if filesystem.size(path) > _MAX_BYTES or path.endswith((".pt", ".npy", ".npz", ".h5", ".hdf5", ".nc", ".mat")):
        raise InputError(f"{source} is not a YAML config of at most {_MAX_BYTES:,} bytes. Pass data with --data.")
    settings = parse_yaml(filesystem.cat_file(path), source)
    if not isinstance(settings, dict | None):
        raise InputError(f"{source} must hold keys and values, such as `seed: 0`.")
    return settings or {}


def parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        yaml = YAML(typ="safe", pure=True)
        yaml.Constructor = _AsTyped
        return yaml.load(text)
    except (YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{origin} is not valid YAML: {error}") from None

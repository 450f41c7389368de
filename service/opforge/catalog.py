"""Tables of interchangeable parts, chosen by name and open to installed plug-ins."""

from collections.abc import Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Generic, TypeVar

from opforge.config import Config, fold, match_name
from opforge.errors import InputError

Part = TypeVar("Part", bound=Config)


class Catalog(Generic[Part]):
    """Config classes by name. A name in a file can only select code that is already installed."""

    def __init__(self, key: str, builtin: Mapping[str, str], default: str | None = None) -> None:
        self.key = key
        self.group = f"opforge.{key}s"
        self._builtin = {name: EntryPoint(name, target, self.group) for name, target in builtin.items()}
        self._default = default

    def __getitem__(self, name: str) -> type[Part]:
        if name in self._builtin:  # spares the scan of installed packages
            return self._builtin[name].load()
        table = self._table()
        try:
            return table[match_name(name, table, self.key)].load()
        except InputError as error:
            raise InputError(
                f"{error} If it is a plug-in, install the package that adds it to the '{self.group}' entry points."
            ) from None

    def names(self) -> list[str]:
        return list(self._table())

    def select(self, values: Any) -> Any:
        """The config that a name or a section of keys stands for; a pydantic before-validator."""
        if isinstance(values, str):
            values = {self.key: values}
        if not isinstance(values, Mapping):
            return values
        name = next((value for key, value in values.items() if fold(key) == self.key), self._default)
        if name is None:
            raise InputError(f"Set '{self.key}' to one of: {', '.join(self.names())}.")
        others = {key: value for key, value in values.items() if fold(key) != self.key}
        return self[str(name)].model_validate(others)

    def _table(self) -> dict[str, EntryPoint]:
        return {point.name: point for point in entry_points(group=self.group)} | self._builtin

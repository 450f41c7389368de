"""The base of every config: strict about names, lenient about how they are typed."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from opforge.errors import InputError, suggest


def fold(name: object) -> str:
    """The form in which keys and choices are compared."""
    return str(name).strip().lower().replace("-", "_")


def _listed(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return [value] if isinstance(value, int | float) else value


def as_list(value: Any) -> Any:
    """Lets a list of sections be typed as a single one."""
    return value if isinstance(value, list | tuple) else [value]


def dotted(values: Any, is_leaf: Callable[[Mapping[str, Any]], bool] = lambda _: False) -> Any:
    """Nested sections as dotted keys. An override such as sweep.lr2.weight=[0,1] arrives nested."""
    if not isinstance(values, Mapping):
        return values
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping) and value and not is_leaf(value):
            flat |= {f"{fold(key)}.{inner}": each for inner, each in dotted(value, is_leaf).items()}
        else:
            flat[fold(key)] = value
    return flat


Caseless = BeforeValidator(lambda value: fold(value) if isinstance(value, str) else value)
Listed = BeforeValidator(_listed)
"""Lets a list be typed as one value or as `a,b`."""
Names = Annotated[tuple[str, ...], Listed]


class Config(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        validate_default=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _match_keys(cls, values: Any) -> Any:
        if values is None:  # a YAML section whose lines are all commented out
            return {}
        if not isinstance(values, Mapping):
            return values
        matched: dict[str, Any] = {}
        for key, value in values.items():
            name = fold(key)
            if name not in cls.model_fields:
                raise _key_error(key, f"unknown key. {suggest(name, cls.model_fields)}")
            if name in matched:
                raise _key_error(key, "given twice. Keep one.")
            matched[name] = _whole(value) if cls.model_fields[name].annotation in (int, int | None) else value
        return matched

    @classmethod
    def parse(cls, values: Any) -> Self:
        """Validate, with every fault as one line of an InputError."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise explain(error) from None

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some keys changed."""
        return self.parse({**dict(self), **changes})


def _whole(value: Any) -> Any:
    """Lets a count be typed as 1e4."""
    is_exponent = isinstance(value, str) and re.fullmatch(r"[0-9]+\.?[0-9]*[eE]\+?[0-9]{1,2}", value)
    return float(value) if is_exponent else value


def _key_error(key: object, problem: str) -> PydanticCustomError:
    return PydanticCustomError("key", "{problem}", {"key": str(key), "problem": problem})


def explain(error: ValidationError) -> InputError:
    causes = [details for details in error.errors() if details["type"] != "default_factory_not_called"]
    return InputError("\n".join(map(_describe, causes[:10])))


def _describe(details: ErrorDetails) -> str:
    path = [str(part) for part in details["loc"]]
    message = details["msg"].removeprefix("Value error, ")
    if details["type"] == "key":
        path.append(details["ctx"]["key"])
    elif details["type"] == "model_type":
        message = f"expected a section of keys, got {details['input']!r:.80}"
    elif details["type"] not in ("missing", "value_error"):
        message += f", got {details['input']!r:.80}"
    return f"{'.'.join(path)}: {message}" if path else message


def match_name(name: str, known: Iterable[str], kind: str) -> str:
    """The known name that `name` means: itself, or the only one that differs just in letter case."""
    known = list(known)
    if name in known:
        return name
    alike = [candidate for candidate in known if fold(candidate) == fold(name)]
    if len(alike) != 1:
        raise InputError(f"There is no {kind} '{name}'. {suggest(name, known)}")
    return alike[0]

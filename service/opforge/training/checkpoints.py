"""Training state in storage: safetensors with a JSON header, written atomically and pruned."""

import contextlib
import json
import time
from typing import Any

import safetensors.torch
from pydantic import Field
from torch import Tensor

from opforge.config import Config
from opforge.errors import InputError
from opforge.storage import locate, reaching, retrying, write_atomically
from opforge.training.state import TrainingState

FORMAT_VERSION = 1
_SUFFIX = ".safetensors"


class CheckpointConfig(Config):
    """A checkpoint is written when either interval has passed."""

    seconds: float = Field(60, ge=0)
    epochs: int = Field(10, ge=1)
    keep: int = Field(2, ge=1)


class Checkpoints:
    """Those of one run. `fingerprint` ties them to the data that they were trained on."""

    def __init__(self, folder: str, config: CheckpointConfig, fingerprint: str) -> None:
        self.folder, self.config, self.fingerprint = folder, config, fingerprint
        self._written = time.monotonic()

    def restore(self, state: TrainingState) -> None:
        self._written = time.monotonic()
        for path in self._paths()[-1:]:
            with reaching(self.folder):
                content = retrying(locate(self.folder)[0].cat_file)(path)
            dumped, header = deserialise(content, path)
            if header["data_fingerprint"] != self.fingerprint:
                raise InputError(
                    "The data has changed since this run's checkpoint, so it cannot resume. Start a new run."
                )
            state.restore(dumped)

    def is_due(self, state: TrainingState) -> bool:
        position = state.position
        by_epoch = position.step == 0 and position.epoch % self.config.epochs == 0
        return by_epoch or time.monotonic() - self._written >= self.config.seconds

    def save(self, state: TrainingState) -> None:
        name = f"{state.position.epoch:07d}-{state.position.step:09d}{_SUFFIX}"
        write_atomically(f"{self.folder}/{name}", serialise(state.dump(), {"data_fingerprint": self.fingerprint}))
        for path in self._paths()[: -self.config.keep]:
            with contextlib.suppress(FileNotFoundError):
                retrying(locate(self.folder)[0].rm_file)(path)
        self._written = time.monotonic()

    def _paths(self) -> list[str]:
        filesystem, path = locate(self.folder)
        filesystem.invalidate_cache()
        with reaching(self.folder):
            return sorted(name for name in retrying(filesystem.find)(path, maxdepth=1) if name.endswith(_SUFFIX))


def serialise(values: dict[str, Any], header: dict[str, str]) -> bytes:
    tensors: dict[str, Tensor] = {}
    header = header | {"format_version": str(FORMAT_VERSION), "state": json.dumps(_pack(values, tensors))}
    return safetensors.torch.save(tensors, header)


def deserialise(content: bytes, origin: str) -> tuple[dict[str, Any], dict[str, str]]:
    try:
        tensors = safetensors.torch.load(content)
    except safetensors.SafetensorError as error:
        raise InputError(f"{origin} is damaged ({error}). Delete it to go on from the one before.") from None
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
    if header["format_version"] != str(FORMAT_VERSION):
        raise InputError(f"{origin} has format version {header['format_version']}, which needs a newer opforge.")
    return _unpack(json.loads(header["state"]), tensors), header


def _pack(value: Any, tensors: dict[str, Tensor]) -> Any:
    """As JSON, with the tensors set aside and the types that JSON lacks marked."""
    if isinstance(value, Tensor):
        tensors[key := str(len(tensors))] = value.detach().to("cpu", copy=True).contiguous()
        # The memory order decides how later products round, so it is restored too.
        return {"tensor": key, "stride": value.stride()}
    if isinstance(value, dict):
        return {"dict": [[key, _pack(item, tensors)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return {type(value).__name__: [_pack(item, tensors) for item in value]}
    return value


def _unpack(value: Any, tensors: dict[str, Tensor]) -> Any:
    match value:
        case {"tensor": key, "stride": stride}:
            return tensors[key].new_empty_strided(tensors[key].shape, stride).copy_(tensors[key])
        case {"dict": items}:
            return {key: _unpack(item, tensors) for key, item in items}
        case {"list": items}:
            return [_unpack(item, tensors) for item in items]
        case {"tuple": items}:
            return tuple(_unpack(item, tensors) for item in items)
    return value

"""Where state lives, and file access that works alike for paths and URLs."""

import os
import uuid
from pathlib import Path

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem
from platformdirs import user_data_path

from opforge.errors import InputError

Uri = str | os.PathLike[str]


def home() -> Path:
    return Path(os.environ.get("OPFORGE_HOME") or user_data_path("opforge")).expanduser().absolute()


def storage_uri(*parts: str) -> str:
    """A place under the root that holds datasets, checkpoints and artifacts."""
    return "/".join([absolute(os.environ.get("OPFORGE_STORAGE") or home()), *parts])


def is_local(uri: Uri) -> bool:
    return "://" not in str(uri).removeprefix("file://")


def absolute(uri: Uri) -> str:
    """The same place, spelled so that a worker in another directory finds it."""
    if is_local(uri):
        return str(Path(str(uri).removeprefix("file://")).expanduser().absolute())
    return str(uri).rstrip("/")


def locate(uri: Uri) -> tuple[AbstractFileSystem, str]:
    if is_local(uri):
        return LocalFileSystem(), absolute(uri)
    try:
        return url_to_fs(absolute(uri))
    except (ValueError, ImportError) as error:
        raise InputError(f"{uri} cannot be opened: {error}") from None


def write_atomically(uri: Uri, content: bytes | memoryview) -> None:
    """Write a file that readers see whole or not at all."""
    filesystem, path = locate(uri)
    if not is_local(uri):
        filesystem.pipe_file(path, bytes(content))  # an object appears only once it is complete
        return
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)

"""The files that a URI names."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import IO

from fsspec import AbstractFileSystem

from opforge.errors import NotFoundError
from opforge.storage import Uri, absolute, locate


@dataclass(frozen=True)
class File:
    filesystem: AbstractFileSystem
    path: str
    uri: str

    def open(self) -> IO[bytes]:
        return self.filesystem.open(self.path, "rb")

    def digest(self) -> str:
        with self.open() as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]


def find_files(uri: Uri) -> list[File]:
    filesystem, path = locate(uri)
    if filesystem.isfile(path):
        return [File(filesystem, path, absolute(uri))]
    paths = sorted(name for name in filesystem.find(path, maxdepth=1) if name.endswith((".npy", ".npz", ".pt")))
    if not paths:
        raise NotFoundError(f"{uri} does not exist or holds no data files. Check the path.")
    return [File(filesystem, name, filesystem.unstrip_protocol(name).removeprefix("file://")) for name in paths]


def fingerprint(parts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:32]

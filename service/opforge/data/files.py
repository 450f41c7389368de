"""Files, local or remote, read by byte range."""

import contextlib
import hashlib
import io
import os
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from fsspec.spec import AbstractBufferedFile
from numpy.typing import NDArray

from opforge.data.cache import LONGEST_EXTENT, range_cache
from opforge.errors import InputError
from opforge.storage import is_local, locate, reaching, retrying

Range = tuple[int, int]
Bytes = NDArray[np.uint8]
# Formats read their headers in many small pieces, and each remote request costs a round trip.
_SMALLEST_REQUEST = 16 << 10
_HASHED_UP_TO = 1 << 28
_requests = ThreadPoolExecutor(32, "opforge-request")


class File:
    def __init__(self, uri: str, cache_bytes: int, details: dict[str, Any] | None = None) -> None:
        self.uri, self.is_local = uri, is_local(uri)
        self.filesystem, self.path = locate(uri)
        self.name = PurePosixPath(self.path).name
        self._cache_bytes, self._details = cache_bytes, details

    @property
    def size(self) -> int:
        return self._described()["size"]

    @cached_property
    def version(self) -> str:
        """Differs if the contents do."""
        details = self._described()
        marks = [details.get(key) for key in ("ETag", "etag", "mtime", "LastModified", "Last-Modified", "created")]
        # With no mark at all, nothing cached by an earlier process can be trusted.
        return f"{self.size} {next(filter(None, marks), os.urandom(8).hex())}"

    def read(self, ranges: Sequence[Range]) -> Bytes:
        """These ranges, end to end. Remote ones are fetched at the same time."""
        if any(stop > self.size for _, stop in ranges):
            raise InputError(f"{self.uri} is damaged or cut short: it ends after {self.size:,} bytes.")
        content = np.empty(sum(stop - start for start, stop in ranges), np.uint8)
        ends = np.cumsum([stop - start for start, stop in ranges]).tolist()
        parts = [
            (start, content.data[end - (stop - start) : end]) for (start, stop), end in zip(ranges, ends, strict=True)
        ]
        (self._read_local if self.is_local else self._read_remote)(parts)
        return content

    def whole(self) -> Bytes:
        return np.memmap(self.path, mode="r") if self.is_local else self.read([(0, self.size)])

    def open(self) -> "Stream":
        return Stream(self)

    def _read_local(self, parts: list[tuple[int, memoryview]]) -> None:
        with reaching(self.uri), open(self.path, "rb") as stream:  # noqa: PTH123
            status = os.fstat(stream.fileno())
            if (status.st_size, status.st_mtime) != (self.size, self._described()["mtime"]):
                raise InputError(f"{self.uri} changed while it was being read. Start again.")
            for start, buffer in parts:
                stream.seek(start)
                stream.readinto(buffer)

    def _read_remote(self, parts: list[tuple[int, memoryview]]) -> None:
        cache, key = range_cache(self._cache_bytes), f"{self.uri} {self.version}"

        def fetch(start: int, buffer: memoryview) -> None:
            with reaching(self.uri):
                buffer[:] = data = retrying(self._fetch)(start, start + len(buffer))
            cache.add(key, start, data)

        wanted = [
            (first, buffer[first - start : min(first + LONGEST_EXTENT, end) - start])
            for start, buffer in parts
            for begin, end in cache.fill(key, start, buffer)
            for first in range(begin, end, LONGEST_EXTENT)
        ]
        pending = [_requests.submit(fetch, *request) for request in wanted[1:]]
        for request in wanted[:1]:
            fetch(*request)
        for future in pending:
            future.result()

    def _fetch(self, start: int, stop: int) -> bytes:
        if "s3" in self.filesystem.protocol:
            return self._pinned._fetch_range(start, stop)
        # A web server may ignore the range and send everything.
        data = self.filesystem.cat_file(self.path, start, stop)
        return data[start:stop] if len(data) == self.size else data

    @cached_property
    def _pinned(self) -> AbstractBufferedFile:
        """Its requests fail if the object is replaced, so old and new contents never mix."""
        stream = self.filesystem.open(self.path, "rb", cache_type="none")
        stream.req_kw = {**stream.req_kw, "IfMatch": self._described()["ETag"]}
        return stream

    def _described(self) -> dict[str, Any]:
        if self._details is None:
            with reaching(self.uri):
                self._details = retrying(self.filesystem.info)(self.path)
        assert self._details is not None
        return self._details


class Stream(io.RawIOBase):
    """A seekable view of a File, for libraries that parse formats."""

    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0
        self._thread = threading.local()
        self._recent: tuple[int, Bytes] = (0, np.empty(0, np.uint8))

    @contextlib.contextmanager
    def holding(self, ranges: Sequence[Range]) -> Iterator[None]:
        """Fetch at once what this thread is about to have a library read piece by piece."""
        lengths = np.cumsum([stop - start for start, stop in ranges])
        self._thread.held = dict(
            zip((start for start, _ in ranges), np.split(self._file.read(ranges), lengths), strict=False)
        )
        try:
            yield
        finally:
            del self._thread.held

    def readinto(self, buffer: Any) -> int:
        start = self._position
        count = max(0, min(len(buffer), self._file.size - start))
        if count:
            memoryview(buffer).cast("B")[:count] = self._bytes(start, start + count).data
        self._position += count
        return count

    def _bytes(self, start: int, stop: int) -> Bytes:
        for first, data in (self._recent, *getattr(self._thread, "held", {}).items()):
            if first <= start and stop <= first + len(data):
                return data[start - first : stop - first]
        if stop - start >= _SMALLEST_REQUEST:
            return self._file.read([(start, stop)])
        self._recent = (start, self._file.read([(start, min(start + _SMALLEST_REQUEST, self._file.size))]))
        return self._recent[1][: stop - start]

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position < 0:
            raise OSError("the file is too short")
        self._position = position
        return position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


def merge_ranges(ranges: Iterable[Range], gap: int = 0) -> list[Range]:
    """Rising ranges, with those at most `gap` apart joined."""
    merged: list[Range] = []
    for start, stop in ranges:
        if merged and start <= merged[-1][1] + gap:
            start = merged.pop()[0]
        merged.append((start, stop))
    return merged


def files_fingerprint(files: Sequence[File]) -> str:
    """Of the contents if they are small and local, and otherwise of sizes and ETags or times."""
    if all(file.is_local for file in files) and sum(file.size for file in files) <= _HASHED_UP_TO:
        return fingerprint(hashlib.sha256(file.read([(0, file.size)]).data).hexdigest() for file in files)
    return fingerprint(file.version for file in files)


def fingerprint(parts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:32]


def natural_order(name: str) -> list[int | str]:
    """Puts run_2 before run_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split("([0-9]+)", name))]

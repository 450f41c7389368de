"""A bounded disk cache of byte ranges, shared by the processes of one machine."""

import platform
import sqlite3
import threading
from functools import cache
from pathlib import Path

from opforge.storage import home

LONGEST_EXTENT = 4 << 20


class RangeCache:
    """The oldest ranges go first. An object's key includes its version, so a changed one is never served."""

    def __init__(self, path: Path, limit: int) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
        self._limit = limit
        self._lock = threading.Lock()
        self._database = sqlite3.connect(path, timeout=300, check_same_thread=False)
        self._database.executescript(
            """
            PRAGMA page_size = 16384; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
            PRAGMA secure_delete = OFF; PRAGMA wal_autocheckpoint = 256;
            CREATE TABLE IF NOT EXISTS extents (object TEXT, start INTEGER, stop INTEGER, data BLOB);
            CREATE INDEX IF NOT EXISTS by_position ON extents (object, start, stop);
            """
        )

    def fill(self, key: str, start: int, buffer: memoryview) -> list[tuple[int, int]]:
        """Copy in what is cached of the bytes from `start` on, and give the ranges that are not."""
        stop, position, missing = start + len(buffer), start, []
        with self._lock:
            extents = self._database.execute(
                "SELECT start, data FROM extents "
                "WHERE object = ? AND start BETWEEN ? AND ? AND stop > ? ORDER BY start",
                (key, start - LONGEST_EXTENT, stop - 1, start),
            ).fetchall()
        for first, data in extents:
            begin, end = max(first, start), min(first + len(data), stop)
            if begin > position:
                missing.append((position, begin))
            buffer[begin - start : end - start] = memoryview(data)[begin - first : end - first]
            position = max(position, end)
        return missing + [(position, stop)] * (position < stop)

    def add(self, key: str, start: int, data: bytes) -> None:
        if len(data) > self._limit:
            return
        with self._lock, self._database as database:
            while self._used() + len(data) > self._limit:
                if not database.execute("DELETE FROM extents WHERE rowid = (SELECT MIN(rowid) FROM extents)").rowcount:
                    break
            database.execute("INSERT INTO extents VALUES (?, ?, ?, ?)", (key, start, start + len(data), data))

    def _used(self) -> int:
        names = ("page_count", "freelist_count", "page_size")
        pages, free, size = (self._database.execute(f"PRAGMA {name}").fetchone()[0] for name in names)
        return (pages - free) * size


_open = cache(RangeCache)


def range_cache(limit: int) -> RangeCache:
    # Named after the host, because SQLite's locks do not hold across a network file system.
    return _open(home() / "cache" / f"ranges-{platform.node()}.db", limit)

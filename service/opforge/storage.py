"""Where state lives, and file access that works alike for paths and URLs."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

import tenacity
from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem
from platformdirs import user_data_path

from opforge.errors import InputError, NotFoundError

Uri = str | os.PathLike[str]
_OUTAGE_SECONDS = 120
# Ten connections would queue the prefetch. s3fs and `retrying` repeat requests, so botocore need not as well.
_S3_CLIENT = {"max_pool_connections": 64, "retries": {"total_max_attempts": 1}}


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
        options = {"config_kwargs": _S3_CLIENT} if str(uri).startswith("s3://") else {}
        return url_to_fs(absolute(uri), **options)
    except (ValueError, ImportError) as error:
        raise InputError(f"{uri} cannot be opened: {error}") from None


def write_atomically(uri: Uri, content: bytes | memoryview) -> None:
    """Write a file that readers see whole or not at all."""
    filesystem, path = locate(uri)
    if not is_local(uri):
        with reaching(uri):
            retrying(filesystem.pipe_file)(path, bytes(content))  # an object appears only once it is complete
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


def remove_folder(uri: Uri) -> None:
    filesystem, path = locate(uri)
    filesystem.invalidate_cache()
    with contextlib.suppress(FileNotFoundError):
        retrying(filesystem.rm)(path, recursive=True)


def _is_transient(error: BaseException) -> bool:
    if _is_from_client(error):
        return "Credential" not in type(error).__name__ and "Validation" not in type(error).__name__
    lasting = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)
    return isinstance(error, OSError) and not isinstance(error, lasting) and not _is_expired(error)


retrying = tenacity.retry(
    retry=tenacity.retry_if_exception(_is_transient),
    wait=tenacity.wait_random_exponential(0.25, max=5),
    stop=tenacity.stop_after_delay(_OUTAGE_SECONDS),
    reraise=True,
)
"""Repeats a request through an outage."""


@contextlib.contextmanager
def reaching(uri: Uri) -> Iterator[None]:
    """Names the place and the cause if storage fails."""
    try:
        yield
    except FileNotFoundError:
        raise NotFoundError(f"{uri} does not exist. Check the path.") from None
    except Exception as error:
        if _is_expired(error):
            raise InputError(f"{uri} changed while it was being read. Start again.") from None
        if isinstance(error, OSError) or _is_from_client(error):
            hint = " Check the AWS_* variables." if str(uri).startswith("s3") else ""
            raise InputError(f"{uri} cannot be reached: {error}.{hint}") from None
        raise


def _is_expired(error: BaseException) -> bool:
    return type(error).__name__ == "FileExpired"


def _is_from_client(error: BaseException) -> bool:
    """By name, so that local work need not import these libraries."""
    return type(error).__module__.startswith(("botocore", "aiobotocore", "aiohttp", "fsspec"))

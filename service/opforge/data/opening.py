"""From a URI to a Dataset."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from opforge.data.dataset import Dataset
from opforge.data.files import File, files_fingerprint
from opforge.data.grouping import open_containers
from opforge.data.joining import continue_in_time, join_datasets, join_in_time
from opforge.data.layouts import interpret, scalarflow
from opforge.data.listing import find_files
from opforge.data.options import ReadOptions
from opforge.data.selection import select
from opforge.data.simulated import open_simulated
from opforge.errors import InputError
from opforge.storage import Uri, absolute


def open_dataset(uri: Uri, **options: Any) -> Dataset:
    """Open a file, a folder or a glob, local or remote. `options` are the keys of ReadOptions."""
    chosen = ReadOptions.parse(options)
    if (dataset := open_simulated(uri, chosen.cache)) is not None:
        with _naming(uri):
            dataset = select(dataset, chosen)
    else:
        files = find_files(uri, chosen.cache)
        dataset = dataclasses.replace(_read_files(uri, files, chosen), fingerprint=files_fingerprint(files))
    return dataclasses.replace(dataset, uri=absolute(uri), reopen=(open_dataset, absolute(uri), options))


def _read_files(uri: Uri, files: Sequence[File], options: ReadOptions) -> Dataset:
    with _naming(uri):
        if frames := scalarflow.read(files):
            return select(frames.assemble(options), options)
    parts = []
    for origin, container in open_containers(files).items():
        with _naming(origin):
            parts.append(dataclasses.replace(interpret(container, options), uri=origin))
    if continue_in_time(parts):
        parts = [join_in_time(parts)]
    selected = []
    for part in parts:
        with _naming(part.uri):
            selected.append(select(part, options))
    return selected[0] if len(selected) == 1 else join_datasets(selected)


@contextlib.contextmanager
def _naming(uri: Uri) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise error if str(uri) in str(error) else type(error)(f"{uri}: {error}") from None

"""From a URI to a Dataset."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from opforge.data.dataset import Dataset
from opforge.data.files import File, files_fingerprint
from opforge.data.formats import open_container
from opforge.data.joining import join_datasets
from opforge.data.layouts import interpret, scalarflow
from opforge.data.listing import find_files
from opforge.data.options import ReadOptions
from opforge.data.selection import select
from opforge.data.simulated import open_simulated
from opforge.data.variables import Container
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


def open_containers(files: Sequence[File]) -> list[Container]:
    """One for each file, or one for all if they hold different arrays, as x.npy and y.npy do."""
    with ThreadPoolExecutor(16) as pool:
        containers = list(pool.map(open_container, files))
    if len(containers) == 1:
        return containers
    containers = list(map(_without_file_number, containers))
    if set(containers[0].children("")) & set(containers[1].children("")):
        return containers
    names = [name for container in containers for name in container.variables]
    if len(set(names)) < len(names):
        return containers
    variables = {name: variable for container in containers for name, variable in container.variables.items()}
    return [Container(containers[0].format, variables)]


def _read_files(uri: Uri, files: Sequence[File], options: ReadOptions) -> Dataset:
    with _naming(uri):
        if frames := scalarflow.read(files):
            return select(frames.assemble(options), options)
    containers = open_containers(files)
    parts = []
    for name, container in zip(
        [file.uri for file in files] if len(containers) > 1 else [str(uri)], containers, strict=True
    ):
        with _naming(name):
            parts.append(dataclasses.replace(select(interpret(container, options), options), uri=name))
    return parts[0] if len(parts) == 1 else join_datasets(parts)


def _without_file_number(container: Container) -> Container:
    """u_0.npy and u_1.npy both hold `u`."""
    if container.format != "npy":
        return container
    renamed = (
        dataclasses.replace(v, name=re.sub("[-_ .]?[0-9]+$", "", v.name) or "data")
        for v in container.variables.values()
    )
    return Container("npy", {variable.name: variable for variable in renamed})


@contextlib.contextmanager
def _naming(uri: Uri) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise error if str(uri) in str(error) else type(error)(f"{uri}: {error}") from None

"""From a URI to a Dataset."""

import dataclasses
from typing import Any

from opforge.data.dataset import Dataset
from opforge.data.files import File, find_files, fingerprint
from opforge.data.formats import open_container
from opforge.data.layouts import interpret
from opforge.data.options import ReadOptions
from opforge.data.simulated import open_simulated
from opforge.data.variables import Container
from opforge.errors import InputError
from opforge.storage import Uri, absolute


def open_dataset(uri: Uri, **options: Any) -> Dataset:
    """Open a file, a folder of arrays or a simulated dataset. `options` are the keys of ReadOptions."""
    chosen = ReadOptions.parse(options)
    if simulated := open_simulated(uri):
        return simulated
    files = find_files(uri)
    container = merge(files)
    try:
        dataset = interpret(container, chosen)
    except InputError as error:
        raise type(error)(f"{uri}: {error}") from None
    return dataclasses.replace(dataset, uri=absolute(uri), fingerprint=fingerprint(map(File.digest, files)))


def merge(files: list[File]) -> Container:
    """The arrays of several files as one container."""
    containers = [open_container(file) for file in files]
    variables = {name: variable for container in containers for name, variable in container.variables.items()}
    if len(variables) < sum(len(container.variables) for container in containers):
        raise InputError(f"{files[0].uri} and the files beside it hold arrays of the same name. Name one file.")
    return dataclasses.replace(containers[0], variables=variables)

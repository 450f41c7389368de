"""NumPy and PyTorch arrays. Nothing in them is unpickled."""

import pickle
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import torch

from opforge.data.files import File
from opforge.data.variables import Container, Variable
from opforge.errors import InputError


def open_npy(file: File) -> Container:
    name = PurePosixPath(file.path).stem
    with file.open() as stream:
        return Container("npy", {name: Variable.of(name, np.load(stream, allow_pickle=False))})


def open_zip(file: File) -> Container:
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        from_torch = any(name.endswith("/data.pkl") for name in archive.namelist())
    return _open_pt(file) if from_torch else _open_npz(file)


def _open_npz(file: File) -> Container:
    variables = {}
    with file.open() as stream, np.load(stream, allow_pickle=False) as archive:
        for name in archive.files:
            try:
                variables[name] = Variable.of(name, np.asarray(archive[name]))
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
    return Container("npz", variables)


def _open_pt(file: File) -> Container:
    try:
        with file.open() as stream:
            contents = torch.load(stream, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{file.uri} holds Python objects other than tensors, and loading those could run code. "
            "Save it again as a dict of tensors."
        ) from None
    name = "" if isinstance(contents, Mapping) else PurePosixPath(file.path).stem
    return Container("pt", {variable.name: variable for variable in _tensors(name, contents)})


def _tensors(name: str, value: Any) -> Iterator[Variable]:
    if isinstance(value, torch.Tensor):
        tensor = value.detach().to_dense()
        yield Variable.of(name, (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True))
    elif isinstance(value, int | float):
        yield Variable.of(name, np.asarray(value))
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors(f"{name}/{key}" if name else str(key), item)

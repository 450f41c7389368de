"""NumPy and PyTorch arrays. No Python object in them is ever rebuilt."""

import dataclasses
import io
import math
import pickle
import struct
import threading
import zipfile
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import PurePosixPath
from typing import IO, Any

import numpy as np
import torch
from numpy.typing import NDArray

from opforge.data.files import File
from opforge.data.formats.raw import check_fits_in_memory, contiguous, parsing, reversed_axes
from opforge.data.variables import Container, Variable
from opforge.errors import InputError

_ZIP_HEADER = struct.Struct("<26xHH")


def read_npy_header(stream: IO[bytes] | io.RawIOBase) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, whether the order is Fortran's, and the type."""
    npy: Any = np.lib.format
    return (npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0)(stream)


def open_npy(file: File) -> Container:
    variable = _stored_npy(file, PurePosixPath(file.name).stem, 0)
    return Container("npy", {variable.name: variable} if variable else {})


def _stored_npy(file: File, name: str, offset: int) -> Variable | None:
    stream = file.open()
    stream.seek(offset)
    shape, fortran, dtype = read_npy_header(stream)
    if dtype.hasobject or 0 in (dtype.itemsize, *shape):
        return None
    variable = contiguous(file, name, stream.tell(), shape[::-1] if fortran else shape, dtype)
    return reversed_axes(variable) if fortran else variable


def open_zip(file: File) -> Container:
    archive = zipfile.ZipFile(file.open())
    if any(name.endswith("/data.pkl") for name in archive.namelist()):
        return open_pt(file)
    members = (_member(file, archive, member) for member in archive.infolist() if member.filename.endswith(".npy"))
    variables = {variable.name: variable for variable in members if variable}
    if "dim_names" in variables and "data" in variables:  # as PhiFlow writes a field
        dims = tuple(map(str, variables["dim_names"].values()))
        variables = {"data": dataclasses.replace(variables["data"], dims=dims)}
    return Container("npz", variables)


def _member(file: File, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Variable | None:
    name = member.filename.removesuffix(".npy")
    if member.compress_type == zipfile.ZIP_STORED:
        header = file.read([(member.header_offset, member.header_offset + _ZIP_HEADER.size)])
        return _stored_npy(file, name, member.header_offset + _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack(header.data)))
    with archive.open(member) as stream:
        shape, _, dtype = read_npy_header(stream)
    lock = threading.Lock()

    @cache
    def whole() -> NDArray[Any]:
        check_fits_in_memory(file, math.prod(shape) * dtype.itemsize)
        with parsing(file), zipfile.ZipFile(io.BufferedReader(file.open(), 1 << 22)).open(member) as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)

    def read(selection: tuple[slice, ...]) -> NDArray[Any]:
        with lock:
            return whole()[selection]

    return None if dtype.hasobject else Variable(name, shape, dtype, read)


def open_pt(file: File) -> Container:
    check_fits_in_memory(file, file.size)
    try:
        contents = torch.load(file.path if file.is_local else io.BytesIO(file.whole().data), "cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{file.uri} holds Python objects other than tensors, and loading those could run code. "
            "Save it again as a dict of tensors."
        ) from None
    name = "" if isinstance(contents, Mapping) else PurePosixPath(file.name).stem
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

"""MATLAB 5 and netCDF 3. Neither is read in parts, so a remote one is fetched once."""

import io
import threading
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import netCDF4
import numpy as np
import scipy.io
from numpy.typing import NDArray

from opforge.data.files import File
from opforge.data.formats.raw import check_fits_in_memory, parsing, unpacked
from opforge.data.variables import Container, Variable

_netcdf_lock = threading.RLock()  # the C library is not thread-safe


def open_mat(file: File) -> Container:
    check_fits_in_memory(file, file.size)
    contents = scipy.io.loadmat(file.path if file.is_local else io.BytesIO(file.whole().data), appendmat=False)
    return Container("MATLAB", {variable.name: variable for variable in _mat_arrays(contents)})


def _mat_arrays(contents: Mapping[str, Any], prefix: str = "") -> Iterator[Variable]:
    for name, value in contents.items():
        if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:  # a struct
            yield from _mat_arrays({key: value[key].item() for key in value.dtype.names}, f"{prefix}{name}/")
        elif isinstance(value, np.ndarray) and not name.startswith("__"):
            yield Variable.of(prefix + name, value)


def open_netcdf(file: File) -> Container:
    if not file.is_local:
        check_fits_in_memory(file, file.size)
    with _netcdf_lock:
        # From memory, the library also refuses to read past the end, where from a path it would give zeros.
        source = netCDF4.Dataset("in-memory", memory=file.whole().data)
        source.set_auto_maskandscale(False)
        reader = _NetcdfReader(file)
        # Left to the garbage collector, the buffer would be released before the file that reads it.
        weakref.finalize(reader, _close, source)
        variables = {name: reader.variable(variable) for name, variable in source.variables.items()}
        return Container("netCDF", variables, dict(source.__dict__))


def _close(source: netCDF4.Dataset) -> None:
    with _netcdf_lock:
        source.close()


class _NetcdfReader:
    def __init__(self, file: File) -> None:
        self.file = file

    def variable(self, stored: netCDF4.Variable) -> Variable:
        def read(selection: tuple[slice, ...]) -> NDArray[Any]:
            with _netcdf_lock, parsing(self.file):
                return np.asarray(stored[selection or ...])

        return unpacked(
            Variable(stored.name, stored.shape, stored.dtype, read, stored.dimensions, stored.__dict__), netcdf=True
        )

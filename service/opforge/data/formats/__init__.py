"""File formats, each opened as a Container and recognised by its first bytes."""

from importlib import import_module

from opforge.data.files import File
from opforge.data.formats.raw import parsing
from opforge.data.variables import Container
from opforge.errors import InputError

_FORMATS = {
    b"\x93NUMPY": "arrays.open_npy",
    b"PK\x03\x04": "arrays.open_zip",
    b"\x80\x02\x8a\x0a": "arrays.open_pt",
    b"\x89HDF": "hdf5.open_hdf5",
    b"MATLAB 7.3": "hdf5.open_hdf5",
    b"MATLAB 5": "classic.open_mat",
    b"CDF": "classic.open_netcdf",
}
_HDF5_USER_BLOCKS = (512, 1024, 2048, 4096)


def open_container(file: File) -> Container:
    head = file.open().read(8192) or b""
    target = next((target for magic, target in _FORMATS.items() if head.startswith(magic)), None)
    if any(head.startswith(b"\x89HDF", offset) for offset in _HDF5_USER_BLOCKS):
        target = target or _FORMATS[b"\x89HDF"]
    if target is None:
        raise InputError(f"{file.uri} is {'not an HDF5, netCDF, MATLAB, NumPy or PyTorch file' if head else 'empty'}.")
    module, _, opener = target.partition(".")
    with parsing(file):
        return getattr(import_module(f"{__name__}.{module}"), opener)(file)

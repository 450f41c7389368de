"""File formats, each opened as a Container and recognised by its first bytes."""

import pickle
import zipfile

from opforge.data.files import File
from opforge.data.formats import arrays
from opforge.data.variables import Container
from opforge.errors import InputError

_FORMATS = {
    b"\x93NUMPY": arrays.open_npy,
    b"PK\x03\x04": arrays.open_zip,
}


def open_container(file: File) -> Container:
    with file.open() as stream:
        head = stream.read(16)
    for magic, opener in _FORMATS.items():
        if head.startswith(magic):
            try:
                return opener(file)
            except InputError:
                raise
            except (
                OSError,
                ValueError,
                EOFError,
                RuntimeError,
                zipfile.BadZipFile,
                pickle.PickleError,
            ) as error:
                raise InputError(f"{file.uri} is damaged or cut short: {error}") from None
    raise InputError(f"{file.uri} is {'not a .npy, .npz or .pt file' if head else 'empty'}.")

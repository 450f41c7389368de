"""HDF5, and the formats built on it: netCDF 4 and MATLAB 7.3."""

import contextlib
import dataclasses
import gc
import itertools
import threading
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from opforge.data.files import File, Range, merge_ranges
from opforge.data.formats.raw import contiguous, parsing, reversed_axes, unpacked
from opforge.data.variables import Container, Variable

_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
_library_lock = threading.RLock()


def open_hdf5(file: File) -> Container:
    source = _Source(file)
    return Container(source.format, _Variables(source), _Attributes(source), source.children)


class _Source:
    def __init__(self, file: File) -> None:
        self.file, self.stream = file, file.open()
        matlab = self.stream.read(6) == b"MATLAB"
        with self.using():
            self.root = h5py.File(self.stream, "r", rdcc_nbytes=0)
            self.format = "MATLAB" if matlab else "netCDF" if "_NCProperties" in self.root.attrs else "HDF5"

    @contextlib.contextmanager
    def using(self) -> Iterator[None]:
        """h5py holds its lock while we fetch. If fsspec's thread collected an h5py object then, both would wait."""
        with _library_lock, parsing(self.file):
            collecting = gc.isenabled()
            gc.disable()
            try:
                yield
            finally:
                if collecting:
                    gc.enable()

    def children(self, group: str) -> list[str]:
        with self.using():
            node = self.root.get(group or "/")
            return list(node) if isinstance(node, h5py.Group) else []

    def variable(self, name: str) -> Variable | None:
        with self.using():
            node = self.root.get(name)
            if not isinstance(node, h5py.Dataset) or node.shape is None:
                return None
            attrs = _plain(node.attrs)
            if (
                _BARE_DIMENSION in str(attrs.get("NAME"))
                or attrs.get("MATLAB_class") == "char"
                or "MATLAB_empty" in attrs
            ):
                return None
            if (
                (offset := node.id.get_offset()) is not None
                and node.dtype.kind in "iufc"
                and node.id.get_storage_size()
            ):
                variable = contiguous(self.file, name, offset, node.shape, node.dtype)
            else:
                dtype = np.dtype(complex) if node.dtype.names == ("real", "imag") else node.dtype
                variable = Variable(name, node.shape, dtype, lambda selection: self._read(node, selection))
            variable = dataclasses.replace(variable, dims=_dimension_names(node), attrs=attrs)
        return reversed_axes(variable) if self.format == "MATLAB" else unpacked(variable, self.format == "netCDF")

    def _read(self, node: h5py.Dataset, selection: tuple[slice, ...]) -> NDArray[Any]:
        with self.using():
            ranges = _chunk_ranges(node, selection)
        # The chunks arrive outside the lock, so that other threads fetch theirs meanwhile.
        with self.stream.holding(ranges), self.using():
            values = np.asarray(node[selection])
        return values["real"] + 1j * values["imag"] if values.dtype.names == ("real", "imag") else values


def _chunk_ranges(node: h5py.Dataset, selection: tuple[slice, ...]) -> list[Range]:
    if node.chunks is None:
        return []
    corners = [
        sorted({index - index % size for index in range(length)[pick]})
        for length, size, pick in zip(node.shape, node.chunks, selection, strict=True)
    ]
    chunks = map(node.id.get_chunk_info_by_coord, itertools.product(*corners))
    return merge_ranges(sorted((chunk.byte_offset, chunk.byte_offset + chunk.size) for chunk in chunks if chunk.size))


def _dimension_names(node: h5py.Dataset) -> tuple[str, ...] | None:
    if node.is_scale and node.ndim == 1:
        return (node.name.rpartition("/")[2],)
    names = tuple(dim.label or (dim[0].name.rpartition("/")[2] if len(dim) else "") for dim in node.dims)
    return names if names and all(names) else None


def _plain(attrs: h5py.AttributeManager) -> dict[str, Any]:
    values = {key: attrs[key] for key in attrs if key not in ("DIMENSION_LIST", "REFERENCE_LIST")}
    return {key: value.decode(errors="replace") if isinstance(value, bytes) else value for key, value in values.items()}


class _Variables(Mapping[str, Variable]):
    """Looked up by path without walking the file, which can have thousands of groups."""

    def __init__(self, source: _Source) -> None:
        self._source = source
        self._found: dict[str, Variable | None] = {}

    def __getitem__(self, name: str) -> Variable:
        if name not in self._found:
            self._found[name] = self._source.variable(name)
        if (variable := self._found[name]) is None:
            raise KeyError(name)
        return variable

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    @cached_property
    def _names(self) -> list[str]:
        paths: list[str] = []
        with self._source.using():
            self._source.root.visit(paths.append)
        return [path for path in paths if not path.startswith("#") and path in self]


class _Attributes(Mapping[str, Any]):
    """Those of a group are looked up as `group/attribute`, and those of the root are listed."""

    def __init__(self, source: _Source) -> None:
        self._source = source

    def __getitem__(self, path: str) -> Any:
        group, _, name = path.rpartition("/")
        return self._of(group)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._of(""))

    def __len__(self) -> int:
        return len(self._of(""))

    def _of(self, group: str) -> dict[str, Any]:
        with self._source.using():
            node = self._source.root.get(group or "/")
            return {} if node is None else _plain(node.attrs)

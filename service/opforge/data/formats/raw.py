"""What the formats share: arrays that lie in a file as plain bytes, and the CF rules for packed values."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from opforge.data.files import File, merge_ranges
from opforge.data.variables import Variable
from opforge.errors import InputError, OpforgeError

# Reading a gap this short is cheaper than another request.
_GAP_BYTES = 1024
_SHORTEST_RUN = 256
_NETCDF_UNWRITTEN = np.float32(9.969209968386869e36)


@contextlib.contextmanager
def parsing(file: File) -> Iterator[None]:
    try:
        yield
    except (OpforgeError, MemoryError):
        raise
    except Exception as error:  # each library has its own ways to fail on a bad file
        raise InputError(f"{file.uri} is damaged or cut short: {error}") from None


def check_fits_in_memory(file: File, size: int) -> None:
    if size > psutil.virtual_memory().total:
        raise InputError(
            f"{file.uri} can only be read whole, and {size:,} bytes do not fit in memory. Save it as HDF5 or .npy."
        )


def contiguous(file: File, name: str, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Variable:
    """A C-ordered array at `offset`, of which only the selected rows are read."""
    strides = [dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]

    def read(selection: tuple[slice, ...]) -> NDArray[Any]:
        picks = [range(length)[pick] for length, pick in zip(shape, selection, strict=True)]
        # Rows end at the last axis that is cut, unless they would be so short that whole ones are cheaper.
        cuts = [axis for axis, pick in enumerate(picks) if len(pick) < shape[axis]]
        outer = max([axis + 1 for axis in cuts if axis == 0 or strides[axis] >= _SHORTEST_RUN], default=0)
        row = dtype.itemsize * math.prod(shape[outer:])
        starts = np.full(1, offset)
        for pick, stride in zip(picks[:outer], strides, strict=False):
            starts = np.add.outer(starts, np.asarray(pick) * stride).ravel()
        ranges = merge_ranges(((start, start + row) for start in starts.tolist()), _GAP_BYTES)
        content = file.read(ranges)
        if len(content) > row * len(starts):
            firsts, stops = np.array(ranges).T
            owner = np.searchsorted(firsts, starts, "right") - 1
            positions = starts + (np.cumsum(stops - firsts) - stops)[owner]
            content = np.lib.stride_tricks.sliding_window_view(content, row)[positions]
        rows = content.view(dtype).reshape([*map(len, picks[:outer]), *shape[outer:]])
        return rows[(slice(None),) * outer + selection[outer:]]

    if offset + dtype.itemsize * math.prod(shape) > file.size:
        raise InputError(f"{file.uri} is damaged or cut short: it ends within '{name}'.")
    return Variable(name, shape, dtype, read)


def reversed_axes(variable: Variable) -> Variable:
    """For arrays in Fortran order, which MATLAB's are."""
    return dataclasses.replace(variable, shape=variable.shape[::-1], read=lambda picks: variable.read(picks[::-1]).T)


def unpacked(variable: Variable, netcdf: bool) -> Variable:
    """With fill values as NaN, and scale_factor and add_offset applied."""
    attrs = variable.attrs
    if variable.dtype.kind not in "iuf":
        return variable
    fills = [fill for key in ("_FillValue", "missing_value") for fill in _numbers(attrs, key)]
    if netcdf and variable.dtype.kind == "f" and variable.dtype.itemsize >= 4:
        fills.append(_NETCDF_UNWRITTEN)
    scale, offset = _numbers(attrs, "scale_factor"), _numbers(attrs, "add_offset")
    unsigned = variable.dtype.kind == "i" and str(attrs.get("_Unsigned")).lower() == "true"
    if not (fills or len(scale) or len(offset) or unsigned):
        return variable

    def read(selection: tuple[slice, ...]) -> NDArray[Any]:
        values = stored = np.asarray(variable.read(selection))
        if unsigned:
            values = values.view(values.dtype.str.replace("i", "u"))
        if len(scale) or len(offset):
            values = values * np.float64(scale[0] if len(scale) else 1) + np.float64(offset[0] if len(offset) else 0)
        missing = np.isin(stored, np.array(fills).astype(stored.dtype) if stored.dtype.kind == "f" else fills)
        return np.where(missing, np.nan, values) if missing.any() else values

    return dataclasses.replace(variable, read=read)


def _numbers(attrs: Mapping[str, Any], key: str) -> NDArray[Any]:
    values = np.ravel(attrs.get(key, []))
    return values if values.dtype.kind in "iuf" else np.empty(0)

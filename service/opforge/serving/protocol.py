"""Request and response bodies: the Open Inference Protocol, with its binary extension, and bare .npy."""

import io
import math
import zlib
from codecs import BOM_UTF8
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError
from pydantic_core import to_json

from opforge.config import explain, match_name
from opforge.data.formats.arrays import read_npy_header
from opforge.errors import InputError
from opforge.serving.limits import MAX_BODY_BYTES, MAX_JSON_BYTES, TooLargeError, check_limit
from opforge.serving.schemas import InferRequest, InputTensor, RequestedOutput

NPY = "application/x-npy"
HEADER_LENGTH = "Inference-Header-Content-Length"
DATATYPES = {"BOOL": "?"} | {
    f"{name}{8 * size}": f"<{kind}{size}"
    for name, kind, sizes in (("FP", "f", (2, 4, 8)), ("INT", "i", (1, 2, 4, 8)), ("UINT", "u", (1, 2, 4, 8)))
    for size in sizes
}


@dataclass
class Call:
    """A decoded request."""

    tensors: dict[str, NDArray[Any]]
    parameters: dict[str, Any]
    id: str | None = None
    outputs: list[RequestedOutput] = field(default_factory=list)

    def wants_binary(self, output: RequestedOutput) -> bool:
        return bool((output.parameters or {}).get("binary_data", self.parameters.get("binary_data_output")))


def decompress(body: bytes, encoding: str) -> bytes:
    match_name(encoding, ("gzip", "deflate"), "Content-Encoding")
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # either kind of header
    try:
        body = stream.decompress(body, MAX_BODY_BYTES + 1)
    except zlib.error as error:
        raise InputError(f"The body is not valid {encoding}: {error}") from None
    if len(body) > MAX_BODY_BYTES:
        raise TooLargeError(f"Once decompressed, the body is above the limit of {MAX_BODY_BYTES:,} bytes.")
    return body


def decode_npy(body: bytes) -> NDArray[Any]:
    stream = io.BytesIO(body)
    try:
        shape, fortran, dtype = read_npy_header(stream)
        # Unlike np.load, this allocates nothing on the word of the header.
        return np.frombuffer(body, dtype, offset=stream.tell()).reshape(shape, order="F" if fortran else "C")
    except Exception as error:  # NumPy's header parser raises many kinds
        raise InputError(
            f"The body is not a complete .npy file of numbers: {error}. With curl, use --data-binary."
        ) from None


def encode_npy(values: NDArray[Any]) -> bytes:
    stream = io.BytesIO()
    np.save(stream, values)
    return stream.getvalue()


def decode_request(body: bytes, header_length: str | None) -> Call:
    if header_length is not None and not (header_length.isdecimal() and len(header_length) < 12):
        raise InputError(f"{HEADER_LENGTH} must be a byte count.")
    end = len(body) if header_length is None else int(header_length)
    check_limit("Without binary tensors, the JSON's size in bytes", min(end, len(body)), MAX_JSON_BYTES)
    try:
        request = InferRequest.model_validate_json(body[:end].removeprefix(BOM_UTF8))
    except ValidationError as error:
        raise InputError(
            f"Expected an Open Inference Protocol request, or a body of type {NPY}. {explain(error)}"
        ) from None
    binary = io.BytesIO(body)
    binary.seek(end)
    tensors = {tensor.name: _decode_tensor(tensor, binary) for tensor in request.inputs}
    if len(tensors) < len(request.inputs):
        raise InputError("Two inputs have the same name.")
    if binary.tell() != len(body):
        raise InputError("The body's length does not match its header and the inputs' binary_data_size.")
    return Call(tensors, request.parameters or {}, request.id, request.outputs or [])


def _decode_tensor(tensor: InputTensor, binary: io.BytesIO) -> NDArray[Any]:
    dtype = np.dtype(DATATYPES[match_name(tensor.datatype, DATATYPES, "numeric datatype")])
    count, size = math.prod(tensor.shape), (tensor.parameters or {}).get("binary_data_size")
    if not 0 < count < 1 << 40:
        raise InputError(f"'{tensor.name}' cannot have the shape {tensor.shape}.")
    if size is not None:
        expected = count * dtype.itemsize
        if size != expected or len(raw := binary.read(expected)) != expected:
            raise InputError(
                f"'{tensor.name}' needs {expected} bytes of binary data for {tensor.datatype} {tensor.shape}."
            )
        return np.frombuffer(raw, dtype).reshape(tensor.shape)
    try:
        # As objects, since one long string among numbers would make each of them as wide.
        cells = np.array(tensor.data, object)
        if not set(map(type, cells.ravel())) <= {float, int, bool}:
            raise ValueError
        values = cells.astype(np.float64)
    except (ValueError, OverflowError):
        raise InputError(f"'{tensor.name}' needs data that is all numbers, in a flat or rectangular list.") from None
    if dtype.kind != "f" and np.array_equal(values, values.clip(-(2**62), 2**62).round()):
        values = values.astype(np.int64)
    if values.shape not in ((count,), tuple(tensor.shape)):
        raise InputError(f"'{tensor.name}' has the shape {tensor.shape}, but its data has {list(values.shape)}.")
    return values.reshape(tensor.shape)


def encode_response(call: Call, head: dict[str, Any], tensors: dict[str, NDArray[Any]]) -> tuple[bytes, int | None]:
    """The body, and the length of its JSON part if binary tensors follow that."""
    outputs, blobs = [], []
    for wanted in call.outputs:
        values = tensors[match_name(wanted.name, tensors, "output")]
        datatype = "BOOL" if values.dtype == bool else "FP32"
        output: dict[str, Any] = {"name": wanted.name, "shape": values.shape, "datatype": datatype}
        if call.wants_binary(wanted):
            blobs.append(values.tobytes())
            output["parameters"] = {"binary_data_size": values.nbytes}
        else:
            output["data"] = values.ravel().tolist()
        outputs.append(output)
    identity = {} if call.id is None else {"id": call.id}
    header = to_json(head | identity | {"outputs": outputs})
    return b"".join([header, *blobs]), len(header) if blobs else None

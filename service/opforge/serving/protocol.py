"""Request and response bodies: the Open Inference Protocol, with its binary extension, and bare .npy."""

import io
import json
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from opforge.config import explain, match_name
from opforge.data.formats.arrays import read_npy_header
from opforge.errors import InputError

NPY = "application/x-npy"
HEADER_LENGTH = "Inference-Header-Content-Length"
DATATYPES = {"BOOL": "?"} | {
    f"{name}{8 * size}": f"<{kind}{size}"
    for name, kind, sizes in (("FP", "f", (2, 4, 8)), ("INT", "i", (1, 2, 4, 8)), ("UINT", "u", (1, 2, 4, 8)))
    for size in sizes
}


class InputTensor(BaseModel):
    name: str
    shape: list[NonNegativeInt] = Field(max_length=8)
    datatype: str
    data: list[Any] | None = None
    parameters: dict[str, Any] = {}


class RequestedOutput(BaseModel):
    name: str
    parameters: dict[str, Any] = {}


class InferRequest(BaseModel):
    id: str | None = None
    inputs: list[InputTensor] = Field(max_length=256)
    outputs: list[RequestedOutput] | None = Field(None, max_length=256)
    parameters: dict[str, Any] = {}


@dataclass
class Call:
    """A decoded request."""

    tensors: dict[str, NDArray[Any]]
    parameters: dict[str, Any]
    id: str | None = None
    outputs: list[RequestedOutput] = field(default_factory=list)


def decode_npy(body: bytes) -> NDArray[Any]:
    stream = io.BytesIO(body)
    try:
        shape, fortran, dtype = read_npy_header(stream)
        # Unlike np.load, this allocates nothing on the word of the header.
        return np.frombuffer(body, dtype, offset=stream.tell()).reshape(shape, order="F" if fortran else "C")
    except Exception as error:  # NumPy's header parser raises many kinds
        raise InputError(f"The body is not a complete .npy file of numbers: {error}") from None


def encode_npy(values: NDArray[Any]) -> bytes:
    stream = io.BytesIO()
    np.save(stream, values)
    return stream.getvalue()


def decode_request(body: bytes, header_length: str | None) -> Call:
    if header_length is not None and not (header_length.isdecimal() and len(header_length) < 12):
        raise InputError(f"{HEADER_LENGTH} must be a byte count.")
    end = len(body) if header_length is None else int(header_length)
    try:
        request = InferRequest.model_validate_json(body[:end])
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
    return Call(tensors, request.parameters, request.id, request.outputs or [])


def _decode_tensor(tensor: InputTensor, binary: io.BytesIO) -> NDArray[Any]:
    dtype = np.dtype(DATATYPES[match_name(tensor.datatype, DATATYPES, "numeric datatype")])
    count, size = math.prod(tensor.shape), tensor.parameters.get("binary_data_size")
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
        values = np.asarray(tensor.data)
    except ValueError:
        raise InputError(f"The data of '{tensor.name}' is not a flat or rectangular list.") from None
    if values.dtype.kind not in "biuf":
        raise InputError(f"'{tensor.name}' needs data that is all numbers.")
    if values.shape not in ((count,), tuple(tensor.shape)):
        raise InputError(f"'{tensor.name}' has the shape {tensor.shape}, but its data has {list(values.shape)}.")
    return values.reshape(tensor.shape)


def encode_response(
    call: Call, head: dict[str, Any], tensors: dict[str, NDArray[np.float32]]
) -> tuple[bytes, int | None]:
    """The body, and the length of its JSON part if binary tensors follow that."""
    outputs, blobs = [], []
    for wanted in call.outputs or [RequestedOutput(name=name) for name in tensors]:
        values = tensors[match_name(wanted.name, tensors, "output")]
        output: dict[str, Any] = {"name": wanted.name, "shape": values.shape, "datatype": "FP32"}
        if wanted.parameters.get("binary_data", call.parameters.get("binary_data_output")):
            blobs.append(values.tobytes())
            output["parameters"] = {"binary_data_size": values.nbytes}
        else:
            output["data"] = values.ravel().tolist()
        outputs.append(output)
    identity = {} if call.id is None else {"id": call.id}
    header = json.dumps(head | identity | {"outputs": outputs}).encode()
    return b"".join([header, *blobs]), len(header) if blobs else None

"""From a request's body to a checked query, and from an answer to a response."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from fastapi import Request, Response

from opforge.config import fold, match_name
from opforge.errors import InputError
from opforge.models.inputs import Query, check_inputs, read_number
from opforge.models.operator import Operator
from opforge.models.trust import Answer
from opforge.serving import protocol
from opforge.serving.limits import MAX_INPUT_VALUES, MAX_JSON_VALUES, check_limit, checked_cells
from opforge.serving.schemas import ModelMetadata, RequestedOutput, TensorMetadata
from opforge.serving.shelf import Served

_PER_SAMPLE = ("out_of_distribution", "novelty")
"""Outputs that are sent only when asked for."""
_OF_THE_PROTOCOL = ("binary_data", "content_type", "headers", "priority", "sequence_", "timeout", "triton_")
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Question:
    query: Query
    steps: int | None
    cells: int
    call: protocol.Call | None
    """None for a bare .npy body."""


def read_question(operator: Operator, request: Request, body: bytes) -> Question:
    task, headers = operator.task, request.headers
    if (encoding := fold(headers.get("content-encoding", "identity"))) != "identity":
        body = protocol.decompress(body, encoding)
    scalars = _scalars(operator, request.query_params, others=())
    scalars = {name: read_number(name, text) for name, text in scalars.items()}
    call, inputs, points = None, None, None
    # By its content too, since curl calls every body a form unless it is told otherwise.
    if headers.get("content-type", "").lower().startswith(protocol.NPY) or body.startswith(np.lib.format.MAGIC_PREFIX):
        inputs = protocol.decode_npy(body)
    else:
        call = protocol.decode_request(body, headers.get(protocol.HEADER_LENGTH))
        scalars |= _scalars(operator, call.parameters, others=_OF_THE_PROTOCOL)
        scalars |= (in_tensors := _scalars(operator, call.tensors, others=("",)))
        taken = {*map(fold, in_tensors)} - {*map(fold, task.given)}
        fields = {name: values for name, values in call.tensors.items() if fold(name) not in taken}
        points = None if "points" in task.given else fields.pop("points", None)
    if (steps := scalars.pop("steps", None)) is not None:
        steps = steps.item() if isinstance(steps, np.ndarray) and steps.size == 1 else steps
        operator.check_steps(steps)
    arrays = fields.values() if inputs is None else [inputs]
    check_limit("The number of input values", sum(each.size for each in arrays), MAX_INPUT_VALUES)
    query = check_inputs(task, fields if inputs is None else inputs, scalars, points)
    cells = checked_cells(query, steps)
    if call:
        _settle_outputs(operator, call, cells)
    return Question(query, steps, cells, call)


def _scalars(operator: Operator, given: Mapping[str, Any], others: tuple[str, ...]) -> dict[str, Any]:
    """The parameters and `steps`, by their proper names. Any other key must start with one of `others`."""
    names = (*operator.task.params, "steps")
    known = {*map(fold, names)}
    own = (key for key in given if fold(key) in known or not key.startswith(others))
    return {match_name(key, names, "parameter"): given[key] for key in own}


def _settle_outputs(operator: Operator, call: protocol.Call, cells: int) -> None:
    channels = dict.fromkeys(_PER_SAMPLE if operator.spec.trust else (), 0) | operator.task.predicted
    call.outputs = call.outputs or [RequestedOutput(name=name) for name in operator.task.predicted]
    wanted = {match_name(output.name, channels, "output"): output for output in call.outputs}
    if len(wanted) < len(call.outputs):
        raise InputError("An output is asked for twice.")
    as_text = sum(channels[name] for name, output in wanted.items() if not call.wants_binary(output))
    check_limit("Without binary outputs, the number of values in the answer", as_text * cells, MAX_JSON_VALUES)


def respond(served: Served, question: Question, answer: Answer) -> Response:
    verdict = _verdict(served, answer)
    if question.call is None:
        headers = {f"Opforge-{key.replace('_', '-').title()}": str(value).lower() for key, value in verdict.items()}
        return Response(protocol.encode_npy(answer.values), headers=headers, media_type=protocol.NPY)
    tensors: dict[str, Any] = served.operator.task.unstack(answer.values)
    if answer.novelty is not None:
        novelty = answer.novelty.clip(max=_LARGEST_FLOAT32).astype(np.float32)
        tensors = dict(zip(_PER_SAMPLE, (answer.out_of_distribution, novelty), strict=True)) | tensors
    head = {"model_name": served.name, "model_version": served.version, "parameters": verdict}
    content, header_length = protocol.encode_response(question.call, head, tensors)
    if header_length is None:
        return Response(content, media_type="application/json")
    return Response(
        content, headers={protocol.HEADER_LENGTH: str(header_length)}, media_type="application/octet-stream"
    )


def _verdict(served: Served, answer: Answer) -> dict[str, Any]:
    trust = served.operator.spec.trust
    verdict: dict[str, Any] = {"version": served.version, "calibrated": trust is not None}
    if trust is None or answer.novelty is None:
        return verdict
    if answer.error_bound is not None:
        verdict |= {"error_bound": answer.error_bound, "coverage": trust.coverage}
    if trust.rollout_bounds:
        verdict["rollout_horizon"] = trust.horizon
    novelty = float(answer.novelty.max())
    return verdict | {"out_of_distribution": novelty > 1, "novelty": novelty}


def describe_model(served: Served, versions: list[str]) -> ModelMetadata:
    task, trust = served.operator.task, served.operator.spec.trust
    space = [-1] * (1 if task.from_points else len(task.grid.axes))
    facts = {
        "version": served.version,
        "calibrated": trust is not None,
        "grid": "x".join(map(str, task.grid.shape)),
        "history": task.history,
        "time_step": task.time_step,
    } | {f"units/{name}": unit for name, unit in task.units.items()}
    facts |= {key: value for key, value in (trust.summary() if trust else {}).items() if key != "ranges"}
    return ModelMetadata(
        name=served.name,
        versions=versions,
        inputs=[
            TensorMetadata(name=name, datatype="FP32", shape=list(shape)) for name, shape in task.input_shapes().items()
        ],
        outputs=[
            TensorMetadata(name=name, datatype="FP32", shape=[-1, *space, channels])
            for name, channels in task.predicted.items()
        ],
        parameters={key: value for key, value in facts.items() if value is not None},
    )

"""The HTTP routes."""

import math
import os
import secrets
from typing import Any

import numpy as np
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse

from opforge.data.dataset import Values
from opforge.errors import InputError, NotFoundError, OpforgeError
from opforge.models.inputs import Inputs, check_inputs, read_number
from opforge.models.operator import Operator
from opforge.serving import protocol
from opforge.serving.models import served_model

TOKEN_VARIABLE = "OPFORGE_SERVE_TOKEN"
MAX_BODY_BYTES = 256 << 20
MAX_ANSWER_CELLS = 1 << 24


class TooLargeError(InputError):
    pass


class UnauthorisedError(InputError):
    pass


def create_app() -> FastAPI:
    app = FastAPI(title="opforge", openapi_url=None)

    @app.exception_handler(OpforgeError)
    def refuse(_: Request, error: OpforgeError) -> Response:
        statuses: dict[type, int] = {UnauthorisedError: 401, NotFoundError: 404, TooLargeError: 413, InputError: 400}
        return JSONResponse({"error": str(error)}, statuses.get(type(error), 422))

    def authorise(request: Request) -> None:
        # Read on the replica, so that the token is in no Serve config or log.
        token, given = os.environ.get(TOKEN_VARIABLE), request.headers.get("authorization", "")
        scheme, _, credential = given.partition(" ")
        if token and not (scheme.lower() == "bearer" and secrets.compare_digest(credential.encode(), token.encode())):
            raise UnauthorisedError("Send the header `Authorization: Bearer TOKEN` with the server's token.")

    @app.get("/v2/health/live")
    @app.get("/v2/health/ready")
    def health() -> Response:
        return Response()

    @app.post("/v2/models/{name}/infer")
    @app.post("/v2/models/{name}/versions/{version}/infer")
    async def infer(request: Request) -> Response:
        authorise(request)
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise TooLargeError(f"The body is above the limit of {MAX_BODY_BYTES:,} bytes.")
        return await run_in_threadpool(_answer, request, bytes(body))

    return app


def _answer(request: Request, body: bytes) -> Response:
    name = request.path_params["name"]
    version, operator = served_model(name, request.path_params.get("version"))
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() == protocol.NPY:
        values = _predict(
            operator,
            protocol.decode_npy(body),
            {key: read_number(key, text) for key, text in request.query_params.items()},
        )
        return Response(protocol.encode_npy(values), headers={"Opforge-Version": version}, media_type=protocol.NPY)

    call = protocol.decode_request(body, request.headers.get(protocol.HEADER_LENGTH))
    scalar_names = {*operator.task.params, "steps"}
    scalars = {key: value for key, value in (call.parameters | call.tensors).items() if key in scalar_names}
    values = _predict(operator, {key: value for key, value in call.tensors.items() if key not in scalars}, scalars)
    head = {"model_name": name, "model_version": version, "parameters": {"version": version}}
    content, header_length = protocol.encode_response(call, head, operator.task.unstack(values))
    if header_length is None:
        return Response(content, media_type="application/json")
    return Response(
        content, headers={protocol.HEADER_LENGTH: str(header_length)}, media_type="application/octet-stream"
    )


def _predict(operator: Operator, inputs: Inputs, scalars: dict[str, Any]) -> Values:
    steps = scalars.pop("steps", None)
    points = inputs.pop("points", None) if isinstance(inputs, dict) else None
    if steps is not None:
        steps = steps.item() if isinstance(steps, np.ndarray) and steps.size == 1 else steps
        operator.check_steps(steps)
    query = check_inputs(operator.task, inputs, scalars, points)
    cells = (
        query.batch * (steps or 1) * max(math.prod(query.grid), 0 if query.points is None else query.points.shape[1])
    )
    if cells > MAX_ANSWER_CELLS:
        raise TooLargeError(f"Batch × steps × grid points is {cells:,}; the limit is {MAX_ANSWER_CELLS:,}.")
    return operator.answer(query, steps)

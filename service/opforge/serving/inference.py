"""The way of one inference request through a replica."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from pydantic import ByteSize, TypeAdapter, ValidationError

from opforge.errors import DivergedError, InputError, NotFoundError, OpforgeError
from opforge.serving import limits
from opforge.serving.batching import Batcher
from opforge.serving.exchange import read_question, respond
from opforge.serving.limits import Capacity, TooLargeError, UnavailableError, check_limit
from opforge.serving.metrics import Metrics
from opforge.serving.shelf import Shelf

CACHE_VARIABLE = "OPFORGE_SERVE_CACHE"
# Below this, handing work to a thread takes longer than the work.
_INLINE_BYTES = 1 << 18
_STATUSES: dict[type, int] = {NotFoundError: 404, TooLargeError: 413, DivergedError: 422, UnavailableError: 503}
T = TypeVar("T")


def cache_bytes() -> int:
    try:
        return TypeAdapter(ByteSize).validate_python(os.environ.get(CACHE_VARIABLE) or "2GiB")
    except ValidationError:
        raise InputError(f"{CACHE_VARIABLE} must be a size, such as 4GB.") from None


def refusal(error: OpforgeError) -> Response:
    status = _STATUSES.get(type(error), 400)
    return JSONResponse({"error": str(error)[:2000]}, status, {"Retry-After": "1"} if status == 503 else None)


class Inference:
    def __init__(self) -> None:
        self.metrics, self.shelf = Metrics(), Shelf(cache_bytes())
        self._coders = ThreadPoolExecutor(2)  # few, since a body can grow to many times its size
        self.batcher = Batcher(self.metrics)
        self.requests, self.bodies = Capacity(limits.MOST_REQUESTS), Capacity(limits.MOST_BODY_BYTES)
        self.cells = Capacity(limits.MOST_ANSWER_CELLS)
        self.metrics.in_flight.set_function(lambda: self.requests.used)
        self.metrics.loaded.set_function(lambda: len(self.shelf.loaded()))

    async def __call__(self, request: Request) -> Response:
        started, labels = time.perf_counter(), ("", "")  # a name that is not registered makes no new series
        try:
            with self.requests.hold(1), contextlib.ExitStack() as held:
                body = await self._body(request, held)
                served = await self.shelf.get(request.path_params["name"], request.path_params.get("version"))
                labels, size = (
                    (served.name, served.version),
                    len(body) + ("content-encoding" in request.headers) * limits.MAX_BODY_BYTES,
                )
                question = await self._run(size, read_question, served.operator, request, body)
                held.enter_context(self.cells.hold(question.cells))
                answer = await self.batcher.answer(served.operator, question.query, question.steps)
                response = await self._run(answer.values.nbytes, respond, served, question, answer)
        except OpforgeError as error:
            response = refusal(error)
        else:
            self.metrics.seconds.labels(*labels).observe(time.perf_counter() - started)
            self.metrics.samples.labels(*labels).inc(question.query.batch)
            if (flags := answer.out_of_distribution) is not None:
                self.metrics.flagged.labels(*labels).inc(int(flags.sum()))
        self.metrics.requests.labels(*labels, response.status_code).inc()
        return response

    async def _body(self, request: Request, held: contextlib.ExitStack) -> bytes:
        check_limit("The body's size in bytes", int(request.headers.get("content-length", 0)), limits.MAX_BODY_BYTES)
        chunks, size = [], 0
        async for chunk in request.stream():
            check_limit("The body's size in bytes", size := size + len(chunk), limits.MAX_BODY_BYTES)
            held.enter_context(self.bodies.hold(len(chunk)))
            chunks.append(chunk)
        return b"".join(chunks)

    async def _run(self, size: int, function: Callable[..., T], *arguments: Any) -> T:
        if size < _INLINE_BYTES:
            return function(*arguments)
        return await asyncio.wrap_future(self._coders.submit(function, *arguments))

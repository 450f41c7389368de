"""The HTTP routes."""

import os
import secrets
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection

import opforge
from opforge.errors import OpforgeError
from opforge.serving.exchange import describe_model
from opforge.serving.inference import Inference, refusal
from opforge.serving.protocol import NPY
from opforge.serving.schemas import Error, InferRequest, InferResponse, ModelMetadata, ServerMetadata
from opforge.serving.shelf import Served

TOKEN_VARIABLE = "OPFORGE_SERVE_TOKEN"
_REFUSALS = {
    400: "A wrong shape, name or type, a NaN, or a malformed body",
    401: "A missing or wrong token",
    404: "An unknown model, version or alias",
    413: "Beyond a limit",
    422: "The prediction is not finite",
    503: "Overloaded, or the model cannot be loaded",
}
_BINARY = {kind: {"schema": {"type": "string", "format": "binary"}} for kind in (NPY, "application/octet-stream")}


class _Token(HTTPBearer):
    async def __call__(self, request: HTTPConnection) -> None:
        # Read on the replica, so that the token is in no Serve config or log.
        if token := os.environ.get(TOKEN_VARIABLE, "").strip():
            given = await super().__call__(request)
            if given is None or not secrets.compare_digest(given.credentials.encode("latin-1"), token.encode()):
                message = "Send the header `Authorization: Bearer TOKEN` with the server's token."
                raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def create_app() -> FastAPI:
    # The page's scripts come from this server, so that it also works without the internet.
    app = FastAPIOffline(
        title="opforge", version=opforge.__version__, redoc_url=None, swagger_ui_parameters={"validatorUrl": None}
    )
    app.router.redirect_slashes = False

    @app.exception_handler(OpforgeError)
    async def refuse(_: Request, error: OpforgeError) -> Response:
        return refusal(error)

    @app.exception_handler(HTTPException)
    async def refuse_early(_: Request, error: HTTPException) -> Response:
        hint = ". The routes are listed at /docs." * (error.status_code in (404, 405))
        return JSONResponse({"error": error.detail + hint}, error.status_code, error.headers)

    app.include_router(_guarded_routes(Inference()))

    @app.get("/v2/health/live")
    async def server_live() -> dict[str, bool]:
        return {"live": True}

    @app.get("/v2/health/ready")
    async def server_ready() -> dict[str, bool]:
        return {"ready": True}

    # Bodies bypass FastAPI's parsing, so their schema is added here.
    schemas = models_json_schema([(InferRequest, "validation")], ref_template="#/components/schemas/{model}")[1]
    app.openapi()["components"]["schemas"] |= schemas["$defs"]
    return app


def _guarded_routes(inference: Inference) -> APIRouter:
    router = APIRouter(
        dependencies=[Depends(_Token(auto_error=False, scheme_name="token"))],
        responses={status: {"model": Error, "description": text} for status, text in _REFUSALS.items()},
    )

    async def served(request: Request) -> Served:
        return await inference.shelf.get(request.path_params["name"], request.path_params.get("version"))

    async def infer(request: Request) -> Response:
        """Tensors are named after fields and parameters. With a .npy body, parameters go in the query."""
        return await inference(request)

    async def model_metadata(request: Request) -> ModelMetadata:
        model = await served(request)
        return describe_model(model, await inference.shelf.versions(model))

    async def model_ready(request: Request) -> dict[str, str | bool]:
        """Loads the model if need be."""
        return {"name": (await served(request)).name, "ready": True}

    for path, keys in {
        "/v2/models/{name}": ["name"],
        "/v2/models/{name}/versions/{version}": ["name", "version"],
    }.items():
        in_path = [{"name": key, "in": "path", "required": True, "schema": {"type": "string"}} for key in keys]
        router.add_api_route(
            f"{path}/infer",
            infer,
            methods=["POST"],
            responses={200: {"model": InferResponse, "content": _BINARY}},
            openapi_extra=_described_inference(in_path),
        )
        router.add_api_route(path, model_metadata, openapi_extra={"parameters": in_path})
        router.add_api_route(f"{path}/ready", model_ready, openapi_extra={"parameters": in_path})

    @router.get("/v2")
    @router.get("/v2/", include_in_schema=False)
    async def server_metadata() -> ServerMetadata:
        return ServerMetadata(version=opforge.__version__)

    @router.get("/metrics", response_class=Response)
    def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(inference.metrics), media_type=CONTENT_TYPE_LATEST)

    return router


def _described_inference(in_path: list[dict[str, Any]]) -> dict[str, Any]:
    steps = {
        "name": "steps",
        "in": "query",
        "description": "Asks for a rollout.",
        "schema": {"type": "integer", "minimum": 1},
    }
    content = {"application/json": {"schema": {"$ref": "#/components/schemas/InferRequest"}}} | _BINARY
    return {"parameters": [*in_path, steps], "requestBody": {"required": True, "content": content}}

"""Commands that run until they are stopped."""

import contextlib
import threading
from typing import Annotated

import typer

from opforge.cli.output import JsonFlag, emit
from opforge.errors import OpforgeError
from opforge.ports import LOOPBACK

Port = Annotated[int, typer.Option(min=1, max=65535, metavar="N")]


def serve(
    port: Port = 8000,
    host: Annotated[str, typer.Option(help="Beyond loopback, it needs OPFORGE_SERVE_TOKEN.")] = LOOPBACK,
    replicas: Annotated[int | None, typer.Option(min=1, max=256, help="By default they follow the load.")] = None,
    cpus: Annotated[int | None, typer.Option(min=1, max=1024, help="Of each replica.")] = None,
    gpus: Annotated[float | None, typer.Option(min=0, max=1, help="Of each replica; by default 1 if any.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Serve the registered models over HTTP."""
    from opforge.serving.server import running_endpoint

    with running_endpoint(port, host, replicas, cpus, gpus) as url, contextlib.suppress(KeyboardInterrupt):
        emit(as_json, {"url": url}, [f"Serving at {url}/v2/models/NAME/infer; see {url}/docs. Ctrl-C stops it."])
        threading.Event().wait()


def ui(port: Port = 5000, as_json: JsonFlag = False) -> None:
    """Start the MLflow UI on the store in use."""
    from opforge.registry.store import is_server, tracking_uri
    from opforge.registry.ui import running_ui

    if is_server():
        emit(as_json, {"url": tracking_uri()}, [f"The MLflow UI is at {tracking_uri()}."])
        return
    with running_ui(port) as (url, server), contextlib.suppress(KeyboardInterrupt):
        emit(as_json, {"url": url}, [f"The MLflow UI is at {url}. Ctrl-C stops it."])
        raise OpforgeError(f"The MLflow UI stopped with exit code {server.wait()}.")

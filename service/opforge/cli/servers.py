"""Commands that run until they are stopped."""

import contextlib
import threading
from typing import Annotated

import typer

from opforge.cli.output import JsonFlag, emit
from opforge.errors import OpforgeError

Port = Annotated[int, typer.Option(min=1, max=65535, metavar="N")]


def serve(port: Port = 8000, as_json: JsonFlag = False) -> None:
    """Serve the registered models over HTTP."""
    from opforge.serving.server import running_endpoint

    with running_endpoint(port) as url, contextlib.suppress(KeyboardInterrupt):
        emit(as_json, {"url": url}, [f"Serving at {url}/v2/models/NAME/infer. Ctrl-C stops it."])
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

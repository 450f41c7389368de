"""Servers that only tests need."""

import contextlib
import shutil
import threading

import pytest
import uvicorn

from opforge.ports import free_port
from processes import wait_for


def program(name):
    return shutil.which(name) or pytest.skip(f"`{name}` is not on the PATH")


@contextlib.contextmanager
def replica():
    """The URL of the endpoint's application in this process, without Ray."""
    from opforge.serving.app import create_app

    port = free_port()
    server = uvicorn.Server(uvicorn.Config(create_app(), "127.0.0.1", port, log_config=None))
    (thread := threading.Thread(target=server.run)).start()
    try:
        wait_for(lambda: server.started)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.should_exit = True
        thread.join()

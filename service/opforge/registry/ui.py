"""The MLflow UI on the store in use."""

import contextlib
import os
import signal
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator

from opforge.errors import OpforgeError
from opforge.ports import LOOPBACK, check_port_is_free
from opforge.registry.store import artifact_root, tracking_uri

_START_SECONDS = 120


@contextlib.contextmanager
def running_ui(port: int) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    check_port_is_free(LOOPBACK, port)
    options = [
        "--host",
        LOOPBACK,
        "--port",
        str(port),
        "--workers",
        "1",
        "--uvicorn-opts",
        "--log-level error",
    ]
    store = ["--backend-store-uri", tracking_uri(), "--default-artifact-root", str(artifact_root())]
    server = subprocess.Popen(
        [sys.executable, "-m", "mlflow", "server", *options, *store, "--no-serve-artifacts"],
        # The job runner is of no use here, and costs 3 GB and 10 s.
        env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "PYTHONWARNINGS": "ignore"},
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        url = f"http://{LOOPBACK}:{port}"
        _wait_until_up(server, url)
        yield url, server
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def _wait_until_up(server: subprocess.Popen[bytes], url: str) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), direct.open(f"{url}/health", timeout=5):
            return
        time.sleep(0.2)
    raise OpforgeError("The MLflow UI did not start.")

"""An embedded Serve behind HAProxy, in which only the endpoint's own port can be reached from outside.

Serve has no settings for its other ports' addresses, so each of its processes is patched as it starts.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

from opforge.ports import LOOPBACK, free_port

_HOST_VARIABLE = "OPFORGE_SERVE_HOST"
SETUP_HOOK = f"{__name__}.keep_on_loopback"


@contextlib.contextmanager
def serve_settings(host: str) -> Iterator[dict[str, str]]:
    """The environment of Serve's processes."""
    # HAProxy's admin socket is open to whoever can reach it, and its path must be short.
    with tempfile.TemporaryDirectory(prefix="opforge-", dir="/tmp") as private:
        files = {
            "CONFIG_FILE_LOC": "haproxy.cfg",
            "SOCKET_PATH": "admin.sock",
            "SERVER_STATE_BASE": "",
            "SERVER_STATE_FILE": "server-state",
            "EXPORTER_SOCKET_PATH": "exporter.sock",
            "METRICS_SOCKET_PATH": "metrics.sock",
        }
        yield {f"RAY_SERVE_HAPROXY_{key}": f"{private}/{name}" for key, name in files.items()} | {
            _HOST_VARIABLE: host,
            # Serve's Python proxy takes longer over a request than the model does.
            "RAY_SERVE_ENABLE_HA_PROXY": "1",
            "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1",
            "RAY_SERVE_HAPROXY_METRICS_ENABLED": "0",
            # The nearest thing to no access log, which would go to a syslog port.
            "RAY_SERVE_HAPROXY_LOG_TARGET": "fd@2 len 80 sample 1:1000000",
            "RAY_SERVE_HAPROXY_METRICS_PORT": str(free_port()),
            "RAY_SERVE_FALLBACK_PROXY_HTTP_PORT": str(free_port()),
            "RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S": "5",
            "RAY_AUTH_SKIP_METRICS": "0",
        }


def keep_on_loopback() -> None:
    from ray.serve._private import haproxy, replica

    add_port = replica.add_port_to_grpc_server

    def add_loopback_port(server: Any, address: str) -> int:
        return add_port(server, address.replace("[::]", LOOPBACK))

    replica.add_port_to_grpc_server = add_loopback_port
    haproxy.start_metrics_wsgi_server = partial(haproxy.start_metrics_wsgi_server, addr=LOOPBACK)
    haproxy.HAProxyConfig.frontend_host = os.environ[_HOST_VARIABLE]

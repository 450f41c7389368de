"""Ports for the servers that opforge starts."""

import socket

from opforge.errors import InputError

LOOPBACK = "127.0.0.1"


def check_port_is_free(host: str, port: int) -> None:
    try:
        socket.create_server((host, port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}:{port} ({error}). Choose another --port.") from None


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as server:
        return server.getsockname()[1]

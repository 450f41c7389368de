"""Loaded by every Python process that the tests start. It blocks and records traffic beyond loopback."""

import ipaddress
import os
import sys


def _is_loopback(host):
    if isinstance(host, bytes):
        host = host.decode()
    if host in (None, "", "localhost", os.uname().nodename):
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified


def _audit(event, arguments):
    if event in ("socket.connect", "socket.sendto"):
        host = arguments[1][0] if isinstance(arguments[1], tuple) else None
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if not _is_loopback(host):
        with open(os.environ["OPFORGE_TEST_BLOCKED_LOG"], "a") as log:  # noqa: PTH123
            print(event, host, *sys.argv[:2], file=log)
        raise OSError(f"the tests allow no traffic to {host}")


sys.addaudithook(_audit)

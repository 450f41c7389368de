"""A real S3 server on loopback, behind a proxy that counts, delays and drops requests."""

import asyncio
import contextlib
import multiprocessing
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request

from opforge.ports import LOOPBACK, free_port

BUCKET = "opforge"
KEYS = {"AWS_ACCESS_KEY_ID": "test-key", "AWS_SECRET_ACCESS_KEY": "test-secret-3f9a1c"}


@contextlib.contextmanager
def moto():
    """A stand-in for machines without SeaweedFS. Gives its port."""
    port, quiet = free_port(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-m", "moto.server", "-H", LOOPBACK, "-p", str(port)], **quiet) as server:
        try:
            wait_for_http(f"http://{LOOPBACK}:{port}/moto-api/")
            yield port
        finally:
            server.kill()


@contextlib.contextmanager
def seaweedfs():
    """Gives its port."""
    with tempfile.TemporaryDirectory() as folder:
        ports = {
            f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
        }
        options = ports | {
            "dir": folder,
            "ip": LOOPBACK,
            "ip.bind": LOOPBACK,
            "master.peers": "none",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 64,
            "volume.preStopSeconds": 0,
            "s3": "true",
            "s3.port.iceberg": 0,
        }
        command = ["weed", "server", *(f"-{key}={value}" for key, value in options.items())]
        with subprocess.Popen(
            command, cwd=folder, env=os.environ | KEYS, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as server:
            try:
                wait_for_http(f"http://{LOOPBACK}:{ports['s3.port']}/healthz")
                yield ports["s3.port"]
            finally:
                server.kill()


def wait_for_http(url, seconds=120):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=5):
            return
        time.sleep(0.1)
    raise TimeoutError(url)


def environment(port):
    return KEYS | {
        "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{port}",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


class Proxy:
    """Runs in a process of its own. Set `delay` and `down`; read `gets` and `sent`."""

    def __init__(self, upstream):
        context = multiprocessing.get_context("fork")
        self.upstream = upstream
        self.delay, self.down, self.gets, self.sent = (context.RawValue(kind) for kind in "dbqq")
        self._listener = socket.create_server((LOOPBACK, 0), backlog=256)
        self.port = self._listener.getsockname()[1]
        self._process = context.Process(target=lambda: asyncio.run(self._serve()), daemon=True)

    def __enter__(self):
        self._process.start()
        self._listener.close()
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()

    def reset(self):
        self.gets.value = self.sent.value = 0

    async def _serve(self):
        await (await asyncio.start_server(self._connect, sock=self._listener)).serve_forever()

    async def _connect(self, from_client, to_client):
        with contextlib.suppress(OSError), contextlib.closing(to_client):
            from_server, to_server = await asyncio.open_connection(LOOPBACK, self.upstream)
            await asyncio.gather(self._pump(from_client, to_server, True), self._pump(from_server, to_client, False))

    async def _pump(self, source, target, requests):
        with contextlib.suppress(OSError), contextlib.closing(target):
            while (data := await source.read(1 << 18)) and not self.down.value:
                if not requests:
                    self.sent.value += len(data)
                elif data.startswith((b"GET ", b"HEAD ")):
                    self.gets.value += data.startswith(b"GET ")
                    await asyncio.sleep(self.delay.value)
                target.write(data)
                await target.drain()

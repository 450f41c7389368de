"""A load generator for HTTP endpoints, and the memory of a server's processes."""

import asyncio
import contextlib
import io
import itertools
import time
from dataclasses import dataclass

import aiohttp
import numpy as np
import psutil

NPY = {"Content-Type": "application/x-npy"}


@dataclass
class Reply:
    number: int
    started: float
    seconds: float
    status: int
    version: str | None
    checked: object


def to_npy(array):
    body = io.BytesIO()
    np.save(body, array)
    return body.getvalue()


def from_npy(body):
    return np.load(io.BytesIO(body))


def send(url, bodies, headers, connections, keep_going, check=None):
    """Each connection posts the next body as soon as it has an answer, while `keep_going(number)`.

    `check(number, version, body)` sees each successful answer, and its result is kept in place of the body.
    """
    numbers, replies = itertools.count(), []

    async def connection(session):
        while keep_going(number := next(numbers)):
            started = time.monotonic()
            async with session.post(url, data=bodies[number % len(bodies)], headers=headers) as reply:
                body, version = await reply.read(), reply.headers.get("Opforge-Version")
            seconds = time.monotonic() - started
            checked = check(number % len(bodies), version, body) if check and reply.ok else None
            replies.append(Reply(number, started, seconds, reply.status, version, checked))

    async def run():
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            await asyncio.gather(*(connection(session) for _ in range(connections)))

    asyncio.run(run())
    return replies


def replicas(processes):
    found = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            found += [process] * "".join(process.cmdline()).startswith("ray::ServeReplica")
    return found

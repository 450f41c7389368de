"""One 64² FNO behind opforge, a plain FastAPI server and `mlflow models serve`. The client shares their cores.

Usage: python benchmarks/serving.py [throughput] [memory]
"""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

import opforge
from load import NPY, from_npy, replicas, send, to_npy
from opforge.ports import free_port
from opforge.registry.store import tracking_uri
from peers import our_model
from processes import Job, running_endpoint, scratch_home
from s3 import wait_for_http
from timing import run_parts

SECONDS, WARMUP_SECONDS = 8, 2
CORES = torch.get_num_threads()


def register(seed):
    data = {"simulate": {"equation": "darcy", "samples": 40}}
    config = {"name": "fno", "seed": seed, "data": data, "model": our_model(12), "train": {"steps": 10}}
    return opforge.load(opforge.train(config).model_uri)


@contextlib.contextmanager
def other_server(command, workers, route, env):
    port, programs = free_port(), Path(sys.executable).parent
    env |= {"OMP_NUM_THREADS": str(CORES // workers), "PATH": f"{programs}:{os.environ['PATH']}"}
    options = ["--host", "127.0.0.1", "--port", port, "--workers", workers]
    with Job(
        [programs / command[0], *command[1:], *options], env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ):
        wait_for_http(f"http://127.0.0.1:{port}/health")
        time.sleep(5)  # for the other workers
        yield f"http://127.0.0.1:{port}/{route}"


def measure(name, url, bodies, headers, decode, exact, warmup=WARMUP_SECONDS):
    def for_seconds(seconds, connections, check=None):
        end = time.monotonic() + seconds
        replies = send(url, bodies, headers, connections, lambda _: time.monotonic() < end, check)
        assert {reply.status for reply in replies} == {200}
        return replies

    checked = for_seconds(warmup, 16, lambda row, _, body: np.abs(decode(body)[0] - exact[row]).max())
    assert max(reply.checked for reply in checked) < 1e-4 * np.abs(exact).max()
    for connections in (1, 16):
        replies = for_seconds(SECONDS, connections)
        rate = len(replies) / (replies[-1].started + replies[-1].seconds - min(reply.started for reply in replies))
        p50, p99 = 1e3 * np.percentile([reply.seconds for reply in replies], [50, 99])
        print(f"{name}, {connections} connection(s): {rate:.0f}/s, p50 {p50:.1f} ms, p99 {p99:.1f} ms", flush=True)


def throughput(home, inputs, operator):
    exact, binary = operator.predict(inputs), [to_npy(row[None]) for row in inputs]
    with running_endpoint() as server:
        # Long enough for the replicas to follow the load.
        measure("opforge", f"{server.url}/v2/models/fno/infer", binary, NPY, from_npy, exact, warmup=30)
        print(f"  it has scaled to {len(replicas(server.members()))} replica(s)")
    operator.save(home / "operator")
    text = [json.dumps({"inputs": {"a": row[None].tolist()}}) for row in inputs]
    for workers in sorted({1, CORES}):
        command = ["uvicorn", "--app-dir", Path(__file__).parent, "--no-access-log", "fastapi_peer:app"]
        with other_server(command, workers, "infer", {"PEER_OPERATOR": str(home / "operator")}) as url:
            measure(f"FastAPI and neuraloperator, {workers} worker(s)", url, binary, NPY, from_npy, exact)
        command = ["mlflow", "models", "serve", "--model-uri", "models:/fno/1", "--env-manager", "local"]
        with other_server(command, workers, "invocations", {"MLFLOW_TRACKING_URI": tracking_uri()}) as url:
            headers, decode = {"Content-Type": "application/json"}, lambda body: json.loads(body)["predictions"]
            measure(f"mlflow models serve, {workers} worker(s)", url, text, headers, decode, exact)


def memory(_, inputs, operator):
    """20,000 requests, with a promotion after 6,000 and a rollback after 12,000."""
    exact = {"1": operator.predict(inputs), "2": register(seed=1).predict(inputs)}
    moves = {6000: lambda: opforge.promote("fno/2", force=True), 12_000: lambda: opforge.rollback("fno")}
    with running_endpoint("--replicas", CORES) as server:

        def keep_going(number):
            moves.get(number, list)()
            if number and number % 4000 == 0:
                megabytes = sum(process.memory_info().rss for process in server.members()) / 1e6
                print(f"after {number} requests, all processes hold {megabytes:.0f} MB", flush=True)
            return number < 20_000

        def check(row, version, body):
            return np.abs(from_npy(body)[0] - exact[version][row]).max() < 1e-4 * np.abs(exact[version]).max()

        bodies = [to_npy(row[None]) for row in inputs]
        replies = send(f"{server.url}/v2/models/fno/infer", bodies, NPY, 16, keep_going, check)
    second = sum(reply.version == "2" for reply in replies)
    print(f"{sum(not reply.checked for reply in replies)} of {len(replies)} failed or wrong; {second} by version 2")


if __name__ == "__main__":
    with scratch_home() as home:
        fresh = opforge.simulate("darcy", home / "fresh", samples=32, seed=1).read("a")
        run_parts([throughput, memory], home, fresh, register(seed=0))

"""The whole way: simulate, train with LR² on Ray Train, evaluate, register, serve and ask."""

import http.client
import io
import sys
import tempfile
from pathlib import Path

import numpy as np

import opforge
from opforge.ports import free_port
from opforge.serving.server import running_endpoint


def ask(port: int, route: str, inputs: np.ndarray) -> np.ndarray:
    body = io.BytesIO()
    np.save(body, inputs)
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("POST", route, body.getvalue(), {"Content-Type": "application/x-npy"})
    reply = connection.getresponse()
    if reply.status != 200:
        sys.exit(f"The request failed with {reply.status}: {reply.read().decode()}")
    return np.load(io.BytesIO(reply.read()))


result = opforge.train("demo", *sys.argv[1:])
print(f"Registered {result.model_uri}; its test relative L2 error is {result.metrics['test_rel_l2']:.4f}.")

with tempfile.TemporaryDirectory() as folder:
    unseen = opforge.simulate("darcy", folder, samples=1, resolution=32, seed=1)
    permeability, pressure = unseen.read("a"), unseen.read("u")

port, route = free_port(), f"/v2/models/demo/versions/{result.model_uri.rpartition('/')[2]}/infer"
with running_endpoint(port) as url:
    answer = ask(port, route, permeability)
error = np.linalg.norm(answer - pressure) / np.linalg.norm(pressure)
print(f"POST {url}{route} answered an unseen sample with a relative error of {error:.4f}.")

command = Path(sys.executable).with_name("opforge")
print(f"Figure:    {result.figure}")
print(f"MLflow UI: run `{command} ui`, then open http://127.0.0.1:5000")
print(f"Endpoint:  run `{command} serve`")

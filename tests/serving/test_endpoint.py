import io
import json

import httpx
import numpy as np
import pytest

import opforge
from opforge.ports import free_port
from support import OPFORGE, Job, random_inputs

X = random_inputs(2, seed=3)
INFER = "/v2/models/steady/infer"


@pytest.fixture(scope="module")
def server(steady_model, evolving_model):
    with Job([*OPFORGE, "serve", "--port", free_port(), "--json"], {"OPFORGE_SERVE_TOKEN": "sesame"}) as job:
        job.url = json.loads(job.process.stdout.readline())["url"]
        yield job
        assert job.press_ctrl_c() == 0
        assert not job.members()


@pytest.fixture
def client(server):
    with httpx.Client(base_url=server.url, timeout=60, headers={"Authorization": "Bearer sesame"}) as client:
        yield client


def npy(array):
    body = io.BytesIO()
    np.save(body, array)
    return {"content": body.getvalue(), "headers": {"Content-Type": "application/x-npy"}}


def tensor(name, array, **changes):
    return {"name": name, "shape": array.shape, "datatype": "FP32", "data": array.ravel().tolist()} | changes


def expected():
    return opforge.load("models:/steady/1").predict(X)


@pytest.mark.parametrize("route", [INFER, "/v2/models/steady/versions/1/infer"])
@pytest.mark.parametrize("array", [X, np.asfortranarray(X.astype(">f8"))[..., None]])
def test_npy_bodies(client, route, array):
    reply = client.post(route, **npy(array))
    np.testing.assert_array_equal(np.load(io.BytesIO(reply.content)), expected())
    assert reply.headers["Opforge-Version"] == "1"


def test_json_tensors(client):
    reply = client.post(INFER, json={"id": "7", "inputs": [tensor("x", X)]}).json()
    [output] = reply["outputs"]
    assert (reply["id"], reply["model_version"], output["name"]) == ("7", "1", "y")
    np.testing.assert_array_equal(np.reshape(output["data"], output["shape"]), expected())


def test_binary_tensors(client):
    described = {"name": "x", "shape": X.shape, "datatype": "FP64", "parameters": {"binary_data_size": 8 * X.size}}
    header = json.dumps({"inputs": [described], "parameters": {"binary_data_output": True}}).encode()
    length = "Inference-Header-Content-Length"
    reply = client.post(INFER, content=header + X.astype("<f8").tobytes(), headers={length: str(len(header))})
    assert reply.content[int(reply.headers[length]) :] == expected().tobytes()


def test_rollouts_with_parameters(client):
    history = random_inputs(2, (2, 32))
    exact = opforge.load("models:/evolving/1").rollout(history, 4, {"viscosity": 0.25})
    reply = client.post("/v2/models/evolving/infer?steps=4&viscosity=0.25", **npy(history))
    np.testing.assert_array_equal(np.load(io.BytesIO(reply.content)), exact)
    inputs = [
        tensor("u", history),
        tensor("viscosity", np.array([0.25])),
        tensor("steps", np.array([4]), datatype="INT32"),
    ]
    [output] = client.post("/v2/models/evolving/infer", json={"inputs": inputs}).json()["outputs"]
    np.testing.assert_array_equal(np.reshape(output["data"], output["shape"]), exact)


@pytest.mark.parametrize(
    ("route", "body", "status", "message"),
    [
        ("/v2/models/stedy/infer", npy(X), 404, "Did you mean 'steady'"),
        ("/v2/models/steady/versions/9/infer", npy(X), 404, "no version"),
        (INFER, npy(X[0]), 400, "expected (batch, x, y, 1)"),
        (INFER, npy(X * np.nan), 400, "NaN"),
        (INFER, npy(np.array(["a"])), 400, "real numbers"),
        (INFER, npy(np.array([{}])), 400, ".npy"),
        (INFER, npy(X) | {"content": npy(X)["content"][:-8]}, 400, "complete .npy"),
        (INFER, {"content": b"{"}, 400, "Invalid JSON"),
        (INFER, {"json": {"inputs": []}}, 400, "each of x"),
        (INFER, {"json": {"inputs": [tensor("z", X)]}}, 400, "no input field 'z'"),
        (INFER, {"json": {"inputs": [tensor("x", X, shape=[2, 12, 11])]}}, 400, "its data has [240]"),
        (INFER, {"json": {"inputs": [tensor("x", X, datatype="BYTES")]}}, 400, "numeric datatype"),
        (INFER, {"json": {"inputs": [tensor("x", X, data=["a"] * 240)]}}, 400, "all numbers"),
        (f"{INFER}?steps=2", npy(X), 400, "steady"),
        ("/v2/models/evolving/infer?viscosity=1&steps=99999999", npy(np.ones((1, 2, 32))), 413, "limit"),
    ],
)
def test_a_wrong_request_says_what_was_expected(client, route, body, status, message):
    reply = client.post(route, **body)
    assert reply.status_code == status
    assert message in reply.json()["error"]


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "sesame"}])
def test_a_request_without_the_token_is_refused(server, headers):
    assert httpx.post(f"{server.url}{INFER}", json={"inputs": [tensor("x", X)]}, headers=headers).status_code == 401
    assert httpx.get(f"{server.url}/v2/health/ready").status_code == 200


def test_every_listener_is_on_loopback(server):
    assert server.listeners() <= {"127.0.0.1", "::1"}

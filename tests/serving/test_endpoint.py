import contextlib
import gzip
import json
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path
from urllib.parse import quote

import httpx
import numpy as np
import pytest
import tritonclient.http
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

import opforge
from load import NPY, from_npy, replicas, send, to_npy
from processes import running_endpoint, wait_for
from support import random_inputs, register_copy

X = random_inputs(2, seed=3)
INFER = "/v2/models/steady/infer"
ANY_JSON = st.recursive(st.none() | st.booleans() | st.integers() | st.floats() | st.text(), st.lists, max_leaves=6)


@pytest.fixture(scope="module")
def server(steady_model, evolving_model):
    with running_endpoint("--host", "0.0.0.0", env={"OPFORGE_SERVE_TOKEN": "sesame"}) as job:
        yield job


@pytest.fixture
def client(server):
    with httpx.Client(base_url=server.url, timeout=60, headers={"Authorization": "Bearer sesame"}) as client:
        yield client


def npy(array):
    return {"content": to_npy(array), "headers": NPY}


def tensor(name, array, **changes):
    return {"name": name, "shape": array.shape, "datatype": "FP32", "data": array.ravel().tolist()} | changes


def expected():
    return opforge.load("models:/steady/1").predict(X)


@pytest.mark.parametrize("route", [INFER, "/v2/models/steady/versions/1/infer"])
@pytest.mark.parametrize("array", [X, np.asfortranarray(X.astype(">f8"))[..., None]])
def test_npy_bodies(client, route, array):
    reply = client.post(route, **npy(array))
    np.testing.assert_array_equal(from_npy(reply.content), expected())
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
    np.testing.assert_array_equal(from_npy(reply.content), exact)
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
        (INFER, npy(np.ones((4097, 2, 2), bool)), 413, "batch size is 4,097"),
        (INFER, npy(np.ones((1, 2049, 2048), bool)), 413, "grid points"),
        (
            INFER,
            {"content": gzip.compress(bytes(257 << 20), 1), "headers": {"Content-Encoding": "gzip"}},
            413,
            "decompressed",
        ),
        (INFER, {"json": {"inputs": [tensor("x", X)], "parameters": {"step": 2}}}, 400, "Did you mean 'steps'"),
        (f"{INFER}?stepz=2", npy(X), 400, "Did you mean 'steps'"),
        (INFER, npy(3e38 * np.sign(X)), 422, "not finite"),
        ("/v2/model", npy(X), 404, "/docs"),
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


def test_only_the_endpoints_own_port_is_beyond_loopback(server):
    links = [link for process in server.members() for link in process.net_connections() if link.status == "LISTEN"]
    exposed = {link.laddr.port for link in links if link.laddr.ip.removeprefix("::ffff:") not in ("127.0.0.1", "::1")}
    assert exposed == {httpx.URL(server.url).port}


def test_an_answer_carries_its_bound_and_flags(client, tmp_path):
    history = opforge.simulate("burgers", tmp_path / "fresh", samples=2, resolution=32, frames=11, viscosity=0.2).read(
        "u"
    )[:, 3:5]
    history[1] *= 20
    exact = opforge.load("models:/evolving/1").answer(history, 3, {"viscosity": 0.2})
    assert exact.out_of_distribution.tolist() == [False, True]
    asked = {"inputs": [tensor("U", history)], "outputs": [{"name": "out_of_distribution"}]}
    reply = client.post("/v2/models/evolving/infer", json=asked | {"parameters": {"Steps": 3, "viscosity": 0.2}}).json()
    assert reply["outputs"][0]["data"] == [False, True]
    assert (reply["parameters"]["error_bound"], reply["parameters"]["out_of_distribution"]) == (exact.error_bound, True)
    headers = client.post("/v2/models/evolving/infer?steps=3&viscosity=0.2", **npy(history[:1])).headers
    assert (float(headers["Opforge-Error-Bound"]), headers["Opforge-Out-Of-Distribution"]) == (
        exact.error_bound,
        "false",
    )
    assert client.post(INFER, **npy(X)).headers["Opforge-Calibrated"] == "false"


@pytest.mark.parametrize(("binary", "compression"), [(True, None), (False, None), (True, "gzip"), (False, "deflate")])
def test_tritonclient(server, binary, compression):
    token = {"headers": {"Authorization": "Bearer sesame"}}
    with tritonclient.http.InferenceServerClient(server.url.removeprefix("http://")) as client:
        assert client.is_server_live()
        assert client.is_server_ready()
        assert "binary_tensor_data" in client.get_server_metadata(**token)["extensions"]
        assert client.is_model_ready("steady", "1", **token)
        assert not client.is_model_ready("absent", **token)
        metadata = client.get_model_metadata("steady", **token)
        assert metadata["versions"][0] == "1"
        assert metadata["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, -1, -1, 1]}]
        given = tritonclient.http.InferInput("x", X.shape, "FP32").set_data_from_numpy(X, binary)
        wanted = None if binary else [tritonclient.http.InferRequestedOutput("y", binary_data=False)]
        result = client.infer("steady", [given], outputs=wanted, request_compression_algorithm=compression, **token)
        np.testing.assert_array_equal(result.as_numpy("y"), expected())
        with pytest.raises(tritonclient.http.InferenceServerException, match="no model 'absent'"):
            client.infer("absent", [given], **token)


def test_schemathesis_finds_no_server_error(server, client, tmp_path):
    assert "swagger-ui-bundle.js" in client.get("/docs").text
    # Left alone, it would seldom guess a model's name, and never reach the decoding.
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"path.name" = "evolving"\n')
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", "--seed=0"]
    options = [
        "--max-examples=40",
        "--checks=not_a_server_error,response_schema_conformance",
        "--generation-database=none",
    ]
    done = subprocess.run(
        [*command, *options, "-H", "Authorization: Bearer sesame"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


@given(st.text(), st.lists(st.integers(0, 3) | st.integers(), max_size=5), ANY_JSON, ANY_JSON)
def test_no_name_shape_or_value_is_a_server_error(server, name, shape, data, parameter):
    with httpx.Client(base_url=server.url, headers={"Authorization": "Bearer sesame"}, verify=False) as client:
        assert client.get(f"/v2/models/{quote(name, safe='')}/versions/{quote(name, safe='')}").status_code == 404
        history = tensor("u", np.ones((1, 2, 4)))
        for inputs, parameters in [
            ([history | {"shape": shape, "data": [data]}], {"viscosity": 0.2}),
            ([history | {"parameters": {"binary_data_size": parameter}}], {"viscosity": 0.2}),
            ([history], {"viscosity": parameter}),
            ([history], {"viscosity": 0.2, "steps": parameter}),
        ]:
            body = json.dumps({"inputs": inputs, "parameters": parameters})
            assert client.post("/v2/models/evolving/infer", content=body).status_code < 500


def test_a_body_above_the_limit_is_refused_before_it_is_sent(server):
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), timeout=20) as link:
        link.sendall(
            f"POST {INFER} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer sesame\r\n".encode()
            + b"Content-Length: 999999999\r\n\r\n"
        )
        assert link.recv(64).startswith(b"HTTP/1.1 413")


def test_load_across_a_promotion_and_a_rollback(server, client):
    inputs = random_inputs(64, seed=8)[:, None]
    exact = {str(n): opforge.load(register_copy("models:/steady/1", "loaded", n)).predict(inputs[:, 0]) for n in (1, 2)}
    seen, moves = [], [partial(opforge.promote, "loaded/2", force=True), partial(opforge.rollback, "loaded")]

    def check(index, version, body):
        seen.append(version)
        if moves and len(seen) > 2000 and set(seen[-500:]) == {"12"[len(moves) % 2]}:
            moves.pop(0)()
        return np.abs(from_npy(body)[0] - exact[version][index]).max()

    def keep_going(number):
        return number < 20_000 or (number < 60_000 and (moves or "2" in seen[-500:]))

    headers = NPY | {"Authorization": "Bearer sesame"}
    replies = send(f"{server.url}/v2/models/loaded/infer", list(map(to_npy, inputs)), headers, 16, keep_going, check)
    assert {reply.status for reply in replies} == {200}
    assert max(reply.checked for reply in replies) < 1e-4
    assert (seen[0], "2" in seen, seen[-1]) == ("1", True, "1")

    def counted():
        families = text_string_to_metric_families(client.get("/metrics").text)
        samples = [
            sample for family in families for sample in family.samples if sample.name == "opforge_requests_total"
        ]
        return sum(sample.value for sample in samples if sample.labels["model"] == "loaded")

    wait_for(lambda: counted() == len(replies), 30)


def test_service_returns_after_its_replicas_are_killed(server, client):
    for process in (killed := replicas(server.members())):
        process.kill()
    assert killed

    def answered():
        with contextlib.suppress(httpx.RemoteProtocolError):  # it reached a replica that was dying
            return (reply := client.post(INFER, **npy(X))).status_code == 200 and reply

    np.testing.assert_array_equal(from_npy(wait_for(answered).content), expected())

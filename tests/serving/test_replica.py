"""One replica's behaviour, on a plain web server."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np

import opforge
from load import NPY, from_npy, to_npy
from opforge.errors import DivergedError
from opforge.models.inputs import check_inputs
from opforge.models.operator import Operator
from opforge.registry.store import connect
from opforge.serving import limits, shelf
from opforge.serving.batching import Batcher
from opforge.serving.metrics import Metrics
from processes import wait_for
from servers import replica
from support import random_inputs, register_copy, run_cli

X = random_inputs(1)


def ask(url, model):
    return httpx.post(f"{url}/v2/models/{model}/infer", content=to_npy(X), headers=NPY, timeout=60)


def test_like_requests_share_a_pass_and_a_bad_one_fails_alone(steady_model, monkeypatch):
    operator, passes, compute = opforge.load(steady_model.model_uri), [], Operator.compute
    inputs = [random_inputs(2, seed=1), random_inputs(1, (8, 8)), 3e38 * np.sign(X), random_inputs(3, seed=2), X]
    exact = [None if index == 2 else operator.predict(x) for index, x in enumerate(inputs)]
    monkeypatch.setattr(
        Operator, "compute", lambda self, query, *rest: passes.append(query.batch) or compute(self, query, *rest)
    )

    async def together():
        batcher = Batcher(Metrics())
        tasks = [asyncio.create_task(batcher.answer(operator, check_inputs(operator.task, x), None)) for x in inputs]
        await asyncio.sleep(0)
        tasks[-1].cancel()
        return await asyncio.gather(*tasks[:-1], return_exceptions=True)

    answers = asyncio.run(together())
    assert passes in ([6, 1], [7, 1])
    assert isinstance(answers[2], DivergedError)
    for index in (0, 1, 3):
        np.testing.assert_allclose(answers[index].values, exact[index], rtol=1e-6)


def test_overload_is_refused_at_once_and_passes(steady_model, monkeypatch):
    release, compute = threading.Event(), Operator.compute
    monkeypatch.setattr(limits, "MOST_REQUESTS", 4)
    monkeypatch.setattr(Operator, "compute", lambda *arguments: release.wait(60) and compute(*arguments))
    with replica() as url, ThreadPoolExecutor(10) as pool:
        asked = [pool.submit(ask, url, "steady") for _ in range(10)]
        wait_for(lambda: sum(each.done() for each in asked) == 6)
        assert httpx.get(f"{url}/v2/health/ready").status_code == 200
        release.set()
        assert sorted(each.result().status_code for each in asked) == [200] * 4 + [503] * 6
        assert ask(url, "steady").status_code == 200


def test_requests_that_wait_for_a_hanging_registry_leave_room_for_loaded_models(steady_model, monkeypatch):
    monkeypatch.setattr(limits, "MOST_REQUESTS", 4)
    monkeypatch.setattr(shelf, "MOST_REQUESTS", 4)
    release, find_version = threading.Event(), shelf.find_version
    with replica() as url, ThreadPoolExecutor(6) as pool:
        assert ask(url, "steady").status_code == 200
        monkeypatch.setattr(shelf, "find_version", lambda *route: release.wait(60) and find_version(*route))
        asked = [pool.submit(ask, url, "unloaded") for _ in range(6)]
        wait_for(lambda: sum(each.done() for each in asked) == 4)
        assert ask(url, "steady").status_code == 200
        release.set()


def test_the_cache_is_bounded_and_keeps_what_was_used_last(steady_model, monkeypatch):
    operator, loads, load_version = opforge.load(steady_model.model_uri), [], shelf.load_version
    for bias in range(3):
        register_copy(operator, "cached", bias)
    monkeypatch.setenv("OPFORGE_SERVE_CACHE", str(2 * operator.weight_bytes))
    monkeypatch.setattr(
        shelf, "load_version", lambda v, device: loads.append(int(v.version)) or load_version(v, device)
    )
    with replica() as url:
        for version in (1, 2, 1, 3, 1, 2):
            found = from_npy(ask(url, f"cached/versions/{version}").content)
            np.testing.assert_array_equal(found, opforge.load(f"models:/cached/{version}").predict(X))
        assert 'opforge_loaded_models{replica="' in (text := httpx.get(f"{url}/metrics").text)
    assert [line.split()[-1] for line in text.splitlines() if line.startswith("opforge_loaded")] == ["2.0"]
    assert loads == [1, 2, 3, 2]


def test_a_version_that_cannot_load_does_not_replace_one_that_works(steady_model, monkeypatch):
    monkeypatch.setattr(shelf, "REFRESH_SECONDS", 0.02)
    register_copy(steady_model.model_uri, "fragile")
    client, failures = connect(), []
    monkeypatch.setattr(shelf._log, "error", lambda *arguments: failures.append(arguments))
    with replica() as url:
        assert ask(url, "fragile").status_code == 200
        client.set_registered_model_alias(
            "fragile", "champion", client.create_model_version("fragile", "/gone").version
        )
        wait_for(lambda: failures)
        assert ask(url, "fragile").headers["Opforge-Version"] == "1"
        refused = ask(url, "fragile/versions/2")
        assert (refused.status_code, "cannot be read" in refused.json()["error"]) == (503, True)
        client.delete_registered_model("fragile")
        wait_for(lambda: ask(url, "fragile").status_code == 404)


def test_other_hosts_are_not_served_without_a_token(capsys, monkeypatch):
    monkeypatch.delenv("OPFORGE_SERVE_TOKEN", raising=False)
    code, _, error = run_cli(capsys, "serve", "--host", "0.0.0.0")
    assert (code, "OPFORGE_SERVE_TOKEN" in error) == (2, True)

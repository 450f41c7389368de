"""Jobs on a real Ray cluster, with S3 and an MLflow server on PostgreSQL."""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx
import pytest
import s3fs

import opforge
import s3
import servers
from load import to_npy
from opforge.registry.runs import patiently, start_run
from opforge.registry.store import connect
from opforge.serving import shelf
from opforge.workflows import train
from processes import wait_for
from services import MLFLOW_PASSWORD, ROOT, mlflow_server, ray_cluster, submit
from support import TINY, random_inputs, register_copy, smoothing_pairs

RAY_TOKEN = "ray-secret-5d02be91"
STORAGE = "s3://cluster-bucket/team"


@pytest.fixture(scope="module")
def services(s3_proxy):
    for expected in ("was created", "exists"):
        assert expected in subprocess.check_output([sys.executable, ROOT / "infra/setup_bucket.py", STORAGE], text=True)
    with mlflow_server(STORAGE) as port, s3.Proxy(port) as proxy, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPFORGE_STORAGE", STORAGE)
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{proxy.port}")
        patch.setenv("MLFLOW_TRACKING_USERNAME", "admin")
        patch.setenv("MLFLOW_TRACKING_PASSWORD", MLFLOW_PASSWORD)
        yield proxy


def stored(pattern):
    filesystem = s3fs.S3FileSystem()
    filesystem.invalidate_cache()
    return filesystem.glob(f"{STORAGE}/{pattern}")


def in_mid_epoch(checkpoint):
    epoch, step = map(int, Path(checkpoint).stem.split("-"))
    return epoch >= 1 and step >= 1


def test_the_services_ask_for_credentials(services):
    assert httpx.get(f"{os.environ['MLFLOW_TRACKING_URI']}/api/2.0/mlflow/registered-models/search").status_code == 401
    servers.program("weed")
    assert httpx.get(f"{os.environ['AWS_ENDPOINT_URL']}/cluster-bucket").status_code == 403


def test_a_patient_call_waits_out_an_mlflow_outage(services, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    services.down.value = 1
    threading.Timer(1, setattr, (services.down, "value", 0)).start()
    assert patiently(start_run)("patient", {"kind": "trial"}).tags["kind"] == "trial"


def test_an_mlflow_outage_loses_no_training_and_no_metric(services, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")  # so that the outage outlasts the client's patience
    report = train._RunReporter.epoch

    def unplugging(self, number, metrics):
        services.down.value = 3 <= number < 40
        report(self, number, metrics)

    monkeypatch.setattr(train._RunReporter, "epoch", unplugging)
    result = opforge.train({"data": {"uri": str(smoothing_pairs(tmp_path / "outage.npz"))}}, *TINY, "train.epochs=50")
    assert sorted(point.step for point in connect().get_metric_history(result.run_id, "train_loss")) == list(
        range(1, 51)
    )

    monkeypatch.setattr(train._RunReporter, "epoch", lambda *_: setattr(services.down, "value", 1))
    with pytest.raises(opforge.errors.OpforgeError, match="can be resumed") as failure:
        opforge.train({"data": {"uri": str(tmp_path / "outage.npz")}}, *TINY, "train.epochs=50")
    services.down.value = 0
    resumed = opforge.train(resume=str(failure.value).partition("run ")[2][:32])
    assert resumed.metrics["test_rel_l2"] == result.metrics["test_rel_l2"]
    assert len(connect().get_metric_history(resumed.run_id, "train_loss")) == 50


@pytest.mark.timeout(600)
def test_a_submitted_job_survives_a_lost_node_and_registers_one_model(services, tmp_path):
    s3fs.S3FileSystem().put(str(smoothing_pairs(tmp_path / "pairs.npz", 1000)), f"{STORAGE}/pairs.npz")
    # The laptop has the token, and none of the cluster's other settings.
    laptop = {name: "" for name in os.environ if name.startswith(("AWS_", "MLFLOW_", "OPFORGE_STORAGE"))}
    laptop = {name: value for name, value in os.environ.items() if name not in laptop} | {"RAY_AUTH_TOKEN": RAY_TOKEN}
    with ray_cluster(tmp_path, {"RAY_AUTH_TOKEN": RAY_TOKEN}) as cluster:

        def train_job(*settings):
            return submit(cluster, "train", "--data", f"{STORAGE}/pairs.npz", *TINY, *settings, env=laptop)

        def kill_a_node_in_mid_epoch():
            wait_for(lambda: [name for name in stored("checkpoints/*/*.safetensors") if in_mid_epoch(name)], 200)
            print("kill", file=cluster.process.stdin, flush=True)

        assert httpx.get(f"{cluster.url}/api/jobs/").status_code == 401
        greedy = train_job("cluster.workers=3", "--name", "greedy")
        assert greedy.returncode != 0
        assert "at most 2 worker(s)" in greedy.stdout

        killer = threading.Thread(target=kill_a_node_in_mid_epoch)
        killer.start()
        done = train_job("cluster.workers=2", "train.epochs=30", "checkpoint.seconds=0.5", "--name", "survivor")
        killer.join()
        assert done.returncode == 0, done.stdout

    [run] = connect().search_runs([connect().get_experiment_by_name("survivor").experiment_id])
    [version] = connect().search_model_versions("name = 'survivor'")
    assert (run.info.status, version.run_id) == ("FINISHED", run.info.run_id)
    workers = sorted((point.step, point.value) for point in connect().get_metric_history(run.info.run_id, "workers"))
    assert [step for step, _ in workers] == list(range(1, 31))
    assert (workers[0][1], workers[-1][1]) == (2, 1)
    assert run.data.metrics["test_rel_l2"] < 0.05
    assert opforge.load("models:/survivor@champion").predict(random_inputs(1)).shape == (1, 12, 10, 1)

    everything = (done.stdout + str(run.data)).encode() + b"".join(
        s3fs.S3FileSystem().cat(f"{STORAGE}/artifacts/survivor", recursive=True).values()
    )
    for secret in (RAY_TOKEN, MLFLOW_PASSWORD, s3.KEYS["AWS_SECRET_ACCESS_KEY"]):
        assert secret.encode() not in everything


def test_loaded_models_keep_serving_while_mlflow_and_s3_are_down(services, s3_proxy, tmp_path, monkeypatch):
    monkeypatch.setattr(shelf, "REFRESH_SECONDS", 0.1)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    model = opforge.train(
        {"data": {"uri": str(smoothing_pairs(tmp_path / "sturdy.npz"))}}, *TINY, "train.epochs=1"
    ).model_uri
    register_copy(model, "sturdy", 1)
    with servers.replica() as url:

        def ask(route):
            return httpx.post(f"{url}/v2/models/{route}/infer", content=to_npy(random_inputs(1)), timeout=60)

        before = ask("sturdy")
        services.down.value = s3_proxy.down.value = True
        try:
            assert ask("sturdy/versions/2").status_code == 503
            for route in ("sturdy", "sturdy/versions/1") * 5:
                time.sleep(0.1)
                assert (ask(route).status_code, ask(route).content) == (200, before.content)
            assert httpx.get(f"{url}/v2/models/sturdy").json()["versions"] == ["1"]
        finally:
            services.down.value = s3_proxy.down.value = False
        opforge.promote("sturdy/2", force=True)
        wait_for(lambda: ask("sturdy").headers["Opforge-Version"] == "2", 30)

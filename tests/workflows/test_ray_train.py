import json
import subprocess
from pathlib import Path

import pytest
import torch

import opforge
from opforge.registry.store import connect
from processes import OPFORGE, Job, run_json, wait_for
from support import TINY, fit_here, smoothing_pairs


def runs_of(name):
    experiment = connect().get_experiment_by_name(name)
    return connect().search_runs([experiment.experiment_id]) if experiment else []


def test_the_public_darcy_data_reaches_its_target_with_lr2(assets):
    data = ("--data", assets / "data/darcy_train_16.pt", "--test", assets / "data/darcy_test_16.pt")
    result = run_json("train", *data, "--name", "darcy", "lr2.weight=1e-3", "train.steps=1500")
    assert result["metrics"]["test_rel_l2"] <= 0.095
    assert result["metrics"]["lr2_gradient_share"] > 0


def test_two_workers_match_one_and_leave_nothing_behind(tmp_path):
    # 33 training samples: the last batch has one, so a worker has none.
    pairs = smoothing_pairs(tmp_path / "pairs.npz", samples=43)
    settings = (
        "train.epochs=4",
        "train.optimizer=adamw",
        "lr2.weight=0.5",
        f"multiphysics.data={pairs}",
        "multiphysics.batch_size=5",
        "train.input_noise=0.1",
        "data.augment=shift-x",
        "data.split={validation: 5, test: 5}",
    )
    (tmp_path / "user").mkdir()
    command = [*OPFORGE, "train", "--data", pairs, "--name", "team", "--json", *TINY, *settings, "cluster.workers=2"]
    with Job(command, {"HOME": str(tmp_path / "user"), "MPLCONFIGDIR": str(tmp_path)}, stderr=subprocess.PIPE) as job:
        out, err = job.process.communicate()
        assert job.process.returncode == 0, err
        assert not job.members()
    assert all(line.startswith(("Learning", "Run", "Training", "The model ")) for line in err.splitlines()), err
    assert not list((tmp_path / "user").iterdir())
    assert connect().get_run(json.loads(out)["run_id"]).data.tags["runner"] == "ray-train"
    together = opforge.load(json.loads(out)["model_uri"]).network.state_dict()
    torch.testing.assert_close(dict(together), fit_here(pairs, *settings)[0].weights, atol=2e-4, rtol=0)


def test_a_run_listens_on_loopback_only_and_ctrl_c_ends_everything(tmp_path):
    pairs = smoothing_pairs(tmp_path / "endless.npz")
    command = [*OPFORGE, "train", "--data", pairs, *TINY, "train.epochs=100000", "cluster.workers=2"]
    with Job(command, stderr=subprocess.PIPE) as job:
        wait_for(lambda: any(run.data.metrics for run in runs_of("endless")))
        assert job.listeners() <= {"127.0.0.1", "::1"}
        assert job.press_ctrl_c() == 130
        assert not job.members()
        assert "Traceback" not in job.process.stderr.read()
    assert [run.info.status for run in runs_of("endless")] == ["KILLED"]


def test_a_killed_job_resumes_by_command_into_the_same_run(tmp_path):
    pairs, settings = smoothing_pairs(tmp_path / "killed.npz"), ("train.epochs=150", "checkpoint.seconds=0.1")
    with Job([*OPFORGE, "train", "--data", pairs, *TINY, *settings], stderr=subprocess.DEVNULL):
        [run] = wait_for(lambda: [run for run in runs_of("killed") if run.data.metrics])
        wait_for(lambda: list(Path(run.data.tags["checkpoints"]).glob("*.safetensors")))
    run_id = run.info.run_id
    with pytest.raises(opforge.InputError, match="'train' cannot be set"):
        opforge.train(None, "train.epochs=3", resume=run_id)
    result = opforge.train(resume=run_id)
    assert (result.run_id, result.model_uri, len(runs_of("killed"))) == (run_id, "models:/killed/1", 1)
    assert [point.step for point in connect().get_metric_history(run_id, "val_rel_l2")] == list(range(1, 151))
    torch.testing.assert_close(
        dict(opforge.load(result.model_uri).network.state_dict()),
        fit_here(pairs, settings[0])[0].weights,
        atol=0,
        rtol=0,
    )
    assert not Path(run.data.tags["checkpoints"]).exists()
    with pytest.raises(opforge.InputError, match="has finished"):
        opforge.train(resume=run_id)


@pytest.mark.parametrize(
    ("env", "message"),
    [({}, "OPFORGE_STORAGE would land on one node's disk"), ({"OPFORGE_STORAGE": "s3://a"}, "Set MLFLOW_TRACKING_URI")],
)
def test_a_cluster_job_without_shared_services_is_refused(monkeypatch, env, message):
    for name, value in (env | {"RAY_ADDRESS": "127.0.0.1:1"}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(opforge.InputError, match=message):
        opforge.train("burgers")


def test_a_secret_in_a_uri_is_refused_and_not_shown():
    with pytest.raises(opforge.InputError, match=r"s3://\*\*\*@bucket/a.h5 holds a secret"):
        opforge.train({"data": {"uri": "s3://key:hunter2@bucket/a.h5"}})


def test_divergence_on_workers_is_one_message(tmp_path):
    pairs = smoothing_pairs(tmp_path / "wild.npz")
    command = [*OPFORGE, "train", "--data", pairs, *TINY, "train.learning_rate=1e20", "cluster.workers=2"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("Error: The loss stopped being finite in epoch 1, step 3.")
    assert "Traceback" not in done.stderr

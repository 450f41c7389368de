import subprocess

import pytest

import opforge
from opforge.registry.store import connect
from processes import OPFORGE, Job, run_json, wait_for
from support import TINY, run_cli, smoothing_pairs


def runs(name, kind):
    experiment = connect().get_experiment_by_name(name)
    return connect().search_runs([experiment.experiment_id], f"tags.kind = '{kind}'") if experiment else []


def test_a_search_survives_a_kill_and_diverged_trials_and_registers_its_best(tmp_path):
    space = [
        "search.space.train.learning_rate=[1e-5,1e-2,1e20]",
        "search.space.lr2.temperature={low: 0.05, high: 0.5, log: true}",
    ]
    command = [
        *OPFORGE,
        "tune",
        "--data",
        smoothing_pairs(tmp_path / "searched.npz"),
        *TINY,
        *space,
        "train.epochs=8",
        "search.trials=16",
    ]
    with Job(command, stderr=subprocess.DEVNULL):
        wait_for(lambda: sum("state" in run.data.tags for run in runs("searched", "trial")) >= 3)
    [parent] = runs("searched", "tune")
    result = run_json("tune", "--resume", parent.info.run_id)

    trials = [run for run in runs("searched", "trial") if "state" in run.data.tags]
    assert len(trials) == sum(result["trials"].values()) == 16
    assert {run.data.tags["mlflow.parentRunId"] for run in trials} == {parent.info.run_id} == {result["run_id"]}
    for run in trials:
        assert (run.info.status == "FAILED") == (run.data.params["train.learning_rate"] == "1e20")
        if run.data.tags["state"] == "stopped":  # never within stage 1
            assert 4 <= len(connect().get_metric_history(run.info.run_id, "val_rel_l2")) < 8
    assert result["trials"]["failed"]
    best = min(run.data.metrics["best_val_rel_l2"] for run in trials if run.data.tags["state"] == "complete")
    assert (result["metrics"]["best_val_rel_l2"], result["best"]["train.learning_rate"]) == (best, "1e-2")
    assert sum("test_rel_l2" in run.data.metrics for run in trials) == 1
    assert result["model_uri"] == "models:/searched/1"
    again = opforge.train(result["config"], "name=again")
    assert again.metrics["test_rel_l2"] == pytest.approx(result["metrics"]["test_rel_l2"], rel=1e-2)


def test_trials_of_the_mixture_ratio_share_their_data_and_may_have_several_workers(tmp_path):
    small = ["data.simulate={equation: diffusion-reaction, samples: 8, resolution: 12, frames: 9}", "train.epochs=2"]
    search = [
        "multiphysics.cost=3",
        "search.space.multiphysics.ratio={low: 1, high: 3}",
        "search.trials=1",
        "cluster.workers=2",
    ]
    result = run_json("tune", "tune-multiphysics", *TINY, *small, *search, env={"OPFORGE_STORAGE": str(tmp_path)})
    assert len(list(tmp_path.glob("datasets/*"))) == 2
    full = int(8 / (1 + result["best"]["multiphysics.ratio"] / 3))
    assert result["metrics"]["train_examples"] == 2 * full * 7


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("search.space.lr2.wieght=[0,1]", "Did you mean 'weight'"),
        ("search.space.lr2.temperature=[0,1]", "with lr2.temperature=0"),
        ("search.space.lr2.weight={low: 0, high: 1, log: true}", "To include 0, list choices"),
        ("search.space.data.split.seed=[0,1]", "cannot be searched"),
        ("search.space.data.simulate.viscosity=[0.1,1]", "cannot be searched"),
        ("seed=1", "search: Field required"),
    ],
)
def test_a_bad_search_is_refused_before_any_trial(capsys, setting, message):
    code, _, err = run_cli(capsys, "tune", "burgers", setting)
    assert code == 2
    assert message in err

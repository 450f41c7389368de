import csv
import json
import re
import subprocess
from pathlib import Path

import pytest

import opforge
from opforge.registry.runs import find_run
from opforge.registry.store import connect
from opforge.workflows.arms import StudyRunConfig
from opforge.workflows.settings import load_settings, presets
from processes import OPFORGE, Job, run_json, wait_for
from support import TINY, run_cli, smoothing_pairs

SIMULATED = {
    "name": "studied",
    "data": {"simulate": {"equation": "burgers", "samples": 4, "resolution": 32, "frames": 9}},
    "train": {"epochs": 3, "batch_size": 4},
    "multiphysics": {"cost": 3},
    "study": {
        "seeds": 2,
        "sweep": {"data.simulate.samples": [4, 8]},
        "arms": {
            "baseline": {"multiphysics": {"ratio": 0}},
            "also baseline": {"multiphysics.ratio": 0, "multiphysics.weight": 0.1},
            "joint": None,
        },
        "evaluate": {"suites": "rollout, shift, noise"},
    },
}


def rows(table):
    return list(csv.DictReader(Path(table).read_text().splitlines()))


@pytest.fixture(scope="module")
def swept():
    return opforge.study(SIMULATED, *TINY)


def test_a_run_of_a_study_is_the_one_that_its_logged_config_trains(swept):
    [row] = [row for row in rows(swept.table) if (row["value"], row["arm"], row["seed"]) == ("4", "joint", "1")]
    alone = opforge.train(find_run(row["run_id"]).artifact("config.yaml"))
    assert alone.metrics["test_rel_l2"] == pytest.approx(float(row["test_rel_l2"]), rel=1e-3)
    assert [float(row[key]) for key in ("full_samples", "basic_samples", "simulation_cost")] == [2, 6, 4]


def test_arms_are_scored_on_the_same_data_and_equal_ones_share_their_runs(swept):
    table = rows(swept.table)
    assert len({row["baseline/last_frame/test_rel_l2"] for row in table}) == 1
    # "joint" has two batches in a step for half of its epochs.
    steps = {(row["value"], row["arm"] == "joint"): int(row["train_steps"]) for row in table}
    assert steps == {("4", False): 21, ("4", True): 14, ("8", False): 42, ("8", True): 28}
    assert (len(table), len(find_run(swept.run_id).children())) == (12, 8)
    assert {each["change"] for each in swept.comparisons if each["arm"] == "also baseline"} == {0}


def test_the_report_compares_every_suite(swept):
    metrics = {each["metric"] for each in swept.comparisons}
    assert {"test_nrmse", "rollout_5_rel_l2", "noise/0.5_rel_l2", "shift/viscosity_0.05_rel_l2"} <= metrics
    page = Path(swept.report).read_text()
    assert all(verdict in page for verdict in swept.verdicts)
    assert "multiphysics.ratio=0, multiphysics.weight=0.1" in page
    assert page.count("<img") == 7


def test_a_stopped_study_resumes_and_a_failed_run_shows_as_failed(tmp_path):
    arms = "study.arms={control: {}, reckless: {train.learning_rate: 1e20}, narrow: {model.width: 1}}"
    settings = [*TINY, arms, "study.seeds=2", "study.concurrent=1", "train.epochs=40", "study.score_on=validation"]
    command = [*OPFORGE, "study", "--data", smoothing_pairs(tmp_path / "own.npz"), *settings]
    with Job(command, stderr=subprocess.PIPE) as job:
        parent = find_run(next(found[1] for line in job.process.stderr if (found := re.match(r"Study (\w+)\.", line))))
        [done, *_] = wait_for(lambda: [child for child in parent.children() if child.read_file("outcome.json")])
        assert job.press_ctrl_c() != 0
    assert (connect().get_run(parent.id).info.status, parent.children("RUNNING")) == ("KILLED", [])
    ended = connect().get_run(done.id).info.end_time

    resumed = subprocess.run(
        [*OPFORGE, "study", "--resume", parent.id, "checkpoint.keep=3", "--json"], capture_output=True, text=True
    )
    assert resumed.returncode == 1
    assert "reckless, seed 1 failed: The loss stopped being finite" in resumed.stderr
    result = json.loads(resumed.stdout)
    assert result["verdicts"][0] == "reckless against control: no verdict: a run failed or diverged"
    assert next(each["change"] for each in result["comparisons"] if each["arm"] == "narrow") > 0
    assert not any("test_" in name for name in rows(result["table"])[0])
    statuses = sorted(connect().get_run(child.id).info.status for child in parent.children())
    assert statuses == ["FAILED"] * 2 + ["FINISHED"] * 4
    assert connect().get_run(done.id).info.end_time == ended


def test_runs_with_several_workers(tmp_path):
    settings = ["train.epochs=2", "lr2.weight=1e-3", "cluster.workers=2", "study={seeds: 2, arms: {a: {}, b: {}}}"]
    data = smoothing_pairs(tmp_path / "own.npz")
    result = run_json("study", "--data", data, *TINY, *settings, "--out", tmp_path / "study.html")
    assert {connect().get_run(row["run_id"]).data.metrics["workers"] for row in rows(result["table"])} == {2}
    assert "LR² retrieval accuracy" in (tmp_path / "study.html").read_text()


def test_by_default_the_configs_method_meets_its_control():
    def arms(*overrides):
        asked = StudyRunConfig.parse(load_settings("burgers", overrides))
        return list(asked.study.settled(asked).configs(asked.without("study")).values())

    assert [(config.lr2.weight, config.lr2.bands) for config in arms()] == [(0, False), (1e-3, False), (1e-2, True)]
    assert [config.lr2.weight for config in arms("lr2.bands=true")] == [0, 1e-2]
    bands = arms("lr2.temperature=0.1", "study.sweep.lr2.bands=false,true")
    assert [config.lr2.weight for config in bands] == [0, 1e-3, 0, 1e-2]
    assert [config.lr2.weight for config in arms("lr2.weight=0.1")] == [0, 0.1]
    assert [config.lr2.weight for config in arms("study.sweep.lr2.weight=0.1,1")] == [0, 0.1, 0, 1]
    backbones = "study.arms={a: {}, b: {model.backbone: fno}}"
    assert [(each.model.width, each.model.projection) for each in arms(backbones, "model.width=24")] == [
        (24, 64),
        (24, 128),
    ]
    assert [len(config.forms) for config in arms("multiphysics.cost=3")] == [0, 1]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("study.arms={a: {}}", "Add a control"),
        ("study.arms={a: {}, b: {seed: 4}}", "cannot set 'seed'"),
        ("study.arms={a: {}, b: {data.simulate.viscosity: 1}}", "the same data"),
        ("study.arms={a: {}, b: {train.epocs: 1}}", "In the arm 'b': train.epocs"),
        ("study.sweep.model.modes=4,400", "with model.modes=400"),
        ("study.arms={a: {}, b: {data.history: 1}}", "the same data"),
        ("study={arms: {a: {model.width: 4}, b: {model.width: 8}}, sweep: {model.width: [1, 2]}}", "change nothing"),
        ("study.sweep.seed=1,2", "cannot be swept"),
        ("study.sweep.model.width=4,4", "twice"),
        ("study.controls=contrl", "Did you mean 'control'"),
        ("study.seeds=1", "study.seeds"),
        ("lr2.bands=maybe", "got 'maybe'\n"),
        ("study.seeds=1e6", "the limit is 5,000"),
        ("study.evaluate.transfer=absent.h5", "absent.h5"),
        ("study.evaluate.data.memory=1", "study.evaluate.data"),
    ],
)
def test_a_wrong_study_is_refused_before_any_run(capsys, setting, message):
    code, _, error = run_cli(capsys, "study", "burgers", "data.simulate.samples=20", "--name", "unstudied", setting)
    assert (code, message in error) == (2, True), error
    assert connect().get_experiment_by_name("unstudied") is None


@pytest.mark.parametrize("preset", [name for name in presets() if name.startswith("study-")])
def test_every_arm_of_a_shipped_study_is_a_valid_config(preset):
    asked = StudyRunConfig.parse(load_settings(preset))
    base = asked.without("study")
    configs = asked.study.settled(base).configs(base)
    assert len(set(map(repr, configs.values()))) == len(configs) > 1

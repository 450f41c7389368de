import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch

import opforge
from opforge.evaluation.findings import assess
from opforge.models.network import Network
from opforge.models.operator import OperatorSpec
from opforge.registry.store import connect
from opforge.workflows.arms import StudyRunConfig
from opforge.workflows.settings import load_settings
from support import TINY, problem_for, random_inputs, run_cli, smoothing_pairs
from writing import save_hdf5


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def relative(prediction, truth):
    return np.mean(np.linalg.norm(prediction - truth, axis=-2) / np.linalg.norm(truth, axis=-2))


def test_every_suite_runs_on_a_models_own_test_data(evolving_model, tmp_path, capsys):
    code, out, _ = run_cli(capsys, "evaluate", evolving_model.model_uri, "--out", tmp_path / "report.html", "--json")
    result = json.loads(out)
    metrics = result["metrics"]
    assert (code, list(result["skipped"])) == (0, ["rollout beyond step 9"])
    assert metrics["test_rel_l2"] == evolving_model.metrics["test_rel_l2"] == pytest.approx(metrics["noise/0_rel_l2"])
    assert metrics["rollout_5_rel_l2"] == evolving_model.metrics["rollout_5_rel_l2"]
    assert metrics["noise/0.5_rel_l2"] > metrics["noise/0.1_rel_l2"] > metrics["test_rel_l2"]
    assert metrics["shift/amplitude_2.0_rel_l2"] > metrics["test_rel_l2"]
    assert metrics["resolution/2x_rel_l2"] < metrics["baseline/last_frame/resolution/2x_rel_l2"]
    assert metrics["latent/cosine_similarity"] > metrics["latent/unmatched_similarity"]
    assert len(connect().get_metric_history(result["run_id"], "rollout_rel_l2")) == 9
    assert metrics.items() <= connect().get_run(result["run_id"]).data.metrics.items()
    images = [attrs["src"] for tag, attrs in Page(tmp_path / "report.html").tags if tag == "img"]
    assert len(images) == 5
    assert all(source.startswith("data:image/png") for source in images)


def test_rollout_scores_are_those_of_the_operators_rollouts(evolving_model, tmp_path):
    data = opforge.simulate(
        "burgers", tmp_path, samples=3, resolution=32, frames=7, duration=0.6, viscosity=0.2, seed=9
    )
    u, metrics = data.read("u"), opforge.evaluate(evolving_model.model_uri, data.uri, suites="rollout").metrics
    rolled = opforge.load(evolving_model.model_uri).rollout(u[:, :2], 5, {"viscosity": 0.2})
    line = u[:, 1:2] + (u[:, 1:2] - u[:, :1]) * np.arange(1, 6)[:, None, None]
    assert metrics["rollout_5_rel_l2"] == pytest.approx(relative(rolled, u[:, 2:]), rel=1e-4)
    assert metrics["baseline/linear_extrapolation/rollout_5_rel_l2"] == pytest.approx(
        relative(line, u[:, 2:]), rel=1e-4
    )


def test_a_diverging_rollout_is_reported_at_its_step_and_never_averaged(tmp_path):
    u = np.ones((12, 14, 8)) * np.linspace(1, 1.1, 12)[:, None, None]
    problem = problem_for(
        save_hdf5(tmp_path / "a.h5", {"u": u, "t": np.arange(14)}), "data.split.test=3", "data.history=2"
    )
    spec = OperatorSpec(model=problem.recipe.model, task=problem.task)
    operator = opforge.Operator(spec, Network(spec.model, spec.task).state_dict())
    # One trajectory doubles at each step, and so passes ten times the truth at step 4.
    operator.network = lambda inputs: inputs[..., -1:] * torch.tensor([2.0] + [1] * (len(inputs) - 1))[:, None, None]
    findings = assess(operator, problem.parts["test"], 10)
    assert findings.rollouts.errors["model"] == pytest.approx([1 / 3, 1, 7 / 3])
    assert findings.losses()[0] == "The rollout diverges at step 4, and within 10 in 1 of 3 trajectories."
    assert findings.metrics()["rollout_diverged_step"] == 4
    assert "rollout_5_rel_l2" not in findings.metrics()


def test_a_loss_to_a_baseline_is_said_plainly(steady_model, tmp_path):
    result = opforge.evaluate(steady_model.model_uri, smoothing_pairs(tmp_path / "other.npz", offset=200), suites=[])
    assert result.losses[0].startswith("The model loses to the mean field on test")
    assert result.losses[0] in Page(result.report).text
    with pytest.raises(opforge.InputError, match="pairs.npz does not exist"):
        opforge.evaluate(steady_model.model_uri)


def test_users_names_stay_text(tmp_path):
    name, x = "<img src=x onerror=alert(1)> $a^$ é", random_inputs(20)
    np.savez(tmp_path / "<b>.npz", **{"x": x, name: x})
    data = {"uri": str(tmp_path / "<b>.npz"), "axes": "sample,x,y", "targets": [name]}
    page = Page(opforge.train({"data": data}, *TINY, "train.epochs=1").report)
    assert name in page.text
    assert not [tag for tag, attrs in page.tags if tag == "b" or "onerror" in attrs]


def test_unseen_geometries(tmp_path):
    data = {"simulate": {"equation": "poisson", "samples": 20, "points": 200, "shape": "ellipse-1.5"}, "grid": 16}
    model = opforge.train({"name": "ellipse", "data": data}, *TINY, "train.epochs=2").model_uri
    result = opforge.evaluate(model, suites="geometry,resolution", samples=4)
    assert {"geometry/shape_ellipse-2_rel_l2", "resolution/2x_rel_l2"} <= result.metrics.keys()
    assert "outside the model's domain" in result.skipped["geometry/shape_circle"]


def test_transfer_to_scalarflow_turns_renames_and_resamples(tmp_path):
    settings = {"samples": 3, "resolution": [6, 6, 8], "frames": 6, "tilt_x": 0.2, "tilt_y": 0}
    model = opforge.train(
        {"data": {"simulate": {"equation": "plume", **settings}}}, *TINY, "model.modes=2", "train.epochs=2"
    ).model_uri
    plume = opforge.simulate("plume", tmp_path / "plume", **settings | {"samples": 1})
    folder = tmp_path / "real/sim_000000/reconstruction"
    folder.mkdir(parents=True)
    for name, values in {
        "density": plume.read("smoke") * 10,
        "velocity": plume.read("velocity")[..., [0, 2, 1]],
    }.items():
        for number, frame in enumerate(values[0]):
            # Twice as fine, and stored as (z, y, x) with y up.
            finer = frame.repeat(2, 0).repeat(2, 1).repeat(2, 2).transpose(1, 2, 0, 3)
            np.savez_compressed(folder / f"{name}_{number:06d}.npz", data=finer)
    transfer = {
        "uri": str(tmp_path / "real"),
        "rename": {"density": "smoke"},
        "order": "x,z,y",
        "scale": {"smoke": 0.1},
    }
    [shipped] = StudyRunConfig.parse(load_settings("study-multiphysics-scalarflow")).study.evaluate.transfer
    assert (shipped.rename, ",".join(shipped.order)) == (transfer["rename"], transfer["order"])
    metrics = opforge.evaluate(model, plume.uri, suites="transfer", transfer=transfer).metrics
    assert metrics["transfer/1_rel_l2"] == pytest.approx(metrics["test_rel_l2"], rel=1e-4)


def test_changed_data_is_not_split_again(tmp_path):
    model = opforge.train(
        {"data": {"uri": str(smoothing_pairs(tmp_path / "moving.npz"))}}, *TINY, "train.epochs=1"
    ).model_uri
    smoothing_pairs(tmp_path / "moving.npz", samples=90)
    with pytest.raises(opforge.InputError, match="has changed since training"):
        opforge.evaluate(model)

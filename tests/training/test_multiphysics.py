import numpy as np
import pytest
import torch
import xarray
from hypothesis import given
from hypothesis import strategies as st

import opforge
from opforge.cluster.config import ClusterConfig
from opforge.training.config import Recipe
from opforge.training.feed import Feed
from opforge.training.multiphysics import MultiphysicsConfig, split_budget
from opforge.training.objective import Objective
from opforge.training.problem import prepare
from opforge.training.team import Team
from opforge.workflows.settings import load_settings
from opforge.workflows.sources import freeze, materialise
from support import TINY, fit_here, problem_for, waves

SIMULATE = {"equation": "diffusion-reaction", "samples": 8, "resolution": 12, "frames": 9, "duration": 1}


@pytest.fixture
def files(tmp_path):
    return waves(tmp_path / "full.nc", 10), waves(tmp_path / "basic.nc", 40, speed=0, seed=1)


def simulated_problem(*overrides):
    recipe = freeze(Recipe.parse(load_settings({"data": {"simulate": SIMULATE}}, [*TINY, *overrides])))
    return prepare(materialise(recipe, ClusterConfig()), torch.device("cpu"))


def test_budgets_worked_by_hand():
    assert split_budget(32, [3], None) == (16, [48])
    assert split_budget(64, [24], 6) == (51, [306])
    assert split_budget(12, [3, 9], None) == (6, [9, 27])
    assert split_budget(12, [3], 0) == (12, [0])


@given(st.integers(2, 500), st.lists(st.floats(0.5, 50), min_size=1, max_size=3), st.none() | st.floats(0, 30))
def test_the_budget_is_never_exceeded(budget, costs, ratio):
    full, counts = split_budget(budget, costs, ratio)
    assert full + sum(np.divide(counts, costs)) <= budget + 1e-6


@pytest.mark.parametrize("typed", ["1:3", "3", "2:6"])
def test_a_ratio_as_the_paper_writes_it(typed):
    assert MultiphysicsConfig.parse(load_settings(None, [f"ratio={typed}"])).ratio == 3


def test_the_basic_loss_reaches_the_backbone_and_its_own_head_only(files):
    problem = problem_for(files[0], f"multiphysics.data={files[1]}", "lr2.weight=1e-3")
    objective = Objective(problem, Team())
    terms = objective(next(Feed(problem, Team()).epoch(0, 0, True)), True)

    def reached(term):
        gradients = torch.autograd.grad(terms[term], list(objective.parameters()), retain_graph=True, allow_unused=True)
        names = [name for (name, _), g in zip(objective.named_parameters(), gradients, strict=True) if g is not None]
        return {".".join(name.split(".")[:2]) for name in names}

    assert reached("basic_loss") == {"network.backbone", "network.neck", "basic_heads.0"}
    assert reached("train_loss") == {"network.backbone", "network.neck", "network.head"}
    expected = terms["train_loss"] + 0.7 * terms["basic_loss"] + 1e-3 * terms["lr2_loss"]
    assert objective.total(terms).item() == pytest.approx(expected.item())


@pytest.mark.parametrize(("ratio", "full", "basic"), [("null", 4, 12), ("1", 6, 6), ("0", 8, None)])
def test_one_config_simulates_both_within_the_budget_and_holds_out_the_same(ratio, full, basic):
    problem = simulated_problem("multiphysics.cost=3", f"multiphysics.ratio={ratio}")
    assert len(problem.parts["train"].part.samples) == full
    assert [len(form.part.samples) for form in problem.forms] == [basic] * bool(basic)
    assert all(form.dataset.metadata["simulation"]["terms"] == ["diffusion"] for form in problem.forms)
    ours, plain = (next(each.parts["test"].sweep()).inputs for each in (problem, simulated_problem()))
    torch.testing.assert_close(ours, plain)


def test_the_papers_other_arms():
    forms = "[{terms: full, coarse: {resolution: 8, frames: 5}}, {coarse: {resolution: 8}}, reaction]"
    problem = simulated_problem(f"multiphysics.forms={forms}", "multiphysics.cost=3")
    made = [form.dataset.metadata["simulation"] for form in problem.forms]
    assert [(each["terms"], bool(each["coarse"])) for each in made] == [
        (["diffusion", "reaction"], True),
        (["diffusion"], True),
        (["reaction"], False),
    ]
    assert len({each["seed"] for each in made} | {0}) == 4


def test_a_measured_cost_is_frozen_and_the_heads_are_dropped():
    results = [
        opforge.train({"data": {"simulate": SIMULATE}}, *TINY, "train.epochs=2", f"multiphysics.ratio={r}")
        for r in (1, 0)
    ]
    joint, plain = (opforge.load(result.model_uri) for result in results)
    assert joint.spec.provenance["config"]["multiphysics"]["forms"][0]["cost"] > 0
    assert joint.parameter_count == plain.parameter_count
    assert results[0].metrics["train_basic_examples"] > 0 == results[1].metrics["train_basic_examples"]


def test_a_form_that_shares_its_initial_states_leaves_out_the_held_out_ones(tmp_path):
    full, basic = waves(tmp_path / "full.nc", 10), waves(tmp_path / "basic.nc", 10, speed=0)
    problem = problem_for(full, f"multiphysics.data={basic}")
    np.testing.assert_array_equal(problem.forms[0].part.samples, problem.parts["train"].part.samples)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data.isel(x=slice(0, 20)), "on a 20 grid"),
        (lambda data: data.assign(v=data.u).rename(u="w"), "needs an evolving field 'u'"),
        (lambda data: data.assign_coords(time=np.arange(20) * 0.3), "time step 0.3"),
        (lambda data: data.isel(time=slice(0, 3)), "too few for a history of 4"),
    ],
)
def test_a_form_that_does_not_fit_is_refused(files, tmp_path, spoil, message):
    xarray.load_dataset(files[0]).assign_coords(time=np.arange(20)).to_netcdf(tmp_path / "timed.nc")
    spoil(xarray.load_dataset(files[1])).to_netcdf(tmp_path / "spoilt.nc")
    with pytest.raises(opforge.InputError, match=f"spoilt.nc .*{message}"):
        problem_for(tmp_path / "timed.nc", f"multiphysics.data={tmp_path / 'spoilt.nc'}")


def test_a_cost_overrides_a_frozen_one():
    frozen = "multiphysics.forms={cost: 3}"
    assert len(simulated_problem(frozen, "multiphysics.cost=5").forms[0].part.samples) == 20


def test_a_file_has_no_cost_unless_one_is_stated(files):
    def cost(*stated):
        return freeze(problem_for(files[0], f"multiphysics.data={files[1]}", *stated).recipe).forms[0].cost

    assert (cost(), cost("multiphysics.cost=3")) == (None, 3)


def test_the_ratio_picks_from_a_users_file(files):
    assert (
        len(problem_for(files[0], f"multiphysics.data={files[1]}", "multiphysics.ratio=3").forms[0].part.samples) == 24
    )
    with pytest.raises(opforge.InputError, match="has 40 samples, but multiphysics asks for 48"):
        problem_for(files[0], f"multiphysics.data={files[1]}", "multiphysics.ratio=6")


@pytest.mark.parametrize(
    "model", ["{width: 8, modes: 6}", "{backbone: ffno, width: 8}", "{backbone: transformer, encoder_layers: 1}"]
)
def test_both_methods_train_every_backbone_together(files, model):
    settings = (
        f"model={model}",
        f"multiphysics.data={files[1]}",
        "multiphysics.joint_fraction=0.75",
        "lr2.weight=1e-3",
        "train.optimizer=adamw",
    )
    _, epochs = fit_here(files[0], *settings, "train.epochs=16")
    assert ["lr2_loss" in row for row in epochs.values()] == [True] * 8 + [False] * 8
    assert ["basic_loss" in row for row in epochs.values()] == [True] * 12 + [False] * 4
    assert epochs[16]["train_loss"] < epochs[1]["train_loss"] / 2
    assert epochs[12]["basic_loss"] < epochs[1]["basic_loss"] / 1.5

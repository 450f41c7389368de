import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from mlflow.utils.file_utils import local_file_uri_to_path

import opforge
from opforge.data.options import ReadOptions
from opforge.errors import RefusedError
from opforge.registry.champions import crown
from opforge.registry.models import find_version, version_numbers
from opforge.registry.store import connect
from opforge.workflows.held_out import held_out_data, unseen_by
from support import TINY, problem_for, random_inputs, register_copy, run_cli, smooth, smoothing_pairs


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    return smoothing_pairs(tmp_path_factory.mktemp("registry") / "gated.npz", samples=200)


@pytest.fixture(scope="module")
def good(pairs):
    return opforge.train({"data": {"uri": str(pairs)}}, *TINY, "train.steps=300").model_uri


@pytest.fixture
def name():
    return f"model-{uuid.uuid4().hex[:8]}"


def champion(name):
    return int(find_version(name).version)


def damage(name, version):
    folder = Path(local_file_uri_to_path(find_version(name, version).source))
    [path] = folder.rglob("weights.safetensors")
    path.write_bytes(path.read_bytes()[:-1] + b"x")


def test_only_a_better_version_is_promoted_and_rollbacks_retrace_the_way(good, name, pairs, capsys):
    for bias in (0.2, 0.1, 0.3, 0):
        register_copy(good, name, bias)
    change = opforge.promote(f"models:/{name}/2")
    tested = problem_for(pairs).parts["test"].part.samples
    x, y = (np.load(pairs)[key][tested] for key in "xy")
    for role, version in {"champion": 1, "candidate": 2}.items():
        error = opforge.load(f"models:/{name}/{version}").predict(x)[..., 0] - y
        assert change.errors[role] == pytest.approx(
            np.mean(np.linalg.norm(error, axis=(1, 2)) / np.linalg.norm(y, axis=(1, 2)))
        )

    code, _, error = run_cli(capsys, "models", "promote", name, "3")
    assert (code, champion(name)) == (1, 2)
    assert "loses to the champion" in error
    assert run_cli(capsys, "models", "promote", f"models:/{name}/3", "--force")[0] == 0
    assert json.loads(run_cli(capsys, "models", "promote", name, "--json")[1])["champion"] == f"models:/{name}/4"
    assert [opforge.rollback(name).champion[-1] for _ in range(3)] == ["3", "2", "1"]
    code, _, error = run_cli(capsys, "models", "rollback", name)
    assert (code, champion(name)) == (2, 1)
    assert "no earlier champion" in error


def test_a_version_that_loses_to_a_baseline_is_refused_even_if_it_beats_the_champion(good, name):
    for bias in (9, 3):
        register_copy(good, name, bias)
    with pytest.raises(RefusedError, match="loses to the mean field"):
        opforge.promote(name)


def test_training_samples_never_decide(good, name, pairs):
    for bias in (0.1, 0):
        register_copy(good, name, bias)
    parts = problem_for(pairs).parts
    unseen = np.concatenate([parts[part].part.samples for part in ("test", "calibration")])
    x, y = (np.load(pairs)[key][unseen] for key in "xy")
    errors = np.linalg.norm(opforge.load(good).predict(x)[..., 0] - y, axis=(1, 2)) / np.linalg.norm(y, axis=(1, 2))
    assert opforge.promote(name, pairs).errors["candidate"] == pytest.approx(errors.mean(), rel=1e-4)


def test_a_champion_that_answers_nan_is_replaced(good, name):
    for bias in (np.nan, 0):
        register_copy(good, name, bias)
    assert opforge.promote(name).champion == f"models:/{name}/2"


def test_other_data_can_decide(good, name, tmp_path):
    for bias in (0, 0.3):
        register_copy(good, name, bias)
    x = random_inputs(20, seed=4)
    np.savez(tmp_path / "new.npz", x=x, y=opforge.load(f"models:/{name}/2").predict(x)[..., 0] + 0.01 * smooth(x))
    assert opforge.promote(name, tmp_path / "new.npz").champion == f"models:/{name}/2"


def test_the_champions_training_samples_do_not_count(good, pairs, name):
    other = opforge.train(
        {"name": name, "data": {"uri": str(pairs)}}, *TINY, "train.epochs=1", "data.split={seed: 1, test: 100}"
    )
    examples = held_out_data(opforge.load(other.model_uri), None, ReadOptions())
    parts = problem_for(pairs).parts
    unused = {*parts["test"].part.samples, *parts["calibration"].part.samples}
    assert set(unseen_by(opforge.load(good), examples).part.samples) == unused & set(examples.part.samples)


def test_a_version_with_other_inputs_needs_force(good, evolving_model, name):
    register_copy(good, name)
    register_copy(evolving_model.model_uri, name)
    with pytest.raises(opforge.InputError, match="clients would break"):
        opforge.promote(name)
    assert opforge.promote(name, force=True).overruled


def test_a_damaged_version_never_becomes_the_champion(good, name):
    for bias in (0.1, 0, 0):
        register_copy(good, name, bias)
    opforge.promote(f"{name}/2")
    damage(name, "1")
    damage(name, "3")
    for change in (lambda: opforge.promote(name, force=True), lambda: opforge.rollback(name)):
        with pytest.raises(opforge.InputError, match="checksum"):
            change()
    assert champion(name) == 2


def test_a_comparison_with_a_former_champion_does_not_count(good, name):
    for _ in range(3):
        register_copy(good, name)
    connect().set_registered_model_alias(name, "champion", "3")
    with pytest.raises(opforge.InputError, match="meanwhile"):
        crown(find_version(name, "2"), replacing=find_version(name, "1"))


def test_concurrent_registrations_lose_nothing(good, name):
    operator = opforge.load(good)
    with ThreadPoolExecutor(8) as pool:
        uris = list(pool.map(lambda bias: register_copy(operator, name, bias), range(8)))
    assert (version_numbers(name), champion(name)) == (list(range(1, 9)), 1)
    biases = [float(opforge.load(uri).network.head.bias - operator.network.head.bias) for uri in uris]
    assert biases == pytest.approx(range(8))


def test_the_model_card(good, pairs, capsys):
    card = json.loads(run_cli(capsys, "models", "show", good, "--json")[1])
    run = connect().get_run(card["run_id"])
    assert (card["data"]["source"], card["aliases"]) == (str(pairs), ["champion"])
    assert card["metrics"]["test_rel_l2"] == run.data.metrics["test_rel_l2"]
    assert card["trust"]["error_bound"] == run.data.metrics["error_bound"]
    trained_on = np.load(pairs)["x"][problem_for(pairs).parts["train"].part.samples]
    assert card["trust"]["ranges"] == {"x": [trained_on.min(), trained_on.max()]}
    assert "width: 8" in run_cli(capsys, "models", "show", "gated")[1]

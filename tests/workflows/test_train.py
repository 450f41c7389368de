import json
import subprocess
import sys
from pathlib import Path

import mlflow
import numpy as np
import pytest
import xarray

import opforge
from opforge.registry.store import connect, tracking_uri
from processes import Job, run_json
from support import TINY, random_inputs, run_cli, smooth, smoothing_pairs


def test_the_model_answers_in_physical_units(steady_model):
    x = random_inputs(20, seed=1)
    error = opforge.load("models:/steady@champion").predict(x)[..., 0] - 100 - smooth(x)
    assert np.linalg.norm(error) < 0.2 * np.linalg.norm(smooth(x))


def test_the_run_records_how_the_model_was_made(steady_model):
    client = connect()
    run = client.get_run(steady_model.run_id)
    assert run.info.status == "FINISHED"
    assert (run.data.params["train.epochs"], run.data.params["model.modes"]) == ("30", "[4, 4]")
    assert run.data.tags["opforge_version"] == opforge.__version__
    assert run.data.tags["data_fingerprint"] == opforge.load(steady_model.model_uri).spec.provenance["data_fingerprint"]
    assert [point.step for point in client.get_metric_history(run.info.run_id, "val_rel_l2")] == list(range(1, 31))
    for name in ("gradient_share", "cosine_similarity", "retrieval_accuracy"):
        assert len(client.get_metric_history(run.info.run_id, f"lr2_{name}")) == 15
    assert Path(steady_model.figure).read_bytes().startswith(b"\x89PNG")
    files = {path.suffix for path in Path(steady_model.figure).parents[1].rglob("*")}
    assert not files & {".pkl", ".pt", ".pth", ".pickle"}


def test_every_offline_interface_gives_the_same_values(steady_model, tmp_path):
    x = random_inputs(3, (24, 15), seed=1)
    np.save(tmp_path / "x.npy", x)
    expected = opforge.load(steady_model.model_uri).predict(x)
    run_json("predict", steady_model.model_uri, tmp_path / "x.npy", "--out", tmp_path / "y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), expected)
    script = (
        "import sys, mlflow, numpy; mlflow.set_tracking_uri(sys.argv[1]);"
        "model = mlflow.pyfunc.load_model('models:/steady@champion');"
        "numpy.save('z.npy', model.predict(numpy.load('x.npy')[..., None]))"
    )
    subprocess.run([sys.executable, "-c", script, tracking_uri()], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "z.npy"), expected)


def test_a_rollout_from_a_file_opens_in_xarray(evolving_model, tmp_path, capsys):
    data = opforge.simulate("burgers", tmp_path / "data", samples=2, resolution=32, frames=2, duration=0.1, seed=5)
    out = tmp_path / "rollout.nc"
    assert run_cli(capsys, "predict", evolving_model.model_uri, data.uri, "--out", out, "--steps", 3)[0] == 0
    expected = opforge.load(evolving_model.model_uri).rollout(data.read("u"), 3, {"viscosity": 0.1})
    with xarray.open_dataset(out) as result:
        np.testing.assert_array_equal(result["u"].transpose("sample", "time", "x"), expected[..., 0])
        np.testing.assert_allclose(result["time"], [0.2, 0.3, 0.4])
        np.testing.assert_allclose(result["x"], np.arange(32) * np.pi / 16)
    served = mlflow.pyfunc.load_model(str(Path(evolving_model.figure).parents[1] / "model"))
    given = {"u": data.read("u"), "viscosity": np.full(2, 0.1, np.float32)}
    np.testing.assert_array_equal(served.predict(given, {"steps": 3}), expected)


def test_the_test_error_is_as_defined_and_the_logged_config_repeats_the_run(tmp_path, capsys):
    train, test = smoothing_pairs(tmp_path / "train.npz"), smoothing_pairs(tmp_path / "test.npz", 7, (18, 15), 1)
    code, out, _ = run_cli(
        capsys, "train", "--data", train, "--test", test, "--name", "twice", "--json", *TINY, "train.epochs=2"
    )
    first, stored = json.loads(out), np.load(test)
    error = opforge.load(first["model_uri"]).predict(stored["x"])[..., 0] - stored["y"]
    expected = np.mean(np.linalg.norm(error, axis=(1, 2)) / np.linalg.norm(stored["y"], axis=(1, 2)))
    assert (code, first["metrics"]["test_rel_l2"]) == (0, pytest.approx(expected, rel=1e-5))

    again = opforge.train(Path(first["figure"]).parents[1] / "config.yaml")
    assert again.metrics["test_rel_l2"] == first["metrics"]["test_rel_l2"]
    listed = json.loads(run_cli(capsys, "models", "list", "--json")[1])["models"]
    assert [(row["version"], row["aliases"]) for row in listed if row["name"] == "twice"] == [
        (1, ["champion"]),
        (2, []),
    ]


def test_a_simulated_run_repeats_from_its_logged_config(evolving_model):
    again = opforge.train(Path(evolving_model.figure).parents[1] / "config.yaml", "name=evolving-again")
    assert again.metrics["test_rel_l2"] == evolving_model.metrics["test_rel_l2"]


def test_a_diverged_run_fails_and_registers_nothing(tmp_path, capsys):
    pairs = smoothing_pairs(tmp_path / "diverging.npz")
    code, out, err = run_cli(capsys, "train", "--data", pairs, "--json", *TINY, "train.learning_rate=1e20")
    assert (code, out) == (1, "")
    assert "epoch 1, step 3" in err
    [run] = connect().search_runs([connect().get_experiment_by_name("diverging").experiment_id])
    assert run.info.status == "FAILED"
    with pytest.raises(opforge.InputError, match="no model 'diverging'"):
        opforge.load("models:/diverging/1")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train"], "nothing to train on"),
        (["train", "burger"], "Did you mean 'burgers'"),
        (["train", "pairs.npz"], "--data"),
        (["train", "--data", "absent.npz"], "absent.npz does not exist"),
        (["train", "--data", "pairs.npz", "model.modes=32"], "at most [6, 5]"),
        (["train", "--data", "pairs.npz", "--test", "line.npz"], "not on a 2D grid"),
        (["train", "--data", "pairs.npz", "data.targets=z"], "no field 'z'"),
        (["simulate", "burger", "--out", "new"], "Did you mean 'burgers'"),
        (["simulate", "darcy", "--out", "pairs.npz"], "already exists"),
        (["predict", "models:/steady/99", "pairs.npz", "--out", "y.npy"], "no version or alias '99'"),
        (["predict", "models:/steady@best", "pairs.npz", "--out", "y.npy"], "no version or alias 'best'"),
        (["predict", "nowhere", "pairs.npz", "--out", "y.npy"], "not a model"),
        (["predict", "models:/steady/1", "line.npz", "--out", "y.npy"], "not on a 2D grid"),
        (["predict", "models:/steady/1", "pairs.npz", "--out", "y.csv"], ".npy"),
        (["predict", "models:/steady/1", "pairs.npz", "--out", "y.npy", "--steps", "2"], "steady"),
    ],
)
def test_bad_input_exits_2_before_any_run(steady_model, tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    smoothing_pairs("pairs.npz")
    smoothing_pairs("line.npz", grid=(16,))
    code, out, err = run_cli(capsys, *arguments)
    assert (code, out) == (2, "")
    assert message in err
    assert connect().get_experiment_by_name("pairs") is None
    assert sorted(path.name for path in tmp_path.iterdir()) == ["line.npz", "pairs.npz"]


def test_racing_first_runs_share_one_database(tmp_path):
    command = [sys.executable, "-m", "opforge", "models", "list"]
    env = {"OPFORGE_HOME": str(tmp_path / "new home")}
    with Job(command, env) as first, Job(command, env) as second:
        assert (first.process.wait(), second.process.wait()) == (0, 0)
    assert run_json("models", "list", env=env) == {"models": []}

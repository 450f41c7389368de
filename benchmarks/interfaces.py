"""Each feature through each interface, on small and large inputs; then what surrounds a training step.

Usage: python benchmarks/interfaces.py [features] [jobs] [startup] [overheads] [growth]
"""

import os
import secrets
import statistics
import subprocess
import time
from functools import partial
from unittest.mock import patch

import httpx
import numpy as np

import opforge
from load import to_npy
from opforge import onednn
from opforge.registry.store import connect
from opforge.training.loop import _Loop
from opforge.training.reporter import Silent
from opforge.training.team import Team
from problems import problem_of
from processes import OPFORGE, run_json, running_endpoint, scratch_home
from services import MLFLOW_PASSWORD, mlflow_server, ray_cluster, submit
from timing import interleaved, peak_of, run_parts

STEPS = "train.steps=20"
# Sizes that no default was tuned on: samples, and the grid in 1D, 2D and 3D.
SIZES = {"small": (30, 100, [30, 22], [10, 10, 14]), "large": (400, 2000, [120, 90], [26, 26, 36])}


def timed(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def row(feature, **calls):
    print(f"  {feature}: " + ", ".join(f"{name} {timed(call):.3g} s" for name, call in calls.items()), flush=True)


def features(home):
    opforge.train("burgers", "data.simulate.samples=4", STEPS)  # Python's times leave out the imports
    with running_endpoint("--replicas", 1) as server, httpx.Client(base_url=server.url, timeout=300) as client:
        for size, shapes in SIZES.items():
            print(size, shapes)
            _features(home / size, client, *shapes)


def _features(home, client, samples, line, plane, box):
    def train(feature, data, *settings, with_cli=False):
        config, name = {"data": {"uri": str(home / data)}}, f"{home.name}-{feature.replace(' ', '-')}"
        calls = {"Python": partial(opforge.train, config, f"name={name}", STEPS, *settings)}
        calls |= {"CLI": partial(run_json, "train", "--data", home / data, STEPS, *settings)} if with_cli else {}
        row(f"train {feature}, 20 steps, scored and registered", **calls)
        return name

    def predict(feature, name, inputs, steps=None):
        model, options = f"models:/{name}/1", ["--steps", steps] if steps else []
        np.save(home / "inputs.npy", inputs)
        client.get(f"/v2/models/{name}/ready").raise_for_status()
        post = partial(
            client.post, f"/v2/models/{name}/infer", content=to_npy(inputs), params={"steps": steps} if steps else {}
        )
        row(
            feature,
            Python=partial(opforge.load(model).answer, inputs, steps),
            HTTP=lambda: post().raise_for_status(),
            CLI=partial(run_json, "predict", model, home / "inputs.npy", "--out", home / "outputs.npy", *options),
        )

    row(
        "simulate Darcy",
        Python=partial(opforge.simulate, "darcy", home / "2d", samples=samples, resolution=plane),
        CLI=partial(
            run_json, "simulate", "darcy", "--out", home / "again", "--samples", samples, f"resolution={plane}"
        ),
    )
    opforge.simulate("burgers", home / "1d", samples=samples // 4, resolution=line)
    opforge.simulate("plume", home / "3d", samples=5, resolution=box, frames=9)
    for terms in ("full", "basic"):
        opforge.simulate("diffusion-reaction", home / terms, samples=6, resolution=plane, frames=21, terms=terms)
    row(
        "read",
        Python=lambda: opforge.open_dataset(home / "2d").read("a"),
        CLI=partial(run_json, "inspect", home / "2d"),
    )
    steady = train("2D", "2d", with_cli=True)
    for backbone in ("fno", "ffno", "transformer"):
        train(backbone, "2d", f"model={backbone}")
    train("LR2", "2d", "lr2.weight=1e-3")
    evolving = train(
        "multiphysics", "full", f"multiphysics.data={home / 'basic'}", "multiphysics.joint_fraction=1", "data.history=2"
    )
    train("1D", "1d")
    train("3D", "3d")
    search = ["--data", home / "2d", STEPS, "search={trials: 2, space: {train.learning_rate: [1e-3, 1e-2]}}"]
    row("tune, 2 trials", CLI=partial(run_json, "tune", *search))
    row(
        "evaluate",
        Python=partial(opforge.evaluate, f"models:/{steady}/1"),
        CLI=partial(run_json, "evaluate", f"models:/{steady}/1"),
    )
    predict(f"predict {samples // 4} samples", steady, opforge.open_dataset(home / "2d").read("a")[: samples // 4])
    history = np.random.default_rng(0).standard_normal((1, 2, *plane, 2), np.float32)
    predict("roll out 50 steps", evolving, history, 50)


def _first_step(name, start):
    """Until the first epoch, of one step, has been validated and logged."""
    started = time.time()
    start("--name", name, "train.steps=20", "train.epochs=20")
    [run] = connect().search_runs([connect().get_experiment_by_name(name).experiment_id])
    return min(point.timestamp for point in connect().get_metric_history(run.info.run_id, "train_loss")) / 1e3 - started


def _pairs(home, samples):
    return opforge.simulate("darcy", home / f"pairs-{samples}", samples=samples, resolution=32).uri


def jobs(home):
    storage, data = (home / "shared").as_uri(), f"file://{_pairs(home, 100)}"
    with mlflow_server(storage) as port:
        env = {
            "OPFORGE_STORAGE": storage,
            "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}",
            "MLFLOW_TRACKING_USERNAME": "admin",
            "MLFLOW_TRACKING_PASSWORD": MLFLOW_PASSWORD,
            "RAY_AUTH_TOKEN": secrets.token_hex(),
        }
        with patch.dict(os.environ, env), ray_cluster(home, env) as cluster:

            def job(*arguments):
                done = submit(cluster, *arguments)
                assert done.returncode == 0, done.stdout

            print("ray job submit, on a running cluster")
            row(
                "simulate",
                job=partial(job, "simulate", "darcy", "--out", f"{storage}/made", "--samples", 30, "resolution=32"),
            )
            row(
                "train",
                job=lambda: print(f"  first step: {_first_step('job', partial(job, 'train', '--data', data)):.1f} s"),
            )
            row("evaluate", job=partial(job, "evaluate", "models:/job/1"))


def startup(home):
    ask = partial(subprocess.run, [*OPFORGE, "--help"], stdout=subprocess.DEVNULL, check=True)
    print(f"opforge --help: {interleaved({'help': ask})['help']:.2f} s")
    times = [_first_step(f"start-{n}", partial(run_json, "train", "--data", _pairs(home, 100))) for n in range(3)]
    print(f"opforge train, until its first step: {statistics.median(times):.1f} s")


def overheads(_):
    for preset, steps in {"burgers": 630, "darcy": 250}.items():
        loop = _Loop(problem_of(preset, "lr2.weight=1e-3"), Silent(), Team(), None)
        portions, objective = next(loop.feed.epoch(0, 0, False)), loop.state.objective

        def bare(aligning, portions=portions, objective=objective, optimizer=loop.state.optimizer):
            with onednn.all_products:
                for _ in range(10):  # SOAP renews its bases every ten steps
                    objective.total(objective(portions, aligning)).backward()
                    optimizer.step(0.5, 0)

        rivals = {aligning: partial(bare, aligning) for aligning in (False, True)}
        before = interleaved(rivals, rounds=5, warmup=1)
        whole = opforge.train(preset, f"train.steps={steps}").metrics
        after = interleaved(rivals, rounds=5, warmup=1)
        plain, aligned = ((before[aligning] + after[aligning]) / 20 for aligning in rivals)
        share = plain * whole["train_steps"] / whole["train_seconds"]
        print(
            f"{preset}: a step takes {1e3 * plain:.1f} ms, LR² adds {aligned / plain - 1:.0%}, "
            f"and training has {share:.0%} of its throughput"
        )


def growth(home):
    for samples in (500, 5000):
        command = [*OPFORGE, "train", "--data", _pairs(home, samples), "train.epochs=1"]
        started = time.perf_counter()
        peak = peak_of(command)
        print(f"one epoch on {samples} samples: {time.perf_counter() - started:.1f} s, {peak / 1e6:.0f} MB at the peak")


if __name__ == "__main__":
    with scratch_home() as home:
        run_parts([features, jobs, startup, overheads, growth], home)

"""Scaling over workers, the overhead of a trial, and runs that are killed at random.

Usage: python benchmarks/cluster.py [scaling] [trials] [kills]
"""

import random
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from opforge.registry.store import connect
from processes import OPFORGE, run_json, scratch_home
from timing import run_parts

TINY = ["model.width=8", "model.layers=2", "model.modes=4", "model.projection=16"]


def pairs(folder, samples, size):
    x = np.random.default_rng(0).standard_normal((samples, size, size), np.float32)
    np.savez(path := Path(folder, f"pairs-{size}.npz"), x=x, y=x.cumsum(axis=1))
    return path


def scaling(folder):
    """From the end of the first epoch on, when the workers have warmed up."""
    data = ["--data", pairs(folder, 660, 64), "data.split={validation: 10, test: 10, calibration: 0}", "train.epochs=4"]
    data += ["model=fno", "lr2.weight=1e-3"]
    for batch in (16, 64):
        rates = []
        for workers in (1, 2):
            settings = [f"train.batch_size={batch}", f"cluster.workers={workers}", "cluster.cpus_per_worker=1"]
            run_id = run_json("train", *data, *settings, env={"OMP_NUM_THREADS": "1"})["run_id"]
            ends = sorted(point.timestamp / 1e3 for point in connect().get_metric_history(run_id, "train_loss"))
            rates.append(640 * (len(ends) - 1) / (ends[-1] - ends[0]))
        one, two = rates
        print(f"64², batch {batch}: {one:.0f} samples/s on one worker, {two:.0f} on two ({two / one:.2f}×)")


def trials(folder):
    """Trials of one step each, one at a time, so that their time is all overhead."""
    search = [
        "--data",
        pairs(folder, 20, 12),
        *TINY,
        "train.epochs=1",
        "search.concurrent=1",
        "search.space.seed=[0,1,2]",
    ]
    seconds = {}
    for count in (2, 32):
        started = time.perf_counter()
        run_json("tune", *search, f"search.trials={count}")
        seconds[count] = time.perf_counter() - started
    print(f"{(seconds[32] - seconds[2]) / 30:.2f} s for each further trial; {seconds[2]:.0f} s for a search of two")


def kills(folder, count=20):
    start = ["train", "--data", pairs(folder, 200, 12), *TINY, "train.epochs=500", "checkpoint.seconds=0.05"]
    straight, arguments, rng = run_json(*start), start, random.Random(0)
    for _ in range(count):
        with subprocess.Popen([*OPFORGE, *map(str, arguments)], stderr=subprocess.PIPE, text=True) as process:
            run_id = next(found[1] for line in process.stderr if (found := re.match(r"Run (\w+)\.", line)))
            time.sleep(rng.uniform(0, 1.5))
            assert process.poll() is None, "the run ended before it could be killed"
            process.kill()
        arguments = ["train", "--resume", run_id]
    resumed = run_json(*arguments)
    weights = [
        Path(each["report"]).with_name("model").joinpath("data/operator/weights.safetensors").read_bytes()
        for each in (straight, resumed)
    ]
    print(f"after {count} kills: {resumed['model_uri']}, same weights as without: {weights[0] == weights[1]}")
    sys.exit(weights[0] != weights[1])


if __name__ == "__main__":
    with scratch_home() as home:
        run_parts([scaling, trials, kills], home)

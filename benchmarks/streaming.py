"""Training from S3 with 20 ms added to each request. Needs SeaweedFS's `weed` on the PATH.

PyTorch gets one thread, because the S3 server and the proxy need the other core.
Usage: python benchmarks/streaming.py [epochs] [reads] [memory]
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import s3fs
import torch

import s3
from opforge.training.config import Recipe
from opforge.training.loop import fit
from opforge.training.problem import prepare
from opforge.training.team import Team
from timing import peak_of, run_parts

SAMPLE_BYTES = 2 * 4 * 64 * 64


def upload(folder, samples):
    path = Path(folder, f"pairs-{samples}.h5")
    with h5py.File(path, "w") as file:
        for name in "xy":
            file[name] = np.random.default_rng(0).standard_normal((samples, 64, 64), np.float32)
    s3fs.S3FileSystem().put(str(path), f"{s3.BUCKET}/{path.name}")
    return str(path), f"s3://{s3.BUCKET}/{path.name}"


def problem_for(uri, epochs=1, **data):
    return prepare(
        Recipe.parse({"data": {"uri": uri, **data}, "model": "fno", "train": {"epochs": epochs}}),
        torch.device("cpu"),
    )


class Stopwatch:
    """Each epoch's seconds, from the moment that the model is ready, and the proxy's counts at its end."""

    def __init__(self, proxy):
        self.proxy, self.marks = proxy, []

    def progress(self, fraction, status):
        self.marks = self.marks or [(time.perf_counter(), 0, 0)]

    def epoch(self, number, metrics):
        self.marks.append((time.perf_counter(), self.proxy.gets.value, self.proxy.sent.value))


def epochs(folder, proxy):
    samples, (local, remote) = 3000, upload(folder, 3000)
    seconds = {}
    for name, uri, count, memory in [
        ("memory", local, 1, "4GB"),
        ("S3", remote, 2, "64MB"),
        ("memory again", local, 1, "4GB"),
    ]:
        proxy.reset()
        watch, started = Stopwatch(proxy), time.perf_counter()
        problem = problem_for(uri, count, memory=memory)
        fit(problem, watch, Team())
        (first, _, _), (end, gets, sent), *later = watch.marks
        seconds[name] = end - first
        print(f"{name}: first step after {first - started:.1f} s, then the first epoch in {end - first:.1f} s")
        if later:
            used = (samples - len(problem.parts["test"])) * SAMPLE_BYTES
            print(f"  {gets} requests, {sent / used:.2f}× the bytes used; second epoch {later[0][1] - gets} requests")
    print(f"cold throughput: {(seconds['memory'] + seconds['memory again']) / 2 / seconds['S3']:.0%} of in-memory")


def reads(folder, proxy):
    samples, (_, remote) = 4000, upload(folder, 4000)
    examples, started = problem_for(remote, memory="64MB").parts["train"], time.perf_counter()
    ours = sum(map(len, examples.batches(examples.shuffled(16, np.random.default_rng(0))))) / (
        time.perf_counter() - started
    )
    print(f"opforge: {ours:.0f} shuffled samples/s")
    # Caches that fit the same 64 MB, of which larger blocks and whole files would not.
    blocks = [
        {"cache_type": "blockcache", "block_size": size, "cache_options": {"maxblocks": 64_000_000 // size}}
        for size in (1 << 18, 1 << 20, 1 << 22)
    ]
    for options in [{}, {"cache_type": "none"}, *blocks]:
        with s3fs.S3FileSystem().open(remote, **options) as stream, h5py.File(stream) as file:
            x, y, started, count = file["x"], file["y"], time.perf_counter(), 0
            for count, index in enumerate(np.random.default_rng(0).permutation(samples), 1):  # noqa: B007
                x[index], y[index]
                if time.perf_counter() - started > 6:
                    break
            rate = count / (time.perf_counter() - started)
        print(f"h5py over s3fs {options or 'defaults'}: {rate:.1f} samples/s ({ours / rate:.0f}×)")


def memory(folder, proxy):
    budget = ["data.memory=16MB", "data.cache=16MB", "model.width=4", "model.layers=1", "model.projection=4"]
    for samples in (1000, 10000):
        command = [
            sys.executable,
            "-m",
            "opforge",
            "train",
            "--data",
            upload(folder, samples)[1],
            "train.epochs=1",
            *budget,
        ]
        with tempfile.TemporaryDirectory() as home:
            peak = peak_of(command, env=os.environ | {"OPFORGE_HOME": home})
            cache = sum(path.stat().st_size for path in Path(home, "cache").iterdir())
        print(
            f"{samples * SAMPLE_BYTES / 1e6:.0f} MB of data: peak memory {peak / 1e6:.0f} MB, "
            f"cache {cache / 1e6:.0f} MB"
        )


if __name__ == "__main__":
    torch.set_num_threads(1)
    with s3.seaweedfs() as port, s3.Proxy(port) as proxy, tempfile.TemporaryDirectory() as folder:
        os.environ.update(s3.environment(proxy.port), OPFORGE_HOME=folder)
        s3fs.S3FileSystem().mkdir(s3.BUCKET)
        proxy.delay.value = 0.02
        run_parts([epochs, reads, memory], folder, proxy)

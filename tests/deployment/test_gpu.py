"""Run these on a GPU machine with `pytest -m gpu`."""

import httpx
import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import opforge
from load import NPY, from_npy, to_npy
from opforge.training import loop
from opforge.training.problem import prepare
from opforge.training.reporter import Silent
from opforge.training.team import Team
from processes import run_json, running_endpoint
from support import TINY, problem_for, random_inputs, smoothing_pairs, waves

GPU = pytest.mark.gpu


class NoReading(TorchDispatchMode):
    """Refuses what would make a GPU's host wait for a value."""

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        assert function.overloadpacket.__name__ not in ("_local_scalar_dense", "nonzero", "equal", "masked_select")
        return function(*arguments, **(options or {}))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=GPU)])
def test_a_step_never_waits_for_the_device(tmp_path, device):
    path, form = (waves(tmp_path / f"{seed}.nc", 10, 8, (12, 12), seed=seed) for seed in (0, 1))
    methods = ["lr2.weight=1", f"multiphysics.data={form}", "data.augment=swap-xy", "train.input_noise=0.1"]
    problem = prepare(problem_for(path, *methods, "train.batch_size=2").recipe, torch.device(device))
    running = loop._Loop(problem, Silent(), Team(), None)
    steps = running.feed.epoch(0, 0, with_forms=True)
    running.train_step(next(steps), aligning=True, progress=0.5)
    with NoReading():
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("error")
        try:
            for _ in range(12):
                running.train_step(next(steps), aligning=True, progress=0.5)
        finally:
            if device == "cuda":
                torch.cuda.set_sync_debug_mode("default")
    assert running.state.losses[:13].all()


@GPU
@pytest.mark.parametrize("precision", ["float32", "tf32", "bfloat16"])
def test_a_gpu_learns_what_a_cpu_does(tmp_path, precision):
    config = {"data": {"uri": str(smoothing_pairs(tmp_path / "pairs.npz"))}, "train": {"epochs": 10}}
    cpu = opforge.train(config, *TINY, "cluster.gpu=false").metrics["test_rel_l2"]
    gpu = opforge.train(config, *TINY, "cluster.gpu=true", f"train.precision={precision}").metrics["test_rel_l2"]
    assert gpu == pytest.approx(cpu, rel=0.3)


@pytest.mark.gpu(count=2)
def test_two_workers_over_nccl_match_one(tmp_path):
    settings = ["--data", smoothing_pairs(tmp_path / "pairs.npz"), *TINY, "train.epochs=3", "train.optimizer=adamw"]
    one, two = (
        run_json("train", *settings, "lr2.weight=0.1", "cluster.gpu=true", f"cluster.workers={count}")["metrics"]
        for count in (1, 2)
    )
    assert two["test_rel_l2"] == pytest.approx(one["test_rel_l2"], rel=1e-2)


@GPU
def test_a_gpu_replica_answers_as_a_cpu_does(steady_model):
    inputs = random_inputs(3)
    with running_endpoint("--gpus", 1) as server:
        reply = httpx.post(f"{server.url}/v2/models/steady/infer", content=to_npy(inputs), headers=NPY, timeout=120)
    np.testing.assert_allclose(from_npy(reply.content), opforge.load(steady_model.model_uri).predict(inputs), rtol=1e-4)

import io
import json
import os

import httpx
import numpy as np
import pytest

import opforge
from opforge.ports import free_port
from processes import OPFORGE, Job, run_json
from support import random_inputs, smoothing_pairs

PLUGIN = """
import opforge, torch

class MLPConfig(opforge.BackboneConfig):
    backbone: str = "mlp"

    def build(self, task):
        layers = [torch.nn.Linear(task.input_channels, self.width), torch.nn.GELU(), torch.nn.Dropout(0.1)]
        return torch.nn.Sequential(*layers)
"""


def test_an_installed_backbone_trains_on_workers_and_is_served(tmp_path):
    (tmp_path / "own.py").write_text(PLUGIN)
    (info := tmp_path / "own-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: own\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[opforge.backbones]\nmlp = own:MLPConfig\n")
    env, x = {"PYTHONPATH": f"{tmp_path}{os.pathsep}{os.environ['PYTHONPATH']}"}, random_inputs(2)
    np.save(tmp_path / "x.npy", x)

    settings = ("model.backbone=mlp", "train.epochs=3", "cluster.workers=2")
    model = run_json("train", "--data", smoothing_pairs(tmp_path / "plugged.npz"), *settings, env=env)["model_uri"]
    run_json("predict", model, tmp_path / "x.npy", "--out", tmp_path / "y.npy", env=env)
    with Job([*OPFORGE, "serve", "--port", free_port(), "--json"], env) as job:
        url, body = json.loads(job.process.stdout.readline())["url"], (tmp_path / "x.npy").read_bytes()
        reply = httpx.post(
            f"{url}/v2/models/plugged/infer", content=body, headers={"Content-Type": "application/x-npy"}, timeout=60
        )
    np.testing.assert_array_equal(np.load(io.BytesIO(reply.content)), np.load(tmp_path / "y.npy"))
    with pytest.raises(opforge.InputError, match="no backbone 'mlp'.*opforge.backbones"):
        opforge.load(model)

"""Helpers that several test modules share."""

import signal

import numpy as np
import torch
import xarray
from scipy.ndimage import gaussian_filter

import opforge
from opforge.training.config import Recipe
from opforge.training.loop import fit
from opforge.training.problem import prepare
from opforge.training.reporter import Silent
from opforge.training.team import Team
from opforge.workflows.settings import load_settings
from opforge.workflows.sources import freeze

TINY = ("model.width=8", "model.layers=2", "model.modes=4", "model.projection=16")


def smooth(x):
    return gaussian_filter(x, sigma=(0, *[1.5] * (x.ndim - 1)), mode="wrap")


def random_inputs(samples, grid=(12, 10), seed=0):
    return smooth(np.random.default_rng(seed).standard_normal((samples, *grid))).astype(np.float32)


def smoothing_pairs(path, samples=80, grid=(12, 10), offset=0):
    x = random_inputs(samples, grid)
    np.savez(path, x=x, y=smooth(x) + offset)
    return path


def waves(path, samples=30, frames=20, grid=(24,), speed=0.4, damping=0.01, seed=0):
    """Smooth periodic trajectories of ∂u/∂t = −speed ∂u/∂x + damping Δu, solved exactly."""
    axes = tuple(range(-len(grid), 0))
    k = np.meshgrid(*(2 * np.pi * np.fft.fftfreq(size) for size in grid), indexing="ij")
    rate = -1j * speed * k[0] - damping * sum(each**2 for each in k)
    spectrum = np.fft.fftn(random_inputs(samples, grid, seed), axes=axes)[:, None]
    u = np.fft.ifftn(spectrum * np.exp(np.multiply.outer(np.arange(frames), rate)), axes=axes).real
    xarray.Dataset({"u": (("sample", "time", *"xyz"[: len(grid)]), u.astype(np.float32))}).to_netcdf(path)
    return path


class Recorder(Silent):
    def __init__(self):
        self.epochs = {}

    def epoch(self, number, metrics):
        self.epochs[number] = metrics


def problem_for(uri, *overrides):
    tiny = () if any(override.startswith("model=") for override in overrides) else TINY
    recipe = Recipe.parse(load_settings({"data": {"uri": str(uri)}}, [*tiny, *overrides]))
    return prepare(freeze(recipe), torch.device("cpu"))


def fit_here(uri, *overrides):
    recorder = Recorder()
    return fit(problem_for(uri, *overrides), recorder, Team()), recorder.epochs


def run_cli(capsys, *arguments):
    """The exit code, stdout and stderr of the command, run in this process."""
    from opforge.cli.main import main

    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code, *capsys.readouterr()
    finally:
        signal.signal(signal.SIGTERM, on_terminate)


def register_copy(model, name, bias=0):
    """A new version, whose predictions are off by `bias` times the targets' spread."""
    from opforge.registry.models import register
    from opforge.registry.runs import start_run

    original = model if isinstance(model, opforge.Operator) else opforge.load(model)
    weights = original.network.state_dict()
    copy = opforge.Operator(original.spec, weights | {"head.bias": weights["head.bias"] + bias})
    return register(start_run(name, {}), copy, name)

"""The error bound's coverage on fresh data, and three ways to tell that an input is out of distribution.

Usage: python benchmarks/trust.py [burgers] [darcy] [poisson]
"""

import numpy as np
import safetensors.torch
import torch
from sklearn.metrics import roc_auc_score
from torch.nn.functional import cosine_similarity

import opforge
from opforge.data.roles import conform
from opforge.evaluation.suites import stage1_modules
from opforge.metrics.errors import relative_l2
from opforge.models.novelty import Gaussian
from opforge.physics.resampling import resample_grid
from opforge.registry.runs import find_run
from opforge.workflows.held_out import whole
from opforge.workflows.publish import STAGE1_FILE
from processes import scratch_home
from timing import interleaved, run_parts

FRESH, SHIFTED = 1000, 128


def corruptions(task, inputs):
    """The truth stays the clean input's. The last two kinds had no part in the choice of the detector."""
    fields = torch.tensor([channel != task.mask_channel for channel in range(task.input_channels)])
    coarse = task.grid.resized([size // 4 for size in task.grid.shape])
    gap = torch.ones_like(inputs)
    gap[(slice(None), *(slice(3 * size // 8, size // 2) for size in task.grid.shape))] = 0
    changed = {
        f"noise {level}": inputs + level * inputs.flatten(0, -2).std(dim=0) * torch.randn_like(inputs)
        for level in (0.03, 0.1, 0.3)
    }
    changed["held out: a gap of zeros"] = inputs * gap
    changed["held out: from a coarse grid"] = resample_grid(resample_grid(inputs, task.grid, coarse), coarse, task.grid)
    return {name: torch.where(fields, values, inputs) for name, values in changed.items()}


def detectors(operator, run_id, seen):
    network, encoders = stage1_modules(operator, safetensors.torch.load(find_run(run_id).read_file(STAGE1_FILE)))

    def pooled(inputs):
        return operator.network.features(inputs).flatten(1, -2).mean(dim=1).double().numpy()

    def reciprocity(inputs):
        features = network.features(inputs)
        return -cosine_similarity(*encoders(features, network.outputs(features, inputs, network.head)).unbind(1))

    latent = Gaussian.fit(np.concatenate([pooled(rows) for rows in seen.split(32)]), len(seen))
    return {
        "inputs": lambda inputs: operator.spec.trust.novelty(operator.task, inputs),
        "latent": lambda inputs: latent.distance(pooled(inputs)),
        "reciprocity": reciprocity,
    }


def compare(home, equation, shifts, *overrides):
    result = opforge.train({"data": {"simulate": equation}}, "lr2.weight=1e-3", *overrides)
    operator, folders = opforge.load(result.model_uri), (home / f"{equation['equation']}-{n}" for n in range(100))

    def simulate(**changes):
        keys = equation | changes
        dataset = conform(opforge.simulate(keys.pop("equation"), next(folders), **keys), operator.task)
        batches = list(whole(operator, dataset).sweep())
        return torch.cat([batch.inputs for batch in batches]), torch.cat([batch.targets for batch in batches])

    @torch.no_grad()
    def each(function, inputs):
        return torch.cat([torch.as_tensor(function(rows)) for rows in inputs.split(32)])

    inputs, truth = simulate(seed=1, samples=FRESH)
    scorers = detectors(operator, result.run_id, simulate(seed=2)[0])
    errors, scores = (
        relative_l2(each(operator.network, inputs), truth),
        {n: each(f, inputs) for n, f in scorers.items()},
    )
    covered, flagged = (
        (errors <= operator.spec.trust.error_bound).double().mean(),
        (scores["inputs"] > 1).double().mean(),
    )
    print(f"{equation}: error {errors.mean():.2g}, coverage {covered:.1%}, false flags {flagged:.1%}")
    cases = {str(shift): simulate(seed=3, samples=SHIFTED, **shift) for shift in shifts}
    cases |= {name: (values, truth[:SHIFTED]) for name, values in corruptions(operator.task, inputs[:SHIFTED]).items()}
    for case, (shifted, target) in cases.items():
        growth, labels = (
            relative_l2(each(operator.network, shifted), target).mean() / errors.mean(),
            np.arange(FRESH + SHIFTED) >= FRESH,
        )
        areas = {n: roc_auc_score(labels, torch.cat([scores[n], each(f, shifted)])) for n, f in scorers.items()}
        print(f"  {case}: error {growth:.1f}×; AUROC", ", ".join(f"{n} {area:.3f}" for n, area in areas.items()))
    one = inputs[:1].numpy()
    seconds = interleaved({"bare": lambda: operator.predict(one), "flag": lambda: operator.answer(one)}, rounds=300)
    print(
        f"  the flag adds {1e3 * (seconds['flag'] - seconds['bare']):.2f} ms to {1e3 * seconds['bare']:.2f}", flush=True
    )


def burgers(home):
    compare(home, {"equation": "burgers", "samples": 1000}, [{"amplitude": 2}, {"amplitude": 4}], "train.steps=2000")


def darcy(home):
    shifts = [{"high": 24}, {"low": 1}, {"correlation": 9}]
    compare(home, {"equation": "darcy", "samples": 1000}, shifts, "train.steps=600")


def poisson(home):
    equation = {"equation": "poisson", "samples": 400, "resolution": 32, "points": 2000}
    shifts = [{"shape": "cone"}, {"shape": "semicircle"}, {"contrast": 1.5}, {"forcing": 30}]
    compare(home, equation, shifts, "train.steps=600")


if __name__ == "__main__":
    torch.manual_seed(0)
    with scratch_home() as home:
        run_parts([burgers, darcy, poisson], home)

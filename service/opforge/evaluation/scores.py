"""One-step errors in physical units. Each is reduced from per-example values, so batch sizes do not matter."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from opforge.data.examples import Examples
from opforge.data.task import Batch, Task
from opforge.metrics import fields
from opforge.metrics.errors import relative_l2, rms
from opforge.models.normaliser import target_size
from opforge.training.problem import statistics_batches

Predictor = Callable[[Tensor], Tensor]
"""From packed inputs to the targets, or to the next frame."""


@dataclass(frozen=True)
class Scores:
    overall: dict[str, float]
    by_field: dict[str, dict[str, float]]
    errors: Tensor
    """The relative L2 error of each example."""
    spectra: dict[str, Tensor]
    """The mean power in each shell, of the truth and of the error."""


def typical_size(examples: Examples) -> float:
    """What an all-zero truth's error is measured against."""
    return float(rms(target_size(examples.task, statistics_batches(examples))[None].double()))


@torch.inference_mode()
def mean_error(predict: Predictor, batches: Iterable[Batch], typical: float) -> float:
    return float(torch.cat([relative_l2(predict(batch.inputs), batch.targets, typical) for batch in batches]).mean())


@torch.inference_mode()
def score(predict: Predictor, examples: Examples) -> Scores:
    task, typical, rows = examples.task, typical_size(examples), defaultdict(list)
    for batch in examples.sweep():
        for name, values in _measure(
            predict(batch.inputs).double(), batch.targets.double(), task.inside(batch.inputs)
        ).items():
            rows[name].append(values.cpu())
    measured = {name: torch.cat(values) for name, values in rows.items()}
    assert examples.dataset.domain is not None
    volume = math.prod(axis.length for axis in examples.dataset.domain.axes)

    def reduce(channels: slice) -> dict[str, float]:
        return _reduce({name: values[..., channels] for name, values in measured.items()}, typical, volume)

    return Scores(
        reduce(slice(None)),
        {name: reduce(channels) for name, channels in _channels(task).items()},
        _relative(measured["error"].mean(dim=-1), measured["truth"].mean(dim=-1), typical),
        {name: measured[f"{name}_shells"].mean(dim=(0, 2)) for name in ("truth", "error")},
    )


def _measure(prediction: Tensor, truth: Tensor, inside: Tensor | None) -> dict[str, Tensor]:
    error = prediction - truth
    error_power = fields.power(error)
    return {
        "error": fields.spatial_mean(error**2, inside),
        "truth": fields.spatial_mean(truth**2, inside),
        "max": error.abs().flatten(1, -2).amax(dim=1),
        "boundary": fields.spatial_mean(error**2, fields.boundary_weights(error, inside)),
        "drift": fields.spatial_mean(error, inside),
        "error_shells": fields.pdebench_shells(error_power),
        "truth_shells": fields.pdebench_shells(fields.power(truth)),
        "bands": fields.nyquist_bands(error_power),
    }


def _reduce(measured: dict[str, Tensor], typical: float, volume: float) -> dict[str, float]:
    error, truth = measured["error"], measured["truth"]
    scores = {
        "rel_l2": _relative(error.mean(dim=-1), truth.mean(dim=-1), typical).mean(),
        "nrmse": _relative(error, truth, typical).mean(),
        "rmse": error.sqrt().mean(),
        "max_error": measured["max"].max(),
        "boundary_rmse": measured["boundary"].sqrt().mean(),
        "conservation_rmse": measured["drift"].square().mean(dim=0).sqrt().mean(),
    }
    bands = measured["bands"].mean(dim=0).sqrt().mean(dim=-1)
    scores |= {f"band_rmse_{band}": value for band, value in zip(fields.BANDS, bands, strict=True)}
    shells = fields.pdebench_bands(measured["error_shells"].mean(dim=0), volume)
    return {name: float(value) for name, value in scores.items()} | {f"frmse_{band}": v for band, v in shells.items()}


def _relative(mean_square_error: Tensor, mean_square_truth: Tensor, typical: float) -> Tensor:
    return (mean_square_error / torch.where(mean_square_truth > 0, mean_square_truth, typical**2)).sqrt()


def _channels(task: Task) -> dict[str, slice]:
    ends = accumulate(task.predicted.values())
    return {name: slice(end - count, end) for (name, count), end in zip(task.predicted.items(), ends, strict=True)}

"""Conformal error bounds and the threshold for novel inputs, from data that training never used."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from opforge.config import Config
from opforge.data.examples import Examples
from opforge.data.gridding import gridding_of
from opforge.data.roles import frames_per_step, with_task_fields
from opforge.data.streaming import Indices
from opforge.evaluation.scores import typical_size
from opforge.metrics.errors import relative_l2
from opforge.models.novelty import Description, Detector, Rows, describe
from opforge.models.operator import Operator
from opforge.models.trust import Trust

_MOST_EXAMPLES, _MOST_CELLS, _FEWEST_EXAMPLES = 2000, 1 << 23, 256
_MOST_ROLLOUTS = 200
_FALSE_FLAGS = 0.01
# Input noise below this fraction of the model's own error does not show in its answers.
_HARMLESS_NOISE, _FINEST_PRECISION = 0.25, 1e-5


class TrustConfig(Config):
    coverage: float = Field(0.95, ge=0.5, le=0.995)
    """The share of in-distribution answers whose error is within the bound."""
    tolerance: float = Field(0.1, gt=0)
    """The relative error that ends the rollout horizon."""
    steps: int = Field(50, ge=1)
    """The longest rollout to calibrate."""

    @property
    def fewest_samples(self) -> int:
        return math.ceil(self.coverage / (1 - self.coverage) - 1e-9)


def conformal_quantile(scores: NDArray[np.floating], coverage: float) -> Rows:
    """Along the first axis, the level that a new exchangeable score stays within; at most the largest score."""
    rank = math.ceil((len(scores) + 1) * coverage - 1e-9)
    return np.sort(scores, axis=0)[min(rank, len(scores)) - 1]


@torch.inference_mode()
def calibrate(operator: Operator, parts: Mapping[str, Examples], config: TrustConfig) -> Trust | None:
    """None if there are too few calibration samples for the coverage."""
    held_out, train = parts.get("calibration"), parts["train"]
    if held_out is None or len(held_out.part.samples) < config.fewest_samples:
        return None
    errors = _errors(operator, held_out, _affordable(held_out))[:, 0]
    bound = float(conformal_quantile(errors, config.coverage))
    if not math.isfinite(bound):
        return None
    precision = max(_HARMLESS_NOISE * float(np.median(errors)), _FINEST_PRECISION)
    detector = Detector.fit(_described(train), len(train.part.samples), precision)
    # The detector sees inputs alone, so the validation samples are new to it as well.
    distances = np.concatenate([detector.novelty(_described(each)) for each in (held_out, parts["validation"])])
    return Trust(
        coverage=config.coverage,
        samples=len(held_out.part.samples),
        error_bound=bound,
        rollout_bounds=_rollout_bounds(operator, held_out, config, bound) if operator.history else (),
        tolerance=config.tolerance,
        ranges=_ranges(train),
        detector=detector.replace(threshold=max(1.0, float(conformal_quantile(distances, 1 - _FALSE_FLAGS)))),
    )


def _affordable(examples: Examples) -> Indices:
    return examples.spread(int(np.clip(_MOST_CELLS // examples.task.grid.cells, _FEWEST_EXAMPLES, _MOST_EXAMPLES)))


def _described(examples: Examples) -> Description:
    batches = [describe(examples.task, batch.inputs) for batch in examples.sweep(_affordable(examples))]
    return Description(*map(np.concatenate, zip(*batches, strict=True)))


def _rollout_bounds(operator: Operator, examples: Examples, config: TrustConfig, least: float) -> tuple[float, ...]:
    """The larger of those from the beginning of a trajectory and from later on, since either may be the harder."""
    longest, count = min(config.steps, examples.windows), min(len(examples.part.samples), _MOST_ROLLOUTS)
    bounds, rng = np.full(longest, least), np.random.default_rng(0)
    for steps, later in ((longest, False), (math.ceil(longest / 2), True)):
        # A budget of zero streams, so that the data is not held twice.
        windows = Examples(examples.dataset, examples.task, examples.part, examples.device, 0, steps)
        starts = np.arange(count) * windows.windows + later * rng.integers(windows.windows, size=count)
        worst = np.maximum.accumulate(_errors(operator, windows, starts), axis=1)
        bounds[:steps] = np.maximum(bounds[:steps], conformal_quantile(worst, config.coverage))
    return tuple(filter(math.isfinite, np.maximum.accumulate(bounds).tolist()))


def _errors(operator: Operator, examples: Examples, chosen: Indices) -> Rows:
    """(example, step), and infinite once a rollout has diverged."""
    typical, rows, numbers = typical_size(examples), [], iter(chosen)
    for batch in examples.sweep(chosen):
        frames = torch.stack(list(operator.network.rollout(batch.inputs, batch.future.shape[1])), dim=1)
        for predicted, truth in zip(frames, batch.future, strict=True):
            if examples.dataset.cloud is not None:
                predicted, truth = _at_points(examples, next(numbers), predicted)
            rows.append(relative_l2(predicted, truth, typical).cpu())
    return torch.stack(rows).nan_to_num(math.inf, math.inf).numpy()


def _at_points(examples: Examples, number: int, predicted: Tensor) -> tuple[Tensor, Tensor]:
    """The prediction and the truth at the data's own points, so that the error of gridding counts too."""
    task, dataset = examples.task, examples.dataset
    assert dataset.cloud is not None and dataset.cloud.locations is not None
    cloud, (row, window) = with_task_fields(dataset.cloud, task, task.predicted), divmod(number, examples.windows)
    sample = range(examples.part.samples[row], examples.part.samples[row] + 1)
    located = gridding_of(dataset.cloud.locations.read(sample)[0], task.grid).to_points(predicted.cpu().numpy())
    frames = None
    if task.state:
        frames = range(cloud.frames or 0)[:: frames_per_step(cloud, task)][window + task.history :][: len(predicted)]
    truth = np.concatenate([cloud.fields[name].read(sample, frames) for name in task.predicted], axis=-1)
    return torch.from_numpy(located), torch.from_numpy(truth.reshape(located.shape))


def _ranges(examples: Examples) -> dict[str, tuple[float, float]]:
    task, extremes = examples.task, list[Tensor]()
    for batch in examples.sweep(_affordable(examples)):
        inside = task.inside(batch.inputs)
        rows = batch.inputs.flatten(0, -2) if inside is None else batch.inputs[inside[..., 0] > 0]
        extremes += torch.aminmax(rows, dim=0)
    latest = torch.stack(extremes)[:, max(0, task.history - 1) * task.output_channels :]
    fields = dict(zip(task.given, latest.split([*task.given.values(), len(task.params)], dim=1), strict=False))
    params = {name: examples.dataset.params[name][examples.part.samples] for name in task.params}
    return {name: (float(values.min()), float(values.max())) for name, values in (fields | params).items()}

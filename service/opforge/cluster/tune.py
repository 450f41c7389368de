"""Trials on Ray Tune, proposed by Optuna and stopped early by successive halving."""

import logging
import math
import os
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import optuna
import torch
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from opforge.cluster.config import ClusterConfig
from opforge.cluster.search import Dimension, SearchConfig
from opforge.cluster.session import Session, ray_filesystem
from opforge.storage import locate
from opforge.training.config import Recipe
from opforge.training.reporter import Silent

Sampled = dict[str, Any]
SCORE = "score"
"""The lowest validation error so far. It is a relative error, so no searched weight scales it."""
# Each stage counts 100 whatever its length, so trials are compared at the same point of the same stage:
# at the end of stage 1, and halfway through stage 2.
_STAGE = 100
_SURVIVING = 2 / 3
_RANDOM_TRIALS = 6
_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
}


class Observer(Protocol):
    def started(self, trial: str, sampled: Sampled) -> None: ...
    def reported(self, trial: str, result: dict[str, Any]) -> None: ...
    def ended(self, trial: str, error: str | None) -> None: ...


class TuneReporter(Silent):
    def __init__(self, recipe: Recipe) -> None:
        self.epochs = recipe.train.epochs or 1
        self.boundary = math.ceil(recipe.alignment.stage1_fraction * self.epochs)
        self.best = math.inf

    def epoch(self, number: int, metrics: dict[str, float]) -> None:
        self.best = min(self.best, metrics["val_rel_l2"])
        stages = min(1, number / self.boundary) + max(0, number - self.boundary) / max(1, self.epochs - self.boundary)
        # A trial at its last epoch is as good as done, and stopping it would only lose its model.
        clock = {"stage_time": _STAGE * stages} if number < self.epochs else {}
        tune.report({SCORE: self.best, "epoch": number, "curves": metrics} | clock)


def run_trials(
    trial: Callable[[Sampled, str], dict[str, Any]],
    search: SearchConfig,
    cluster: ClusterConfig,
    session: Session,
    earlier: Sequence[tuple[Sampled, float]],
    count: int,
    observer: Observer,
    folder: str,
) -> None:
    """Run `count` more trials. `trial` takes a sample and the trial's ID, and gives its last result."""
    for name, value in _TUNE_SETTINGS.items():
        os.environ.setdefault(name, value)
    optuna.logging.set_verbosity(logging.ERROR)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    concurrent = min(search.concurrent or 8, session.capacity // cluster.workers)
    searcher = OptunaSearch(
        {key: _distribution(dimension) for key, dimension in search.space.items()},
        SCORE,
        "min",
        points_to_evaluate=[sampled for sampled, _ in earlier] or None,
        evaluated_rewards=[score for _, score in earlier] or None,
        sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=search.seed + search.trials - count),
    )
    scheduler = ASHAScheduler("stage_time", SCORE, "min", 2 * _STAGE, _STAGE, 1 / _SURVIVING, stop_last_trials=False)

    def trainable(sampled: Sampled) -> dict[str, Any]:
        torch.set_num_threads(session.cpus)
        return trial(sampled, tune.get_context().get_trial_id())

    # A trial with several workers only steers them, and Ray Train reserves what they need.
    alone = cluster.workers == 1
    resources = {"CPU": session.cpus, "GPU": session.gpus} if alone else {"CPU": 0, "memory": 1}
    tune.Tuner(
        tune.with_resources(trainable, resources),
        tune_config=tune.TuneConfig(
            search_alg=searcher,
            scheduler=scheduler if search.early_stopping else None,
            num_samples=count,
            max_concurrent_trials=concurrent,
            reuse_actors=alone,
        ),
        run_config=tune.RunConfig(
            name="ray",
            storage_path=locate(folder)[1],
            storage_filesystem=ray_filesystem(folder),
            verbose=0,
            callbacks=[_Callback(observer)],
            failure_config=tune.FailureConfig(max_failures=min(cluster.max_failures, 2)),
        ),
    ).fit()


def _distribution(dimension: Dimension) -> BaseDistribution:
    if dimension.choices:
        return CategoricalDistribution(range(len(dimension.choices)))
    low, high = dimension.extremes()
    return (IntDistribution if dimension.integer else FloatDistribution)(low, high, log=dimension.log)


class _Callback(tune.Callback):
    def __init__(self, observer: Observer) -> None:
        self.observer = observer

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks in order to resume, which opforge does from MLflow instead

    def on_trial_start(self, trial: Any, **_: Any) -> None:
        self.observer.started(trial.trial_id, trial.config)

    def on_trial_result(self, trial: Any, result: dict[str, Any], **_: Any) -> None:
        self.observer.reported(trial.trial_id, result)

    def on_trial_complete(self, trial: Any, **_: Any) -> None:
        self.observer.reported(trial.trial_id, trial.last_result)
        self.observer.ended(trial.trial_id, trial.last_result.get("failure"))

    def on_trial_error(self, trial: Any, **_: Any) -> None:
        self.observer.ended(trial.trial_id, str(trial.get_error()).strip().splitlines()[-1])

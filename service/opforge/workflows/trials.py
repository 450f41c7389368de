"""One trial of a search, as it runs on a worker. It does not talk to MLflow."""

import math
from dataclasses import dataclass
from typing import Any

from opforge.cluster.search import SearchConfig
from opforge.cluster.tune import SCORE, Sampled, TuneReporter
from opforge.errors import OpforgeError
from opforge.models.operator import Operator
from opforge.storage import write_atomically
from opforge.training.checkpoints import Checkpoints, serialise
from opforge.workflows.config import RunConfig
from opforge.workflows.sources import materialise, varied
from opforge.workflows.worker import fit_on_worker, open_on_worker


@dataclass(frozen=True)
class Trials:
    base: RunConfig
    search: SearchConfig
    folder: str
    initial: Operator | None

    def with_data(self, config: RunConfig, here: bool = True) -> RunConfig:
        shared = any(key.startswith("multiphysics") for key in self.search.space)
        return materialise(config, config.cluster, any_ratio=shared, here=here)

    def weights_uri(self, trial: str) -> str:
        return f"{self.folder}/{trial}.safetensors"

    def __call__(self, sampled: Sampled, trial: str) -> dict[str, Any]:
        try:
            config = self.with_data(varied(self.base, self.search.settings(sampled)))
            problem = open_on_worker(config, self.initial)
            checkpoints = None
            if config.cluster.workers > 1:  # Ray Train recovers from them
                checkpoints = Checkpoints(f"{self.folder}/{trial}", config.checkpoint, problem.dataset.fingerprint)
            trained = fit_on_worker(problem, config.cluster, TuneReporter(problem.recipe), checkpoints)
        except OpforgeError as error:
            return {SCORE: math.inf, "failure": str(error)}
        write_atomically(self.weights_uri(trial), serialise(vars(trained), {}))
        return {SCORE: trained.metrics["best_val_rel_l2"], "complete": True}

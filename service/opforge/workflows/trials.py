"""One trial of a search, as it runs on a worker. It does not talk to MLflow."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from opforge.cluster.search import SearchConfig
from opforge.cluster.tune import SCORE, Sampled, TuneReporter
from opforge.errors import OpforgeError
from opforge.models.operator import Operator
from opforge.runtime import best_device
from opforge.storage import write_atomically
from opforge.training.checkpoints import Checkpoints, serialise
from opforge.training.loop import fit
from opforge.training.problem import prepare
from opforge.training.team import Team
from opforge.workflows.config import RunConfig
from opforge.workflows.settings import set_key
from opforge.workflows.sources import freeze, materialise


@dataclass(frozen=True)
class Trials:
    base: RunConfig
    search: SearchConfig
    folder: str
    initial: Operator | None

    def configured(self, changes: Mapping[str, Any]) -> RunConfig:
        settings = self.base.model_dump()
        settings["data"]["simulate"] = settings["data"]["simulate"] and (
            settings["data"]["simulate"]
            if any(key.startswith("data.simulate") for key in changes)
            else self.base.data.simulate
        )
        if "model.backbone" in changes:  # the keys of one backbone mean nothing to another
            settings["model"] = self.base.model.model_dump(exclude_defaults=True)
        for key, value in changes.items():
            set_key(settings, key, value)
        return freeze(RunConfig.parse(settings))

    def with_data(self, config: RunConfig, here: bool = True) -> RunConfig:
        shared = any(key.startswith("multiphysics") for key in self.search.space)
        return materialise(config, config.cluster, any_ratio=shared, here=here)

    def weights_uri(self, trial: str) -> str:
        return f"{self.folder}/{trial}.safetensors"

    def __call__(self, sampled: Sampled, trial: str) -> dict[str, Any]:
        try:
            config = self.with_data(self.configured(self.search.settings(sampled)))
            problem = prepare(config, best_device(config.cluster.workers == 1 and config.cluster.gpu), self.initial)
            reporter = TuneReporter(problem.recipe)
            if config.cluster.workers == 1:
                trained = fit(problem, reporter, Team())
            else:
                from opforge.cluster.train import fit_on_ray

                checkpoints = Checkpoints(f"{self.folder}/{trial}", config.checkpoint, problem.dataset.fingerprint)
                trained = fit_on_ray(problem.recipe, self.initial, config.cluster, reporter, checkpoints)
        except OpforgeError as error:
            return {SCORE: math.inf, "failure": str(error)}
        write_atomically(self.weights_uri(trial), serialise(vars(trained), {}))
        return {SCORE: trained.metrics["best_val_rel_l2"], "complete": True}

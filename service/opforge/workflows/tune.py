"""A search: a parent run in MLflow, a child run for each trial, and the best model registered."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import torch

from opforge.cluster.search import SearchConfig
from opforge.cluster.session import local_teams, ray_session
from opforge.cluster.tune import run_trials
from opforge.console import progress, say
from opforge.errors import InputError, OpforgeError
from opforge.registry.runs import Run, start_run
from opforge.storage import locate, remove_folder, storage_uri
from opforge.training.checkpoints import deserialise
from opforge.training.loop import Trained
from opforge.training.problem import Problem, prepare
from opforge.workflows.config import RunConfig
from opforge.workflows.ledger import Ledger, Outcome
from opforge.workflows.publish import TrainResult, check_same_data, origin, publish
from opforge.workflows.settings import Source
from opforge.workflows.sources import varied, with_held_out_counts
from opforge.workflows.starting import settle
from opforge.workflows.train import open_problem, repeatable
from opforge.workflows.trials import Trials

_BEST_CONFIG = "best.yaml"


class TuneConfig(RunConfig):
    search: SearchConfig


@dataclass(frozen=True)
class TuneResult(TrainResult):
    best: dict[str, Any]
    config: str
    trials: dict[str, int]
    """How many were complete, stopped and failed."""


def tune(config: Source = None, *overrides: str, resume: str | None = None) -> TuneResult:
    """As `train`, for a config with a `search` section. A resumed search keeps its ended trials."""
    asked, initial, parent = settle("tune", TuneConfig, config, overrides, resume)
    base, search = with_held_out_counts(asked.without("search")), asked.search
    problem = _check_and_simulate(Trials(base, search, "", initial))
    if parent is None:
        parent = start_run(base.model_name, origin(problem) | {"kind": "tune"})
        parent.log_tags({"trials": storage_uri("searches", parent.id)})
        parent.log_config(asked.as_asked())
    check_same_data(parent, origin(problem))
    say(f"Search {parent.id}. If it is stopped, continue it with `opforge tune --resume {parent.id}`.")
    trials = Trials(base, search, parent.tags["trials"], initial)

    with parent.running(), progress(f"Searching {base.name}") as show:
        ledger = Ledger(parent, trials, show)
        if (remaining := search.trials - len(ledger.outcomes)) > 0:
            teams = search.concurrent or min(remaining, 8, local_teams(base.cluster))
            earlier = [(each.sampled, each.score) for each in ledger.outcomes if math.isfinite(each.score)]
            with ray_session(base.cluster, teams) as session:
                run_trials(trials, search, base.cluster, session, earlier, remaining, ledger, trials.folder)
        result = _publish_best(parent, trials, ledger.outcomes)
    remove_folder(trials.folder)
    return result


def _check_and_simulate(trials: Trials) -> Problem:
    """Each end of each dimension must make a valid config. The data that trials share is made once, here."""
    for key, dimension in trials.search.space.items():
        for value in dimension.extremes():
            try:
                config = varied(trials.base, {key: value})
                if key.startswith(("multiphysics.ratio", "data.simulate")) and dimension.choices:
                    trials.with_data(config, here=False)
            except InputError as error:
                raise InputError(f"search.space, with {key}={value}: {error}") from None
    some = varied(
        trials.base,
        {
            key: dimension.extremes()[-1]
            for key, dimension in trials.search.space.items()
            if key.startswith("multiphysics")
        },
    )
    problem = prepare(trials.with_data(some, here=False), torch.device("cpu"), trials.initial)
    for examples in problem.parts.values():
        examples.load()
    return problem


def _publish_best(parent: Run, trials: Trials, outcomes: list[Outcome]) -> TuneResult:
    """Only the winner ever sees the test data."""
    complete = [outcome for outcome in outcomes if outcome.state == "complete"]
    if not complete:
        raise OpforgeError(f"No trial finished. {next((each.error for each in outcomes if each.error), '')}")
    best = min(complete, key=lambda outcome: outcome.score)
    settings = trials.search.settings(best.sampled)
    config = varied(trials.base, settings)
    problem = open_problem(trials.with_data(config), trials.initial)
    filesystem, path = locate(trials.weights_uri(best.trial))
    resolved = repeatable(problem, config)
    result = publish(
        best.run, config.model_name, problem, Trained(**deserialise(filesystem.cat_file(path), path)[0]), resolved
    )
    parent.log_yaml(_BEST_CONFIG, resolved)
    parent.log_metrics(result.metrics)
    parent.log_tags({"best_run_id": best.run.id})
    described = vars(dataclasses.replace(result, run_id=parent.id))
    counts = {state: sum(each.state == state for each in outcomes) for state in ("complete", "stopped", "failed")}
    return TuneResult(**described, best=settings, config=parent.artifact(_BEST_CONFIG), trials=counts)

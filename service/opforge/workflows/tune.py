"""A search: a parent run in MLflow, a child run for each trial, and the best model registered."""

import contextlib
import dataclasses
import io
import json
import math
from dataclasses import dataclass
from typing import Any

import torch
from ruamel.yaml import YAML

from opforge.cluster.config import require_shared_services
from opforge.cluster.search import SearchConfig
from opforge.cluster.session import ray_session
from opforge.cluster.tune import SCORE, Sampled, run_trials
from opforge.console import ShowProgress, progress, say
from opforge.errors import InputError, OpforgeError
from opforge.registry.models import pinned
from opforge.registry.runs import Run, start_run
from opforge.storage import locate, remove_folder, storage_uri
from opforge.training.checkpoints import deserialise
from opforge.training.loop import Trained
from opforge.training.problem import prepare
from opforge.workflows.config import RunConfig
from opforge.workflows.load import load
from opforge.workflows.publish import TrainResult, publish
from opforge.workflows.settings import Source, load_settings
from opforge.workflows.sources import freeze
from opforge.workflows.train import open_problem, reopen, repeatable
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
    require_shared_services()
    parent, asked = (
        (None, TuneConfig.parse(load_settings(config, overrides)))
        if resume is None
        else reopen(resume, "tune", TuneConfig, config, overrides)
    )
    asked = freeze(asked.replace(name=asked.model_name, init=asked.init and pinned(asked.init)))
    base, search = RunConfig.parse({key: value for key, value in asked if key != "search"}), asked.search
    initial = load(base.init) if base.init else None
    _check_and_simulate(Trials(base, search, "", initial))
    if parent is None:
        parent = start_run(base.model_name, {"kind": "tune"})
        parent.log_tags({"trials": storage_uri("searches", parent.id)})
        parent.log_config(asked.model_dump(mode="json"))
    say(f"Search {parent.id}. If it is stopped, continue it with `opforge tune --resume {parent.id}`.")
    trials = Trials(base, search, parent.tags["trials"], initial)

    with parent.running(), progress(f"Searching {base.name}") as show:
        ledger = _Ledger(parent, trials, show)
        if (remaining := search.trials - len(ledger.outcomes)) > 0:
            teams = search.concurrent or min(remaining, 8, max(1, torch.get_num_threads() // base.cluster.workers))
            earlier = [(each.sampled, each.score) for each in ledger.outcomes if math.isfinite(each.score)]
            with ray_session(base.cluster, teams) as session, contextlib.closing(ledger):
                run_trials(trials, search, base.cluster, session, earlier, remaining, ledger, trials.folder)
        result = _publish_best(parent, trials, ledger.outcomes)
    remove_folder(trials.folder)
    return result


def _check_and_simulate(trials: Trials) -> None:
    """Each end of each dimension must make a valid config. The data that trials share is made once, here."""
    for key, dimension in trials.search.space.items():
        for value in dimension.extremes():
            try:
                config = trials.configured({key: value})
                if key.startswith(("multiphysics.ratio", "data.simulate")) and dimension.choices:
                    trials.with_data(config, here=False)
            except InputError as error:
                raise InputError(f"search.space, with {key}={value}: {error}") from None
    some = trials.configured(
        {
            key: dimension.extremes()[-1]
            for key, dimension in trials.search.space.items()
            if key.startswith("multiphysics")
        }
    )
    for examples in prepare(trials.with_data(some, here=False), torch.device("cpu"), trials.initial).parts.values():
        examples.load()


@dataclass
class _Outcome:
    run: Run
    trial: str
    sampled: Sampled
    score: float = math.inf
    state: str = "stopped"
    error: str = ""


class _Ledger:
    """The trials as child runs, which are also what a search resumes from."""

    def __init__(self, parent: Run, trials: Trials, show: ShowProgress) -> None:
        self.parent, self.trials, self.show = parent, trials, show
        self.active: dict[str, tuple[_Outcome, dict[int, dict[str, float]]]] = {}
        self.outcomes = []
        for child in parent.children():
            tags = child.tags
            if "outcome" in tags:
                self.outcomes.append(_Outcome(child, **json.loads(tags["outcome"])))
            else:
                child.client.set_terminated(child.id, "KILLED")

    def started(self, trial: str, sampled: Sampled) -> None:
        if trial not in self.active:  # it starts again if its node is lost
            settings = self.trials.search.settings(sampled)
            run = start_run(
                self.trials.base.model_name, {"kind": "trial", "mlflow.parentRunId": self.parent.id}, _title(settings)
            )
            run.log_params(settings)
            self.active[trial] = (_Outcome(run, trial, sampled), {})

    def reported(self, trial: str, result: dict[str, Any]) -> None:
        outcome, curves = self.active[trial]
        outcome.score = result[SCORE]
        if result.get("complete"):
            outcome.state = "complete"
        elif "curves" in result and result["epoch"] not in curves:
            curves[result["epoch"]] = result["curves"]
            outcome.run.send_later({result["epoch"]: result["curves"]})

    def ended(self, trial: str, error: str | None) -> None:
        outcome, curves = self.active.pop(trial)
        run = outcome.run
        run.complete_curves(curves, "val_rel_l2")
        if error:
            outcome.state, outcome.score, outcome.error = "failed", math.inf, error[:1000]
        else:
            run.log_metrics({"best_val_rel_l2": outcome.score})
        run.log_tags(
            {"state": outcome.state, "outcome": json.dumps({k: v for k, v in vars(outcome).items() if k != "run"})}
        )
        run.client.set_terminated(run.id, "FAILED" if error else "FINISHED")
        self.outcomes.append(outcome)
        done, best = len(self.outcomes), min(each.score for each in self.outcomes)
        self.show(done / self.trials.search.trials, f"{done} trials, best validation error {best:.4g}")

    def close(self) -> None:
        for outcome, _ in self.active.values():
            outcome.run.client.set_terminated(outcome.run.id, "KILLED")


def _title(settings: dict[str, Any]) -> str:
    return " ".join(
        f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={value}" for key, value in settings.items()
    )[:200]


def _publish_best(parent: Run, trials: Trials, outcomes: list[_Outcome]) -> TuneResult:
    """Only the winner ever sees the test data."""
    complete = [outcome for outcome in outcomes if outcome.state == "complete"]
    if not complete:
        raise OpforgeError(f"No trial finished. {next((each.error for each in outcomes if each.error), '')}")
    best = min(complete, key=lambda outcome: outcome.score)
    settings = trials.search.settings(best.sampled)
    config = trials.configured(settings)
    problem = open_problem(config, trials.with_data(config))
    filesystem, path = locate(trials.weights_uri(best.trial))
    resolved = repeatable(problem, config)
    result = publish(
        best.run, config.model_name, problem, Trained(**deserialise(filesystem.cat_file(path), path)[0]), resolved
    )
    text = io.BytesIO()
    YAML().dump(resolved, text)
    parent.log_files({_BEST_CONFIG: text.getvalue()})
    parent.log_metrics(result.metrics)
    parent.log_tags({"best_run_id": best.run.id})
    described = vars(dataclasses.replace(result, run_id=parent.id))
    counts = {state: sum(each.state == state for each in outcomes) for state in ("complete", "stopped", "failed")}
    return TuneResult(**described, best=settings, config=parent.artifact(_BEST_CONFIG), trials=counts)

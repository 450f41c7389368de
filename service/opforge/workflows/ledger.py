"""The trials of a search as child runs in MLflow, which are also what it resumes from."""

import json
import math
from dataclasses import dataclass
from typing import Any

from opforge.cluster.tune import SCORE, Sampled
from opforge.console import ShowProgress
from opforge.registry.runs import Curves, Run, patiently, start_run
from opforge.workflows.trials import Trials


@dataclass
class Outcome:
    run: Run
    trial: str
    sampled: Sampled
    score: float = math.inf
    state: str = "stopped"
    error: str = ""


class Ledger:
    """While MLflow is down, its calls wait, and so do the trials."""

    def __init__(self, parent: Run, trials: Trials, show: ShowProgress) -> None:
        self.parent, self.trials, self.show = parent, trials, show
        self.active: dict[str, tuple[Outcome, dict[int, dict[str, float]]]] = {}
        parent.stop_children()
        stored = {child: child.tags.get("outcome") for child in parent.children()}
        self.outcomes = [Outcome(child, **json.loads(outcome)) for child, outcome in stored.items() if outcome]

    def started(self, trial: str, sampled: Sampled) -> None:
        if trial not in self.active:  # it starts again if its node is lost
            settings, tags = (
                self.trials.search.settings(sampled),
                {"kind": "trial", "mlflow.parentRunId": self.parent.id},
            )
            run = patiently(start_run)(self.trials.base.model_name, tags, _title(settings))
            patiently(run.log_params)(settings)
            self.active[trial] = (Outcome(run, trial, sampled), {})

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
        if error:
            outcome.state, outcome.score, outcome.error = "failed", math.inf, error[:1000]
        _record(outcome, curves)
        self.outcomes.append(outcome)
        done, best = len(self.outcomes), min(each.score for each in self.outcomes)
        self.show(
            done / self.trials.search.trials,
            f"{done} of {self.trials.search.trials} trials, best validation error {best:.4g}",
        )


@patiently
def _record(outcome: Outcome, curves: Curves) -> None:
    run, stored = outcome.run, {key: value for key, value in vars(outcome).items() if key != "run"}
    run.complete_curves(curves, "val_rel_l2")
    if not outcome.error:
        run.log_metrics({"best_val_rel_l2": outcome.score})
    run.log_tags({"state": outcome.state, "outcome": json.dumps(stored)})
    run.client.set_terminated(run.id, "FAILED" if outcome.error else "FINISHED")


def _title(settings: dict[str, Any]) -> str:
    shown = {key: f"{value:.3g}" if isinstance(value, float) else value for key, value in settings.items()}
    return " ".join(f"{key}={value}" for key, value in shown.items())[:200]

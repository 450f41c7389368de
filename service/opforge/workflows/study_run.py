"""One run of a study, as it trains and is scored on a worker. It does not talk to MLflow."""

import math
from dataclasses import dataclass

from opforge.evaluation.study import Cell, Outcome, label
from opforge.models.operator import Operator
from opforge.training.checkpoints import Checkpoints
from opforge.training.problem import Problem
from opforge.training.reporter import Silent
from opforge.workflows.arms import StudyConfig
from opforge.workflows.config import RunConfig
from opforge.workflows.publish import operator_of, written_up
from opforge.workflows.suites import run_suites
from opforge.workflows.worker import fit_on_worker, open_on_worker


@dataclass(frozen=True)
class StudyRun:
    cell: Cell
    config: RunConfig
    """With its data simulated."""
    folder: str
    illustrated: bool


@dataclass(frozen=True)
class Finished:
    outcome: Outcome
    curves: dict[int, dict[str, float]]
    files: dict[str, bytes]


def perform(study: StudyConfig, initial: Operator | None, run: StudyRun) -> Finished:
    problem = open_on_worker(run.config, initial)
    checkpoints = Checkpoints(run.folder, run.config.checkpoint, problem.dataset.fingerprint)
    trained = fit_on_worker(problem, run.config.cluster, Silent(), checkpoints)
    operator = operator_of(problem, trained, {})
    findings = run_suites(operator, problem.parts[study.score_on], study.evaluate, trained.stage1, run.illustrated)
    scores = {
        f"/{name}".replace("/test_", f"/{study.score_on}_")[1:]: score
        for name, score in findings.metrics().items()
        if math.isfinite(score)
    }
    sizes = {
        "parameters": operator.parameter_count,
        "scored_samples": len(findings.examples.part.samples),
        "rollout_steps": findings.rollouts.steps,
    }
    metrics = scores | trained.metrics | _samples(problem) | sizes
    return Finished(
        Outcome(metrics, findings.rollouts.errors.get("model", [])),
        trained.history,
        written_up(label(run.cell), findings) if run.illustrated else {},
    )


def _samples(problem: Problem) -> dict[str, float]:
    """A form from a file counts as free, unless it states its cost."""
    full, basic = len(problem.parts["train"].part.samples), [len(form.part.samples) for form in problem.forms]
    spent = sum(count / form.cost for count, form in zip(basic, problem.recipe.forms, strict=True) if form.cost)
    return {"full_samples": full, "basic_samples": sum(basic), "simulation_cost": full + spent}

"""From trained weights to a scored, reported and registered model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import safetensors.torch

import opforge
from opforge.console import say
from opforge.data.simulated import draws
from opforge.errors import InputError
from opforge.evaluation.calibration import TrustConfig, calibrate
from opforge.evaluation.findings import Findings, assess
from opforge.models.operator import FORMAT_VERSION, Operator, OperatorSpec
from opforge.models.trust import Trust
from opforge.registry.models import register
from opforge.registry.runs import Run
from opforge.storage import Uri
from opforge.training.loop import Trained
from opforge.training.problem import Problem

STAGE1_FILE = "lr2/stage1.safetensors"
REPORT_FILE = "report.html"
_QUICK_ROLLOUT_STEPS = 10


@dataclass(frozen=True)
class TrainResult:
    run_id: str
    model_uri: str
    metrics: dict[str, float]
    figure: str
    report: str


def origin(problem: Problem) -> dict[str, str]:
    return {
        "opforge_version": opforge.__version__,
        "data_fingerprint": problem.dataset.fingerprint,
        "data_draws": draws(problem.dataset),
        "test_data_fingerprint": problem.parts["test"].dataset.fingerprint,
        "basic_data_fingerprint": ",".join(form.dataset.fingerprint for form in problem.forms),
    }


def check_report_name(out: Uri | None) -> None:
    if out is not None and not str(out).lower().endswith((".html", ".htm")):
        raise InputError(f"Cannot write {out}: the report's name must end in .html.")


def check_same_data(run: Run, now: Mapping[str, str]) -> None:
    tags = run.tags
    if any(tags[key] != value for key, value in now.items() if key.endswith("fingerprint")):
        raise InputError(f"The data has changed since run {run.id} started, so it cannot resume. Start a new run.")


def operator_of(problem: Problem, trained: Trained, provenance: Mapping[str, Any]) -> Operator:
    spec = OperatorSpec(model=problem.recipe.model, task=problem.task, provenance=origin(problem) | dict(provenance))
    return Operator(spec, trained.weights, problem.parts["test"].device)


def publish(run: Run, name: str, problem: Problem, trained: Trained, config: Mapping[str, Any]) -> TrainResult:
    operator = operator_of(problem, trained, {"run_id": run.id, "name": name, "config": dict(config)})
    findings = assess(operator, problem.parts["test"], _QUICK_ROLLOUT_STEPS)
    log_findings(run, name, findings)
    scores = {key: value for key, value in findings.metrics().items() if math.isfinite(value)}
    trust, summary = _calibrated(operator, problem, TrustConfig.parse(config["trust"]))
    operator.spec = operator.spec.replace(metrics=scores, trust=trust)
    summary |= trained.metrics | {"parameters": operator.parameter_count}
    run.log_metrics(summary)
    if trained.stage1:
        run.log_files({STAGE1_FILE: safetensors.torch.save(trained.stage1, {"format_version": str(FORMAT_VERSION)})})
    alignment = {key: value for row in trained.history.values() for key, value in row.items() if key.startswith("lr2_")}
    metrics = findings.metrics() | summary | alignment
    return TrainResult(
        run.id,
        register(run, operator, name),
        metrics,
        run.artifact("figures/predictions.png"),
        run.artifact(REPORT_FILE),
    )


def _calibrated(operator: Operator, problem: Problem, config: TrustConfig) -> tuple[Trust | None, dict[str, float]]:
    trust = calibrate(operator, problem.parts, config)
    if trust is None:
        say(
            "The model is uncalibrated, so it gives no error bound and no out-of-distribution flag. "
            f"That takes data.split.calibration={config.fewest_samples} or more whole samples, set aside."
        )
        return None, {}
    return trust, {"error_bound": trust.error_bound} | ({"rollout_horizon": trust.horizon} if operator.history else {})


def written_up(title: str, findings: Findings) -> dict[str, bytes]:
    """The report and its figures, by file name."""
    from opforge.evaluation.report import draw_figures, render_report  # matplotlib would delay the first step

    figures = draw_figures(findings)
    report = render_report(title, findings, figures).encode()
    return {REPORT_FILE: report} | {f"figures/{name}.png": content for name, (_, content) in figures.items()}


def log_findings(run: Run, title: str, findings: Findings) -> bytes:
    """Gives the report."""
    run.log_files(files := written_up(title, findings))
    run.log_metrics(findings.metrics())
    for who, errors in findings.rollouts.errors.items():
        key = "rollout_rel_l2" if who == "model" else f"baseline/{who}/rollout_rel_l2"
        run.log_curves({step: {key: error} for step, error in enumerate(errors, 1)})
    for loss in findings.losses():
        say(loss)
    return files[REPORT_FILE]

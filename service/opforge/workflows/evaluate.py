"""The evaluation suites, on a model's own test data or on other data."""

from dataclasses import dataclass
from typing import Any

import safetensors.torch
from torch import Tensor

from opforge.cluster.config import require_shared_services
from opforge.data.options import ReadOptions
from opforge.errors import NotFoundError
from opforge.models.operator import Operator
from opforge.registry.runs import find_run, start_run
from opforge.runtime import best_device, keep_freed_memory
from opforge.storage import Uri, write_atomically
from opforge.workflows.held_out import held_out_data
from opforge.workflows.load import load
from opforge.workflows.publish import REPORT_FILE, STAGE1_FILE, check_report_name, log_findings
from opforge.workflows.suites import SuitesConfig, run_suites


class EvaluateConfig(SuitesConfig):
    data: ReadOptions = ReadOptions()
    """How to read --data."""


@dataclass(frozen=True)
class EvaluateResult:
    run_id: str
    metrics: dict[str, float]
    losses: list[str]
    skipped: dict[str, str]
    report: str


def evaluate(model: Uri, uri: Uri | None = None, /, out: Uri | None = None, **settings: Any) -> EvaluateResult:
    """`uri` replaces the model's own test data, `out` takes a copy of the report; see EvaluateConfig for the rest."""
    config = EvaluateConfig.parse(settings)
    check_report_name(out)
    require_shared_services()
    keep_freed_memory()
    operator = load(model, str(best_device()))
    examples = held_out_data(operator, uri, config.data)
    findings = run_suites(operator, examples, config, _stage1(operator) if "latent" in config.suites else {})

    provenance = operator.spec.provenance
    tags = {"kind": "evaluate", "model": str(model), "test_data_fingerprint": examples.dataset.fingerprint}
    with start_run(provenance.get("name", "evaluations"), tags, f"evaluate {model}"[:200]).running() as run:
        run.log_config({"model": str(model), "uri": examples.dataset.uri} | config.model_dump(mode="json"))
        report = log_findings(run, str(model), findings)
    if out is not None:
        write_atomically(out, report)
    return EvaluateResult(
        run.id, findings.metrics(), findings.losses(), findings.skipped, str(out or run.artifact(REPORT_FILE))
    )


def _stage1(operator: Operator) -> dict[str, Tensor]:
    try:
        stored = find_run(operator.spec.provenance.get("run_id", "unknown")).read_file(STAGE1_FILE)
    except NotFoundError:
        return {}
    return safetensors.torch.load(stored) if stored else {}

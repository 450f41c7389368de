"""The evaluation suites, on a model's own test data or on other data."""

import json
from dataclasses import dataclass
from typing import Annotated, Any

import safetensors.torch
from pydantic import AfterValidator, BeforeValidator, Field

from opforge.cluster.config import ClusterConfig, require_shared_services
from opforge.config import Config, Listed, Names, as_list, match_name
from opforge.console import say
from opforge.data.options import ReadOptions
from opforge.data.roles import conform
from opforge.errors import DivergedError, InputError, NotFoundError
from opforge.evaluation.findings import ROLLOUT_STARTS, Findings, assess, metric_name
from opforge.evaluation.suites import analyse_latents, noise_errors
from opforge.evaluation.transfer import Transfer, open_transfer
from opforge.physics.catalog import EQUATIONS
from opforge.physics.equation import Equation
from opforge.registry.runs import find_run, start_run
from opforge.runtime import best_device, keep_freed_memory
from opforge.storage import Uri, write_atomically
from opforge.workflows.held_out import held_out_data, whole
from opforge.workflows.load import load
from opforge.workflows.publish import REPORT_FILE, STAGE1_FILE, log_findings
from opforge.workflows.sources import simulated

SUITES = ("rollout", "noise", "shift", "geometry", "resolution", "transfer", "latent")
# No training or held-out sample has a seed this high.
_FRESH_SEED = 1 << 62


def _transfers(value: Any) -> Any:
    return [{"uri": each} if isinstance(each, str) else each for each in as_list(value)]


class EvaluateConfig(Config):
    suites: Annotated[Names, AfterValidator(lambda names: tuple(match_name(n, SUITES, "suite") for n in names))] = (
        SUITES
    )
    data: ReadOptions = ReadOptions()
    """How to read --data."""
    steps: int = Field(50, ge=1)
    starts: int = Field(ROLLOUT_STARTS, ge=1)
    """The most rollouts."""
    noise: Annotated[tuple[Annotated[float, Field(ge=0)], ...], Listed] = (0, 0.1, 0.2, 0.3, 0.4, 0.5)
    shifts: Annotated[tuple[dict[str, Any], ...], BeforeValidator(as_list)] | None = None
    """Changes of the equation's keys; by default, the equation's own suggestions."""
    samples: int | None = Field(None, ge=1)
    """Simulated for each variant: by default 32, or 2 trajectories."""
    transfer: Annotated[tuple[Transfer, ...], BeforeValidator(_transfers)] = ()
    colour: str | None = None
    """The parameter that colours the latent plot."""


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
    if out is not None and not str(out).lower().endswith((".html", ".htm")):
        raise InputError(f"Cannot write {out}: the report's name must end in .html.")
    require_shared_services()
    keep_freed_memory()
    operator = load(model, str(best_device()))
    examples = held_out_data(operator, uri, config.data)
    colour = config.colour and match_name(config.colour, examples.dataset.params, "parameter")
    transfers = [open_transfer(transfer, operator) for transfer in config.transfer if "transfer" in config.suites]

    findings = assess(operator, examples, config.steps if "rollout" in config.suites else 0, config.starts)
    if "noise" in config.suites:
        findings.noise = noise_errors(operator, examples, config.noise)
    _add_simulated_variants(findings, config)
    for number, dataset in enumerate(transfers, 1):
        findings.add_variant(f"transfer/{number}", whole(operator, dataset))
    if "latent" in config.suites:
        _add_latents(findings, colour)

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


def _add_simulated_variants(findings: Findings, config: EvaluateConfig) -> None:
    suites = [suite for suite in ("shift", "geometry", "resolution") if suite in config.suites]
    settings = findings.examples.dataset.metadata.get("simulation")
    if settings is None or settings["equation"] not in EQUATIONS.names():
        if suites:
            findings.skipped[", ".join(suites)] = "They simulate new data, and this data names no installed equation."
        return
    equation: Equation = EQUATIONS.select({key: value for key, value in settings.items() if key != "revision"})
    equation = equation.replace(seed=_FRESH_SEED, samples=config.samples or (32 if equation.times() is None else 2))
    variants = equation.variants() | ({} if config.shifts is None else {"shift": list(config.shifts)})
    for suite, changes in [(name, each) for name in suites for each in variants.get(name, [])]:
        changed, operator = equation.replace(**changes), findings.operator
        label = "2x" if suite == "resolution" else "_".join(f"{key}_{_typed(changed, key)}" for key in changes)
        task = operator.task
        if suite == "resolution" and task.from_points:
            task = task.replace(grid=task.grid.resized([2 * size for size in task.grid.shape]))
        say(f"Suite {suite}: {label}")
        try:
            dataset = conform(simulated(changed, ClusterConfig(), here=True), task)
            findings.add_variant(f"{suite}/{metric_name(label)}", whole(operator, dataset))
        except (InputError, DivergedError) as error:  # such as a shape that reaches beyond the model's grid
            findings.skipped[f"{suite}/{label}"] = str(error)


def _typed(equation: Equation, key: str) -> str:
    return json.dumps(equation.model_dump(mode="json")[match_name(key, type(equation).model_fields, "key")]).strip('"')


def _add_latents(findings: Findings, colour: str | None) -> None:
    try:
        stage1 = find_run(findings.operator.spec.provenance.get("run_id", "unknown")).read_file(STAGE1_FILE)
    except NotFoundError:
        stage1 = None
    if stage1 is None:
        findings.skipped["latent"] = "It needs the encoders that a run with LR² keeps in this MLflow store."
    else:
        findings.latents = analyse_latents(findings.operator, safetensors.torch.load(stage1), findings.examples, colour)

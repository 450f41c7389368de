"""Which evaluation suites run, and the data that they simulate."""

import contextlib
import json
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field
from torch import Tensor

from opforge.cluster.config import ClusterConfig
from opforge.config import Config, Listed, Names, as_list, match_name
from opforge.console import say
from opforge.data.dataset import Dataset
from opforge.data.examples import Examples
from opforge.data.roles import conform
from opforge.data.task import Task
from opforge.errors import DivergedError, InputError
from opforge.evaluation.findings import ROLLOUT_STARTS, Findings, assess, metric_name
from opforge.evaluation.suites import analyse_latents, noise_errors
from opforge.evaluation.transfer import Transfer, open_transfer
from opforge.models.operator import Operator
from opforge.physics.catalog import EQUATIONS
from opforge.physics.equation import Equation
from opforge.workflows.held_out import whole
from opforge.workflows.sources import simulated

SUITES = ("rollout", "noise", "shift", "geometry", "resolution", "transfer", "latent")
_SIMULATING = ("shift", "geometry", "resolution")
# No training or held-out sample has a seed this high.
_FRESH_SEED = 1 << 62


def _transfers(value: Any) -> Any:
    return [{"uri": each} if isinstance(each, str) else each for each in as_list(value)]


class SuitesConfig(Config):
    suites: Annotated[Names, AfterValidator(lambda names: tuple(match_name(n, SUITES, "suite") for n in names))] = (
        SUITES
    )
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


def prepare_suites(examples: Examples, config: SuitesConfig, cluster: ClusterConfig) -> None:
    """Refuse what would fail after training, and simulate once what many runs will read."""
    _colour(examples.dataset, config)
    _transferred(examples.task, [0] * len(examples.task.params), config)
    for _, _, equation in _variants(examples.dataset, config):
        with contextlib.suppress(InputError, DivergedError):  # each run lists it as skipped
            simulated(equation, cluster)


def run_suites(
    operator: Operator, examples: Examples, config: SuitesConfig, stage1: dict[str, Tensor], embed: bool = True
) -> Findings:
    """`stage1` is what LR² kept, if anything, and `embed` asks for the slow t-SNE of its codes."""
    colour = _colour(examples.dataset, config)
    task = operator.task
    means = operator.network.inputs.mean[task.input_channels - len(task.params) :].tolist()
    transfers = _transferred(task, means, config)
    findings = assess(operator, examples, config.steps if "rollout" in config.suites else 0, config.starts)
    if "noise" in config.suites:
        findings.noise = noise_errors(operator, examples, config.noise)
    _add_simulated_variants(findings, config)
    for number, dataset in enumerate(transfers, 1):
        findings.add_variant(f"transfer/{number}", whole(operator, dataset))
    if "latent" in config.suites and stage1:
        findings.latents = analyse_latents(operator, stage1, examples, colour, embed)
    elif "latent" in config.suites and "suites" in config.model_fields_set:
        findings.skipped["latent"] = "It needs the encoders that a run with LR² keeps in this MLflow store."
    return findings


def _transferred(task: Task, means: list[float], config: SuitesConfig) -> list[Dataset]:
    return [open_transfer(transfer, task, means) for transfer in config.transfer if "transfer" in config.suites]


def _colour(dataset: Dataset, config: SuitesConfig) -> str | None:
    return config.colour and match_name(config.colour, dataset.params, "parameter")


def _equation_of(dataset: Dataset) -> Equation | None:
    settings = dataset.metadata.get("simulation")
    if settings is None or settings["equation"] not in EQUATIONS.names():
        return None
    return EQUATIONS.select({key: value for key, value in settings.items() if key != "revision"})


def _variants(dataset: Dataset, config: SuitesConfig) -> Iterator[tuple[str, str, Equation]]:
    """A suite, a label and what to simulate."""
    if (equation := _equation_of(dataset)) is None:
        return
    equation = equation.replace(seed=_FRESH_SEED, samples=config.samples or (32 if equation.times() is None else 2))
    variants = equation.variants() | ({} if config.shifts is None else {"shift": list(config.shifts)})
    for suite in (suite for suite in _SIMULATING if suite in config.suites):
        for changes in variants.get(suite, []):
            changed = equation.replace(**changes)
            label = "2x" if suite == "resolution" else "_".join(f"{key}_{_typed(changed, key)}" for key in changes)
            yield suite, label, changed


def _add_simulated_variants(findings: Findings, config: SuitesConfig) -> None:
    operator, own = findings.operator, findings.examples.dataset
    if _equation_of(own) is None and (suites := [suite for suite in _SIMULATING if suite in config.suites]):
        findings.skipped[", ".join(suites)] = "They simulate new data, and this data names no installed equation."
    for suite, label, equation in _variants(own, config):
        task = operator.task
        if suite == "resolution" and task.from_points:
            task = task.replace(grid=task.grid.resized([2 * size for size in task.grid.shape]))
        say(f"Suite {suite}: {label}")
        try:
            dataset = conform(simulated(equation, ClusterConfig(), here=True), task)
            findings.add_variant(f"{suite}/{metric_name(label)}", whole(operator, dataset))
        except (InputError, DivergedError) as error:  # such as a shape that reaches beyond the model's grid
            findings.skipped[f"{suite}/{label}"] = str(error)


def _typed(equation: Equation, key: str) -> str:
    return json.dumps(equation.model_dump(mode="json")[match_name(key, type(equation).model_fields, "key")]).strip('"')

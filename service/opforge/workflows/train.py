"""Train, evaluate and register."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import save_file

import opforge
from opforge.console import ShowProgress, progress, say
from opforge.evaluation.figures import prediction_figure
from opforge.evaluation.scores import sample_errors
from opforge.metrics.errors import rms
from opforge.models.operator import FORMAT_VERSION, Operator, OperatorSpec
from opforge.physics.grid import format_shape
from opforge.registry.models import register
from opforge.registry.runs import Run, tracked_run
from opforge.runtime import best_device
from opforge.training.loop import Trained, fit
from opforge.training.problem import Problem, prepare
from opforge.training.team import Team
from opforge.workflows.config import RunConfig
from opforge.workflows.settings import Source, load_settings
from opforge.workflows.sources import materialise

_FIGURE = "figures/predictions.png"


@dataclass(frozen=True)
class TrainResult:
    run_id: str
    model_uri: str
    metrics: dict[str, float]
    figure: str


def train(config: Source = None, *overrides: str) -> TrainResult:
    """`config` is a YAML path, a preset's name or a mapping; `overrides` are `key=value` strings."""
    asked = RunConfig.parse(load_settings(config, overrides))
    cluster, name = asked.cluster, asked.model_name
    device = torch.device("cpu") if cluster.uses_ray else best_device(cluster.gpu)
    problem = prepare(asked.replace(name=name, data=materialise(asked.data, cluster)), device)
    for examples in problem.parts.values():
        examples.load()
    say(_summary(problem))
    provenance = {"opforge_version": opforge.__version__, "data_fingerprint": problem.dataset.fingerprint}
    tags = provenance | {
        "test_data_fingerprint": problem.parts["test"].dataset.fingerprint,
        "runner": "ray-train" if cluster.uses_ray else "local",
    }
    with tracked_run(name, tags) as run:
        run.log_config(_repeatable(problem, asked))
        with progress(f"Training {name}") as show:
            reporter = _RunReporter(run, show)
            if cluster.uses_ray:
                from opforge.cluster.train import fit_on_ray

                trained = fit_on_ray(problem.recipe, cluster, reporter)
            else:
                trained = fit(problem, reporter, Team())
            show(1.0, "done")
        spec = OperatorSpec(model=problem.recipe.model, task=problem.task, provenance=provenance | {"run_id": run.id})
        operator = Operator(spec, trained.weights, device)
        metrics = trained.metrics | _test(run, operator, problem) | {"parameters": operator.parameter_count}
        run.log_metrics(metrics)
        _keep_stage1(run, trained)
        return TrainResult(run.id, register(run, operator, name), reporter.alignment | metrics, run.artifact(_FIGURE))


class _RunReporter:
    def __init__(self, run: Run, show: ShowProgress) -> None:
        self.run, self.show = run, show
        self.alignment: dict[str, float] = {}

    def progress(self, fraction: float, status: str) -> None:
        self.show(fraction, status)

    def epoch(self, number: int, metrics: dict[str, float]) -> None:
        self.run.log_metrics(metrics, number)
        self.alignment |= {key: value for key, value in metrics.items() if key.startswith("lr2_")}


def _summary(problem: Problem) -> str:
    task = problem.task
    counts = ", ".join(f"{len(examples)} {name}" for name, examples in sorted(problem.parts.items()))
    periodic = ", ".join(axis.name for axis in task.grid.axes if axis.periodic)
    return (
        f"Learning {', '.join([*task.given, *task.params])} → {'next ' * bool(task.state)}{', '.join(task.predicted)} "
        f"on {format_shape(task.grid.shape)} points{f', periodic in {periodic}' * bool(periodic)}; examples: {counts}."
    )


def _repeatable(problem: Problem, asked: RunConfig) -> dict[str, object]:
    """The resolved config. It names the simulation, not the cache that another machine lacks."""
    recipe = problem.recipe
    if asked.data.simulate:
        recipe = recipe.replace(data=recipe.data.replace(uri=None, simulate=asked.data.simulate))
    return recipe.model_dump(mode="json")


def _test(run: Run, operator: Operator, problem: Problem) -> dict[str, float]:
    examples = problem.parts["test"]
    errors = sample_errors(operator, examples, float(rms(problem.target_rms[None])))
    run.client.log_figure(run.id, prediction_figure(operator, examples, errors), _FIGURE)
    return {"test_rel_l2": float(errors.mean())}


def _keep_stage1(run: Run, trained: Trained) -> None:
    if trained.stage1:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "stage1.safetensors")
            save_file(trained.stage1, path, metadata={"format_version": str(FORMAT_VERSION)})
            run.client.log_artifact(run.id, str(path), "lr2")

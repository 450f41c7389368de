"""Train, evaluate and register."""

from typing import Any

import numpy as np

from opforge.console import ShowProgress, progress, say
from opforge.models.operator import Operator
from opforge.physics.grid import format_shape
from opforge.registry.runs import Run, start_run
from opforge.runtime import best_device
from opforge.storage import remove_folder, storage_uri
from opforge.training.checkpoints import Checkpoints
from opforge.training.loop import fit
from opforge.training.problem import Problem, prepare
from opforge.training.team import Team
from opforge.workflows.config import RunConfig
from opforge.workflows.publish import TrainResult, check_same_data, origin, publish
from opforge.workflows.settings import Source
from opforge.workflows.sources import materialise
from opforge.workflows.starting import settle


def train(config: Source = None, *overrides: str, resume: str | None = None) -> TrainResult:
    """`config` is a YAML path, a preset's name or a mapping; `overrides` are `key=value` strings.

    `resume` continues the run with that ID from its last checkpoint, with its own config.
    """
    asked, initial, run = settle("train", RunConfig, config, overrides, resume)
    problem = open_problem(materialise(asked, asked.cluster), initial)
    for examples in (*problem.parts.values(), *problem.forms):
        examples.load()
    say(_summary(problem))

    resolved = repeatable(problem, asked)
    if run is None:
        run = start_run(
            asked.model_name,
            origin(problem) | {"kind": "train", "runner": "ray-train" if asked.cluster.uses_ray else "local"},
        )
        run.log_tags({"checkpoints": storage_uri("checkpoints", run.id)})
        run.log_config(resolved)
    check_same_data(run, origin(problem))
    checkpoints = Checkpoints(run.tags["checkpoints"], asked.checkpoint, problem.dataset.fingerprint)
    say(f"Run {run.id}. If it is stopped, continue it with `opforge train --resume {run.id}`.")
    with run.running(), progress(f"Training {asked.name}") as show:
        reporter = _RunReporter(run, show, skip=run.logged_steps("val_rel_l2") if resume else set())
        if asked.cluster.uses_ray:
            from opforge.cluster.train import fit_on_ray

            trained = fit_on_ray(problem.recipe, problem.initial, asked.cluster, reporter, checkpoints)
        else:
            trained = fit(problem, reporter, Team(), checkpoints)
        show(1.0, "evaluating")
        run.complete_curves(trained.history, "val_rel_l2")
        result = publish(run, asked.model_name, problem, trained, resolved)
    remove_folder(checkpoints.folder)
    return result


def open_problem(config: RunConfig, initial: Operator | None) -> Problem:
    """On the device that this process trains on; the CPU if workers do that."""
    return prepare(config, best_device(not config.cluster.uses_ray and config.cluster.gpu), initial)


def repeatable(problem: Problem, asked: RunConfig) -> dict[str, Any]:
    """The resolved config. It names the simulations, not the cache that another machine lacks."""
    recipe = problem.recipe
    if asked.data.simulate:
        data = recipe.data.replace(uri=None, simulate=asked.data.simulate, split=asked.data.split)
        recipe = recipe.replace(data=data, multiphysics=asked.multiphysics)
    return recipe.model_dump(mode="json")


class _RunReporter:
    def __init__(self, run: Run, show: ShowProgress, skip: set[int]) -> None:
        self.run, self.show, self.skip = run, show, skip

    def progress(self, fraction: float, status: str) -> None:
        self.show(fraction, status)

    def epoch(self, number: int, metrics: dict[str, float]) -> None:
        if number not in self.skip:  # after a recovery, the epochs since the checkpoint come again
            self.skip.add(number)
            self.run.send_later({number: metrics})


def _summary(problem: Problem) -> str:
    task = problem.task
    counts = [f"{len(examples)} {name}" for name, examples in sorted(problem.parts.items())]
    counts += [f"{len(examples)} basic" for examples in problem.forms]
    periodic = ", ".join(axis.name for axis in task.grid.axes if axis.periodic)
    dataset, used = problem.dataset, {*task.given, *task.predicted, *task.params}
    varying = [] if dataset.layout == "opforge" else [name for name, values in dataset.params.items() if np.ptp(values)]
    unused = ", ".join(name for name in (*dataset.fields, *varying, *dataset.unread) if name not in used)
    return (
        f"Learning {', '.join([*task.given, *task.params])} → {'next ' * bool(task.state)}{', '.join(task.predicted)} "
        f"on {format_shape(task.grid.shape)} points{f', periodic in {periodic}' * bool(periodic)}; "
        f"examples: {', '.join(counts)}.{f' Not used: {unused}. See data.inputs and data.params.' * bool(unused)}"
    )

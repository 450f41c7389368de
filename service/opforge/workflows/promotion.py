"""Changing the champion: forwards through a comparison, or backwards."""

import math
from dataclasses import dataclass
from typing import Any

from opforge.data.examples import Examples
from opforge.data.options import ReadOptions
from opforge.data.roles import check_same_extent
from opforge.data.task import Task
from opforge.errors import InputError, RefusedError
from opforge.evaluation.baselines import FEWEST_FOR_A_MEAN, trivial_predictors
from opforge.evaluation.scores import mean_error, typical_size
from opforge.models.operator import Operator
from opforge.registry.champions import champion_of, crown, predecessor, restore
from opforge.registry.models import load_version, lookup, uri_of
from opforge.registry.store import connect
from opforge.runtime import best_device, keep_freed_memory
from opforge.storage import Uri
from opforge.workflows.held_out import held_out_data, unseen_by


@dataclass(frozen=True)
class Change:
    champion: str
    previous: str | None
    errors: dict[str, float]
    """The relative L2 error of the candidate, the champion and the baselines, on the same samples."""
    overruled: list[str]
    examples: int = 0
    """How many the errors are from."""


def promote(model: str, uri: Uri | None = None, /, force: bool = False, **options: Any) -> Change:
    """Make `model` the champion, unless the champion or a baseline is better. `options` say how to read `uri`."""
    keep_freed_memory()
    version, reading = lookup(model, default="latest"), ReadOptions.parse(options)
    candidate, holder = load_version(version, best_device()), champion_of(version.name)
    if holder and holder.version == version.version:
        return Change(uri_of(version), uri_of(holder), {}, [])
    try:
        champion = holder and load_version(holder, candidate.device)
        _check_same_interface(candidate.task, (champion or candidate).task)
        examples = held_out_data(candidate, uri, reading)
        if uri is not None:
            examples = unseen_by(candidate, examples, "candidate")
        if champion:
            check_same_extent(examples.dataset, champion.task)
            examples = unseen_by(champion, examples)
        if (count := len(examples)) < FEWEST_FOR_A_MEAN:
            raise InputError(f"Only {count} example(s) are new to both models. Pass --data with more.")
        errors = _errors(candidate, champion, examples)
        objections = [
            f"It loses to the {name.replace('_', ' ')}: {errors['candidate']:.3g} against {error:.3g}."
            for name, error in errors.items()
            if name != "candidate" and (errors["candidate"] > error or not math.isfinite(errors["candidate"]))
        ]
    except InputError as error:
        if not force:
            raise InputError(f"{error} --force promotes without a comparison.") from None
        errors, count, objections = {}, 0, [f"It was not compared. {error}"]
    if objections and not force:
        raise RefusedError(f"{uri_of(version)} was not promoted. {' '.join(objections)} --force overrules this.")
    crown(version, holder)
    scores = ", ".join(f"{name.replace('_', ' ')} {error:.3g}" for name, error in errors.items())
    verdict = " ".join(["Forced.", *objections]) if objections else f"Passed on {count} examples: {scores}."
    connect().set_model_version_tag(version.name, version.version, "promotion", verdict[:2000])
    return Change(uri_of(version), holder and uri_of(holder), errors, objections, count)


def rollback(model: str) -> Change:
    """Give the alias back to the champion before this one."""
    holder = lookup(model)
    if (champion := champion_of(holder.name)) is None or champion.version != holder.version:
        raise InputError(f"{uri_of(holder)} is not the champion. To choose a version, use `opforge models promote`.")
    version = predecessor(holder)
    load_version(version)  # a damaged one must not become the champion
    restore(version, holder)
    return Change(uri_of(version), uri_of(holder), {}, [])


def _check_same_interface(candidate: Task, champion: Task) -> None:
    def interface(task: Task) -> dict[str, Any]:
        step = task.time_step and float(f"{task.time_step:.3g}")
        units = {name: task.units[name] for name in candidate.units.keys() & champion.units.keys()}
        tensors = {"inputs": list(task.input_shapes().items()), "outputs": list(task.predicted.items())}
        return tensors | {"time step": step, "units": units}

    ours, theirs = interface(candidate), interface(champion)
    for part in ours:
        if ours[part] != theirs[part]:
            raise InputError(
                f"The champion's clients would break. Its {part}: {theirs[part]}; the candidate's: {ours[part]}."
            )


def _errors(candidate: Operator, champion: Operator | None, examples: Examples) -> dict[str, float]:
    """All from the same inputs, so a model of one frame does not meet the extrapolation from two."""
    typical, models = typical_size(examples), {"candidate": candidate, "champion": champion}
    rivals = {name: model.network for name, model in models.items() if model} | trivial_predictors(examples)
    return {name: mean_error(predict, examples.sweep(), typical) for name, predict in rivals.items()}

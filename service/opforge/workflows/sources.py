"""Turning a recipe's data into files that every worker can open."""

import json
import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from opforge.cluster.config import ClusterConfig
from opforge.data.dataset import Dataset
from opforge.data.simulation import batch_size, cache_name
from opforge.data.splits import held_out_counts
from opforge.errors import InputError
from opforge.physics.equation import Equation
from opforge.physics.sampling import solve_samples
from opforge.runtime import best_device, keep_freed_memory
from opforge.storage import absolute, locate, reaching, storage_uri, write_atomically
from opforge.training.config import Recipe
from opforge.training.multiphysics import Form, split_budget
from opforge.workflows.settings import set_key
from opforge.workflows.simulate import run_simulation

AnyRecipe = TypeVar("AnyRecipe", bound=Recipe)
_SHORTEST_TIMING = 0.5


def freeze(recipe: AnyRecipe) -> AnyRecipe:
    """With absolute paths and measured costs, so that it means the same anywhere and at any time."""
    data, multiphysics = recipe.data, recipe.multiphysics and recipe.multiphysics.spelled_out()
    if multiphysics and multiphysics.ratio != 0:
        multiphysics = multiphysics.replace(
            forms=[_frozen_form(form, data.simulate, multiphysics.cost) for form in multiphysics.forms]
        )
    if multiphysics and multiphysics.budget and data.simulate is None:
        raise InputError("multiphysics.budget divides simulations, so it needs data.simulate. For files, set a ratio.")
    data = data.replace(uri=data.uri and absolute(data.uri), test=data.test and absolute(data.test))
    return recipe.replace(data=data, multiphysics=multiphysics)


def varied(base: AnyRecipe, changes: Mapping[str, Any]) -> AnyRecipe:
    """A frozen copy with these dotted keys changed."""
    settings = base.model_dump() | base.asked_sections()
    # An equation defined in Python has no name to parse.
    if not any(key.startswith("data.simulate") for key in changes):
        settings["data"]["simulate"] = base.data.simulate
    if settings.get("init") and any(key.partition(".")[0] == "model" for key in changes):
        raise InputError("With `init`, the model is that of the first run, so its keys cannot vary.")
    for key, value in changes.items():
        set_key(settings, key, value)
    return freeze(base.parse(settings))


def materialise(
    recipe: AnyRecipe, cluster: ClusterConfig, *, with_forms: bool = True, any_ratio: bool = False, here: bool = False
) -> AnyRecipe:
    """A frozen recipe with its simulations run, or found in storage, and named by URI.

    `any_ratio` simulates enough for every way to divide the budget, so that the trials of a search share
    their data. Each uses the first samples, which are the ones that it would have simulated itself.
    """
    return _with_uris(recipe, lambda equation: simulated(equation, cluster, here).uri, with_forms, any_ratio)


def materialise_together(recipes: Sequence[AnyRecipe], cluster: ClusterConfig) -> list[AnyRecipe]:
    """Recipes that differ in their sample counts use the first samples of one simulation."""
    most = Counter[str]()

    def note(equation: Equation) -> str:
        kind = cache_name(equation.replace(samples=1))
        most[kind] = max(most[kind], equation.samples)
        return kind

    def simulate(equation: Equation) -> str:
        return simulated(equation.replace(samples=most[note(equation)]), cluster).uri

    for recipe in recipes:
        _with_uris(recipe, note)
    return [_with_uris(recipe, simulate) for recipe in recipes]


def _with_uris(
    recipe: AnyRecipe, uri_of: Callable[[Equation], str], with_forms: bool = True, any_ratio: bool = False
) -> AnyRecipe:
    equation, multiphysics, data = recipe.data.simulate, recipe.multiphysics, recipe.data
    if equation is None:
        return recipe if with_forms else recipe.replace(multiphysics=None)
    budget = _budget(recipe)
    full, forms = _spend(budget, recipe)
    for number, form in enumerate(forms if with_forms else ()):
        if form.uri is None:
            count = max(form.samples or 1, math.ceil(any_ratio * budget * (form.cost or 1)))
            # Another seed, so that no form starts from the initial state of a held-out sample.
            cheap = _cheaper(equation, form).replace(samples=count, seed=equation.seed + (number + 1 << 32))
            forms[number] = form.replace(uri=uri_of(cheap))
    # Held-out samples are extra and come first, so they are the same however the budget is divided.
    split = with_held_out_counts(recipe).data.split
    total = (int(budget) if any_ratio else full) + sum(held_out_counts(split, 0, data.test is None).values())
    split = split.replace(train=min(full, data.split.train or full), shuffle=False)
    return recipe.replace(
        data=data.replace(uri=uri_of(equation.replace(samples=total)), simulate=None, split=split),
        multiphysics=multiphysics.replace(forms=forms) if multiphysics and forms and with_forms else None,
    )


def with_held_out_counts(recipe: AnyRecipe) -> AnyRecipe:
    """So that its held-out samples stay the same if its budget changes."""
    data = recipe.data
    if data.simulate is None:
        return recipe
    counts = held_out_counts(data.split, int(_budget(recipe)), hold_out_test=data.test is None, extra=True)
    return recipe.replace(data=data.replace(split=data.split.replace(**counts)))


def simulated(equation: Equation, cluster: ClusterConfig, here: bool = False) -> Dataset:
    return run_simulation(equation, storage_uri("datasets", cache_name(equation)), cluster, here)


def _budget(recipe: Recipe) -> float:
    assert recipe.data.simulate is not None
    return (recipe.multiphysics and recipe.multiphysics.budget) or recipe.data.simulate.samples


def _spend(budget: float, recipe: Recipe) -> tuple[int, list[Form]]:
    """The full simulations, and the forms with their sample counts. A user's files cost nothing."""
    costs = [form.cost for form in recipe.forms if form.uri is None and form.cost]
    full, counts = split_budget(budget, costs, recipe.multiphysics.ratio if recipe.multiphysics else None)
    if min([full, *counts]) < 1:
        raise InputError(
            f"A budget of {budget:g} buys {full} full and {counts} basic simulations. "
            "Raise it, or change multiphysics.ratio."
        )
    return full, [form if form.uri else form.replace(samples=counts.pop(0)) for form in recipe.forms]


def _cheaper(equation: Equation, form: Form) -> Equation:
    try:
        return equation.replace(terms=form.terms, coarse=form.coarse)
    except InputError as error:
        raise InputError(f"multiphysics.forms: {error}") from None


def _frozen_form(form: Form, equation: Equation | None, cost: float | None) -> Form:
    if form.uri is not None:
        return form.replace(uri=absolute(form.uri), cost=cost or form.cost)
    if equation is None:
        raise InputError("Multiphysics training on files needs the basic form's file too. Set multiphysics.data=URI.")
    if form.samples is not None:
        raise InputError(
            "multiphysics.forms: `samples` is for files. The ratio and the budget decide what is simulated."
        )
    cheap = _cheaper(equation, form)
    return form.replace(
        cost=cost or form.cost or float(f"{_seconds_per_sample(equation) / _seconds_per_sample(cheap):.2g}")
    )


def _seconds_per_sample(equation: Equation) -> float:
    """Measured once and kept, so that runs which are compared divide their budgets alike."""
    uri = storage_uri("costs", f"{cache_name(equation.replace(samples=1, seed=0))}.json")
    filesystem, path = locate(uri)
    with reaching(uri):
        if filesystem.exists(path):
            return json.loads(filesystem.cat_file(path))["seconds_per_sample"]
    keep_freed_memory()
    device = best_device()
    numbers, timings = range(batch_size(equation, device)), list[float]()
    while len(timings) < 2 or sum(timings) < _SHORTEST_TIMING:
        started = time.perf_counter()
        solve_samples(equation, numbers, device)
        timings.append(time.perf_counter() - started)
    write_atomically(uri, json.dumps({"seconds_per_sample": min(timings) / len(numbers)}).encode())
    return min(timings) / len(numbers)

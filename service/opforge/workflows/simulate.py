"""Making a dataset from an equation."""

from functools import partial
from typing import Any

from opforge.cluster.config import ClusterConfig, require_shared
from opforge.config import Config, fold
from opforge.console import progress
from opforge.data.dataset import Dataset
from opforge.data.opening import open_dataset
from opforge.data.simulation import Simulation, run_here
from opforge.physics.catalog import EQUATIONS
from opforge.physics.equation import Equation
from opforge.runtime import best_device
from opforge.storage import Uri


class _Placement(Config):
    cluster: ClusterConfig = ClusterConfig()


def simulate(equation: str | Equation, out: Uri, /, **settings: Any) -> Dataset:
    """Write a dataset, or finish or reuse the same one. `settings` are the equation's keys, and `cluster`."""
    placement = {key: settings.pop(key) for key in list(settings) if fold(key) == "cluster"}
    chosen = equation.replace(**settings) if isinstance(equation, Equation) else EQUATIONS[equation].parse(settings)
    require_shared(str(out), str(out))
    return run_simulation(chosen, out, _Placement.parse(placement).cluster)


def run_simulation(equation: Equation, out: Uri, cluster: ClusterConfig, here: bool = False) -> Dataset:
    if cluster.uses_ray and not here:
        from opforge.cluster.simulate import run_on_ray

        run_shards = partial(run_on_ray, cluster)
    else:
        run_shards = partial(run_here, best_device(cluster.gpu))
    with progress(f"Simulating {equation.equation}") as show:
        Simulation(equation, out).run(run_shards, show)
    return open_dataset(out)

"""Training inside a Ray task: there and then with one worker, or else through Ray Train."""

from opforge.cluster.config import ClusterConfig
from opforge.models.operator import Operator
from opforge.runtime import best_device
from opforge.training.checkpoints import Checkpoints
from opforge.training.loop import Trained, fit
from opforge.training.problem import Problem, prepare
from opforge.training.reporter import Reporter
from opforge.training.team import Team
from opforge.workflows.config import RunConfig


def open_on_worker(config: RunConfig, initial: Operator | None) -> Problem:
    return prepare(config, best_device(config.cluster.workers == 1 and config.cluster.gpu), initial)


def fit_on_worker(
    problem: Problem, cluster: ClusterConfig, reporter: Reporter, checkpoints: Checkpoints | None
) -> Trained:
    if cluster.workers == 1:
        return fit(problem, reporter, Team(), checkpoints)
    from opforge.cluster.train import fit_on_ray

    assert checkpoints is not None
    return fit_on_ray(problem.recipe, problem.initial, cluster, reporter, checkpoints)

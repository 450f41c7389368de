"""The training loop on Ray Train."""

import os
import signal
import tempfile
import threading
import uuid
from dataclasses import dataclass
from typing import Any

import ray.train
import torch
from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
from ray.train.torch import TorchConfig, TorchTrainer, get_device

from opforge.cluster.config import ClusterConfig
from opforge.cluster.mailbox import MailboxReporter, relayed_to
from opforge.cluster.rendezvous import FileRendezvous
from opforge.cluster.session import Session, ray_filesystem, ray_session
from opforge.errors import DivergedError, OpforgeError
from opforge.models.operator import Operator
from opforge.storage import locate, remove_folder
from opforge.training.checkpoints import Checkpoints
from opforge.training.config import Recipe
from opforge.training.loop import Trained, fit
from opforge.training.problem import prepare
from opforge.training.reporter import Reporter
from opforge.training.team import Team

# Ray Train reads these. Its defaults notice the end of a run, and a node that is gone for good, only slowly.
_RAY_TRAIN_SETTINGS = {"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5", "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "30"}


@dataclass(frozen=True)
class _Assignment:
    recipe: Recipe
    initial: Operator | None
    checkpoints: Checkpoints
    mailbox: Any
    threads: int


def fit_on_ray(
    recipe: Recipe, initial: Operator | None, config: ClusterConfig, reporter: Reporter, checkpoints: Checkpoints
) -> Trained:
    """After a failure Ray Train starts the workers again, and they go on from the latest checkpoint."""
    for name, value in _RAY_TRAIN_SETTINGS.items():
        os.environ.setdefault(name, value)
    name = f"ray-{uuid.uuid4().hex}"  # a reused name would resume whatever had it before
    with ray_session(config) as session, tempfile.TemporaryDirectory() as scratch, relayed_to(reporter) as mailbox:
        backend = "nccl" if session.gpus else "gloo"
        trainer = TorchTrainer(
            _work,
            train_loop_config={"assignment": _Assignment(recipe, initial, checkpoints, mailbox, session.cpus)},
            torch_config=FileRendezvous(backend, folder=scratch) if session.embedded else TorchConfig(backend),
            scaling_config=_scaling(config, session),
            run_config=RunConfig(
                name=name,
                storage_path=locate(checkpoints.folder)[1],
                storage_filesystem=ray_filesystem(checkpoints.folder),
                failure_config=FailureConfig(max_failures=config.max_failures),
            ),
        )
        try:
            trained = _run(trainer)
        except TrainingFailedError as error:
            cause = str(error).strip().splitlines()[-1]
            failure = OpforgeError(f"The workers failed {config.max_failures + 1} time(s), last with: {cause}")
            raise ray.get(mailbox.fatal.remote(failure)) from error
        finally:
            remove_folder(f"{checkpoints.folder}/{name}")
        if trained is None:
            raise ray.get(mailbox.fatal.remote())
    return trained


def _scaling(config: ClusterConfig, session: Session) -> ScalingConfig:
    elastic = not session.embedded and config.min_workers < config.workers
    return ScalingConfig(
        num_workers=(config.min_workers, config.workers) if elastic else config.workers,
        use_gpu=session.gpus > 0,
        resources_per_worker={"CPU": session.cpus} | ({"GPU": session.gpus} if session.gpus else {}),
    )


def _run(trainer: TorchTrainer) -> Trained | None:
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        return trainer.fit().return_value
    except SystemExit:  # Ray Train answers Ctrl-C by exiting as if all were well
        raise KeyboardInterrupt from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_interrupt)


def _work(settings: dict[str, _Assignment]) -> Trained | None:
    task, context = settings["assignment"], ray.train.get_context()
    if ray.get(task.mailbox.fatal.remote()):
        return None
    team = Team(context.get_world_rank(), context.get_world_size())
    torch.set_num_threads(task.threads)
    try:
        problem = prepare(task.recipe, get_device(), task.initial)
        trained = fit(problem, MailboxReporter(task.mailbox if team.rank == 0 else None), team, task.checkpoints)
    except OpforgeError as error:
        ray.get(task.mailbox.fatal.remote(error))
        if isinstance(error, DivergedError):  # every worker sees that at the same step
            return None
        raise
    return trained if team.rank == 0 else None

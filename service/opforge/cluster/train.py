"""The training loop on Ray Train."""

import contextlib
import signal
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ray.train
import torch
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray.train import RunConfig, ScalingConfig, TrainingFailedError
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.util.queue import Queue

from opforge.cluster.config import ClusterConfig
from opforge.cluster.rendezvous import FileRendezvous
from opforge.cluster.session import Session, ray_session, require_shared
from opforge.errors import OpforgeError
from opforge.storage import is_local, locate, storage_uri
from opforge.training.config import Recipe
from opforge.training.loop import Trained, fit
from opforge.training.problem import prepare
from opforge.training.reporter import Reporter
from opforge.training.team import Team

_SECONDS_BETWEEN_PROGRESS = 0.5


def fit_on_ray(recipe: Recipe, config: ClusterConfig, reporter: Reporter) -> Trained:
    """Train on Ray's workers, and report here, so that only this process talks to MLflow and the terminal."""
    with ray_session(config) as session, tempfile.TemporaryDirectory() as scratch:
        root, name = storage_uri("checkpoints"), uuid.uuid4().hex  # a reused name would resume an old run
        require_shared(root, "Checkpoints", "Set OPFORGE_STORAGE to an s3:// URI.")
        filesystem, path = locate(root)
        backend = "nccl" if session.gpus else "gloo"
        with _relay(reporter) as events:
            trainer = TorchTrainer(
                _work,
                train_loop_config={"recipe": recipe, "events": events, "threads": session.cpus},
                torch_config=FileRendezvous(backend, folder=scratch) if session.embedded else TorchConfig(backend),
                scaling_config=_scaling(config, session),
                run_config=RunConfig(
                    name=name,
                    storage_path=path,
                    storage_filesystem=None if is_local(root) else PyFileSystem(FSSpecHandler(filesystem)),
                ),
            )
            try:
                return _run(trainer)
            finally:
                with contextlib.suppress(FileNotFoundError):
                    filesystem.rm(f"{path}/{name}", recursive=True)


def _scaling(config: ClusterConfig, session: Session) -> ScalingConfig:
    resources = {"CPU": session.cpus} | ({"GPU": session.gpus} if session.gpus else {})
    return ScalingConfig(num_workers=config.workers, use_gpu=session.gpus > 0, resources_per_worker=resources)


def _run(trainer: TorchTrainer) -> Trained:
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        return trainer.fit().return_value
    except SystemExit:  # Ray Train answers Ctrl-C by exiting as if all were well
        raise KeyboardInterrupt from None
    except TrainingFailedError as error:
        causes = getattr(error, "worker_failures", {}).values()
        raise next((cause for cause in causes if isinstance(cause, OpforgeError)), error) from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_interrupt)


def _work(settings: dict[str, Any]) -> Trained | None:
    context = ray.train.get_context()
    team = Team(context.get_world_rank(), context.get_world_size())
    torch.set_num_threads(settings["threads"])
    reporter = _QueueReporter(settings["events"] if team.rank == 0 else None)
    trained = fit(prepare(settings["recipe"], get_device()), reporter, team)
    return trained if team.rank == 0 else None


class _QueueReporter:
    def __init__(self, events: Queue | None) -> None:
        self.events = events
        self.last_progress = 0.0

    def progress(self, fraction: float, status: str) -> None:
        if self.events is not None and time.monotonic() - self.last_progress > _SECONDS_BETWEEN_PROGRESS:
            self.last_progress = time.monotonic()
            self.events.put(("progress", fraction, status))

    def epoch(self, number: int, metrics: dict[str, float]) -> None:
        if self.events is not None:
            self.events.put(("epoch", number, metrics))


@contextlib.contextmanager
def _relay(reporter: Reporter) -> Iterator[Queue]:
    """A queue whose events become calls of `reporter`."""
    events = Queue(actor_options={"num_cpus": 0})

    def forward() -> None:
        while (event := events.get()) is not None:
            method, *arguments = event
            getattr(reporter, method)(*arguments)

    with ThreadPoolExecutor(1) as pool:
        forwarding = pool.submit(forward)
        try:
            yield events
        finally:
            events.put(None)
        forwarding.result()
    events.shutdown(force=True)

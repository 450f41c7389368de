"""A connection to Ray for the length of one job."""

import contextlib
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass

import ray
import torch

from opforge.cluster.config import ClusterConfig, is_remote
from opforge.cluster.embedded import embedded_ray
from opforge.errors import InputError
from opforge.storage import is_local


@dataclass(frozen=True)
class Session:
    embedded: bool
    cpus: int
    gpus: int
    """With `cpus`, what each worker takes."""


@contextlib.contextmanager
def ray_session(config: ClusterConfig) -> Iterator[Session]:
    """The caller's own connection if it has one, else the cluster at RAY_ADDRESS, else an embedded Ray."""
    embedded = not ray.is_initialized() and not is_remote()
    cores = torch.get_num_threads()
    cpus = config.cpus_per_worker or (max(1, cores // config.workers) if embedded else 1)
    with contextlib.ExitStack() as stack:
        if embedded:
            stack.enter_context(embedded_ray(max(cores, cpus * config.workers)))
        elif not ray.is_initialized():
            ray.init(address=os.environ["RAY_ADDRESS"], log_to_driver=False, logging_level=logging.ERROR)
            stack.callback(ray.shutdown)
        available = int(ray.cluster_resources().get("GPU", 0))
        gpus = int(available > 0 if config.gpu is None else config.gpu)
        if embedded and gpus * config.workers > available:
            raise InputError(
                f"cluster.workers is {config.workers}, but this machine has {available} GPU(s). "
                "Lower it, or set cluster.gpu=false."
            )
        yield Session(embedded, cpus, gpus)


def require_shared(uri: str, what: str, fix: str) -> None:
    """Refuse to leave results on the disk of one node among several."""
    if is_local(uri) and len({node["NodeManagerHostname"] for node in ray.nodes() if node["Alive"]}) > 1:
        raise InputError(f"{what} would land on one node's disk ({uri}). {fix}")

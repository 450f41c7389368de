"""A connection to Ray for the length of one job."""

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import ray
import torch
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray._private.state import state

from opforge.cluster.config import ClusterConfig, is_embedded, is_remote
from opforge.cluster.embedded import embedded_ray
from opforge.errors import InputError
from opforge.storage import is_local, locate

_UNLIMITED = 1 << 20


@dataclass(frozen=True)
class Session:
    embedded: bool
    cpus: int
    gpus: int
    """With `cpus`, what each worker takes."""
    capacity: int
    """The most workers that the cluster can ever hold."""


@contextlib.contextmanager
def ray_session(config: ClusterConfig, teams: int = 1) -> Iterator[Session]:
    """The caller's own connection if it has one, else the cluster at RAY_ADDRESS, else an embedded Ray.

    `teams` is how many jobs of this config will share a machine's cores.
    """
    starts_ray = not ray.is_initialized() and not is_remote()
    cores, workers = torch.get_num_threads(), config.workers * teams
    cpus = config.cpus_per_worker or (max(1, cores // workers) if starts_ray else 1)
    with contextlib.ExitStack() as stack:
        if starts_ray:
            stack.enter_context(embedded_ray(max(cores, cpus * workers)))
        elif not ray.is_initialized():
            ray.init(address=os.environ["RAY_ADDRESS"], log_to_driver=False, logging_level=logging.ERROR)
            stack.callback(ray.shutdown)
        nodes = _possible_nodes()
        gpus = int(any(resources.get("GPU") for resources, _ in nodes) if config.gpu is None else config.gpu)
        capacity = sum(count * _fitting(resources, cpus, gpus) for resources, count in nodes)
        if capacity < config.workers:
            raise InputError(
                f"cluster.workers is {config.workers}, but at most {capacity} worker(s) with {cpus} CPU(s) and {gpus} "
                "GPU(s) can ever run here. Lower it or cluster.cpus_per_worker, or set cluster.gpu=false."
            )
        yield Session(is_embedded(), cpus, gpus, capacity)


def local_teams(config: ClusterConfig) -> int:
    """How many jobs of this config this machine's cores can run at once."""
    return max(1, torch.get_num_threads() // (config.workers * (config.cpus_per_worker or 1)))


def ray_filesystem(uri: str) -> PyFileSystem | None:
    """Makes Ray reach storage as the rest of opforge does, with the same endpoint and credentials."""
    return None if is_local(uri) else PyFileSystem(FSSpecHandler(locate(uri)[0]))


def _possible_nodes() -> Sequence[tuple[Mapping[str, float], int]]:
    """The resources and the largest count of each kind of node: the autoscaler's, or else those that are up."""
    config = state.get_cluster_config()
    groups = config.node_group_configs if config else ()
    scalable = [(dict(group.resources), _UNLIMITED if group.max_count < 0 else group.max_count) for group in groups]
    return scalable or [(node["Resources"], 1) for node in ray.nodes() if node["Alive"]]


def _fitting(resources: Mapping[str, float], cpus: int, gpus: int) -> int:
    return int(min(resources.get("CPU", 0) // cpus, resources.get("GPU", 0) if gpus else _UNLIMITED))

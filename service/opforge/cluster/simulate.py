"""Shards as Ray tasks."""

import contextlib

from opforge.cluster.config import ClusterConfig
from opforge.cluster.session import ray_session
from opforge.cluster.tasks import as_they_end
from opforge.data.shards import WrittenShard
from opforge.data.simulation import Finished, Simulation
from opforge.runtime import best_device


def run_on_ray(config: ClusterConfig, simulation: Simulation, numbers: list[int]) -> Finished:
    with ray_session(config) as session:

        def write(number: int) -> WrittenShard:
            return simulation.write_shard(number, best_device(session.gpus > 0))

        with contextlib.closing(as_they_end(write, numbers, config.workers, session)) as ended:
            for number, result in ended:
                if isinstance(result, BaseException):
                    raise result
                yield number, result

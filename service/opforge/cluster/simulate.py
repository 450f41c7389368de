"""Shards as Ray tasks."""

from itertools import islice

import ray
import torch
from ray.exceptions import RayTaskError

from opforge.cluster.config import ClusterConfig
from opforge.cluster.session import Session, ray_session
from opforge.data.shards import WrittenShard
from opforge.data.simulation import Finished, Simulation
from opforge.errors import OpforgeError
from opforge.runtime import best_device


def run_on_ray(config: ClusterConfig, simulation: Simulation, numbers: list[int]) -> Finished:
    with ray_session(config) as session:
        task = ray.remote(_write_shard).options(num_cpus=session.cpus, num_gpus=session.gpus)
        waiting = iter(numbers)
        running: list[ray.ObjectRef] = []
        try:
            while running := running + [
                task.remote(simulation, number, session) for number in islice(waiting, config.workers - len(running))
            ]:
                [finished], running = ray.wait(running)
                yield ray.get(finished)
        except RayTaskError as error:
            raise (error.cause if isinstance(error.cause, OpforgeError) else error) from None
        finally:
            # No straggler may write a shard after the caller has cleaned up.
            for straggler in running:
                ray.cancel(straggler, force=True)
            ray.wait(running, num_returns=len(running), timeout=30)


def _write_shard(simulation: Simulation, number: int, session: Session) -> tuple[int, WrittenShard]:
    torch.set_num_threads(session.cpus)
    return number, simulation.write_shard(number, best_device(session.gpus > 0))

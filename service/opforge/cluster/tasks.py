"""Independent pieces of work as Ray tasks."""

import contextlib
from collections.abc import Callable, Generator, Iterable
from itertools import islice
from typing import Any, TypeVar

import ray
import torch
from ray.exceptions import RayError, RayTaskError

from opforge.cluster.config import ClusterConfig
from opforge.cluster.session import Session, local_teams, ray_session

Item = TypeVar("Item")


def as_they_end(
    function: Callable[[Item], Any], items: Iterable[Item], most: int, session: Session, steering: bool = False
) -> Generator[tuple[Item, Any], None, None]:
    """Each item with its result or its exception. An item is taken from `items` only as its task starts.

    A task that is `steering` takes no resources, since Ray Train reserves them for its workers.
    """

    def call(item: Item) -> Any:
        torch.set_num_threads(session.cpus)
        return function(item)

    task = ray.remote(call).options(num_cpus=0 if steering else session.cpus, num_gpus=0 if steering else session.gpus)
    waiting, running = iter(items), dict[Any, Item]()
    try:
        while True:
            for item in islice(waiting, most - len(running)):
                running[task.remote(item)] = item
            if not running:
                return
            [ended], _ = ray.wait(list(running))
            try:
                result = ray.get(ended)
            except RayError as error:
                result = error.cause if isinstance(error, RayTaskError) else error
            yield running.pop(ended), result
    finally:
        # No straggler may write to storage after the caller has cleaned up.
        for straggler in running:
            ray.cancel(straggler, force=True)
        ray.wait(list(running), num_returns=len(running), timeout=30)


def train_side_by_side(
    function: Callable[[Item], Any], items: Iterable[Item], count: int, config: ClusterConfig, most: int | None
) -> Generator[tuple[Item, Any], None, None]:
    """As `as_they_end`, for `count` jobs that each take the workers of `config`."""
    with ray_session(config, min(count, most or local_teams(config))) as session:
        at_once = min(most or count, session.capacity // config.workers)
        with contextlib.closing(as_they_end(function, items, at_once, session, config.workers > 1)) as ended:
            yield from ended

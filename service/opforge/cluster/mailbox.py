"""Carries reports from the first worker to the process that talks to MLflow and the terminal."""

import contextlib
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

_POLL_SECONDS = 0.25


class Mailbox:
    def __init__(self) -> None:
        self.events: list[tuple[Any, ...]] = []
        self.error: Exception | None = None

    def post(self, *event: Any) -> None:
        self.events.append(event)

    def take(self) -> list[tuple[Any, ...]]:
        events, self.events = self.events, []
        return events

    def fatal(self, error: Exception | None = None) -> Exception | None:
        """Records, and gives, the first error that trying again would only repeat."""
        self.error = self.error or error
        return self.error


class MailboxReporter:
    def __init__(self, mailbox: Any | None) -> None:
        self.mailbox = mailbox
        self.last_progress = 0.0

    def progress(self, fraction: float, status: str) -> None:
        if self.mailbox is not None and time.monotonic() - self.last_progress > _POLL_SECONDS:
            self.last_progress = time.monotonic()
            self.mailbox.post.remote("progress", fraction, status)

    def epoch(self, number: int, metrics: dict[str, float]) -> None:
        if self.mailbox is not None:
            self.mailbox.post.remote("epoch", number, metrics)


@contextlib.contextmanager
def relayed_to(reporter: Any) -> Iterator[Any]:
    """A Mailbox whose events become calls of `reporter`. It lives on this node, so it outlasts the workers'."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    mailbox = ray.remote(Mailbox).options(num_cpus=0, scheduling_strategy=here).remote()
    closing = threading.Event()

    def forward() -> None:
        last_round = False
        while not last_round:
            last_round = closing.wait(_POLL_SECONDS)
            for method, *arguments in ray.get(mailbox.take.remote()):
                getattr(reporter, method)(*arguments)

    with ThreadPoolExecutor(1) as pool:
        forwarding = pool.submit(forward)
        try:
            yield mailbox
        finally:
            closing.set()
        forwarding.result()

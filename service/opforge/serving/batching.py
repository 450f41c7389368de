"""Requests that arrive while the model is busy are computed together. None waits for company."""

import asyncio
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from opforge.models.inputs import Query
from opforge.models.operator import Operator, finite
from opforge.models.trust import Answer
from opforge.runtime import pass_size
from opforge.serving.metrics import Metrics


@dataclass(frozen=True, eq=False)
class _Job:
    operator: Operator
    query: Query
    steps: int | None
    done: asyncio.Future[Answer]

    def is_like(self, other: "_Job") -> bool:
        on_grids = self.query.points is None and other.query.points is None
        return on_grids and (self.operator, self.query.grid, self.steps) == (
            other.operator,
            other.query.grid,
            other.steps,
        )


class Batcher:
    """For one event loop."""

    def __init__(self, metrics: Metrics) -> None:
        self.metrics = metrics
        self._waiting: list[_Job] = []
        self._worker: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1)

    async def answer(self, operator: Operator, query: Query, steps: int | None) -> Answer:
        self._waiting.append(job := _Job(operator, query, steps, asyncio.get_running_loop().create_future()))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        try:
            return finite(await job.done)
        finally:
            if job in self._waiting:  # its client has gone
                self._waiting.remove(job)

    async def _work(self) -> None:
        while self._waiting:
            await self._compute(self._next_batch())

    def _next_batch(self) -> list[_Job]:
        first, *others = self._waiting
        jobs, room = [first], pass_size(math.prod(first.query.grid), first.operator.device) - first.query.batch
        for job in others:
            if job.query.batch <= room and job.is_like(first):
                jobs.append(job)
                room -= job.query.batch
        self._waiting = [job for job in others if job not in jobs]
        return jobs

    async def _compute(self, jobs: list[_Job]) -> None:
        self.metrics.batch_size.observe(len(jobs))
        try:
            answers = await asyncio.wrap_future(self._thread.submit(_answers, jobs))
        except Exception as error:
            if len(jobs) > 1:  # so that it reaches only the one that caused it
                for job in jobs:
                    await self._compute([job])
            elif not jobs[0].done.cancelled():
                jobs[0].done.set_exception(error)
            return
        for job, answer in zip(jobs, answers, strict=True):
            if not job.done.cancelled():
                job.done.set_result(answer)


def _answers(jobs: list[_Job]) -> list[Answer]:
    whole = jobs[0].operator.compute(Query.joined([job.query for job in jobs]), jobs[0].steps)
    answers, start = [], 0
    for job in jobs:
        rows = slice(start, start := start + job.query.batch)
        answers.append(
            Answer(whole.values[rows], whole.error_bound, None if whole.novelty is None else whole.novelty[rows])
        )
    return answers

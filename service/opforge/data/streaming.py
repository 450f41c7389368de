"""Examples read block by block, ahead of their use, within a memory budget."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Block = TypeVar("Block")
READERS = 16


def shuffled_in_lanes(starts: Indices, batch_size: int, window: int, rng: np.random.Generator) -> list[Indices]:
    """An epoch's batches, in an order that needs each block for a short while and on one worker only.

    `starts` has the first example of each block, and then the total. The blocks are shuffled and dealt
    into a lane for each row of a batch, and each lane is shuffled again, `window` examples at a time.
    So a batch draws on as many blocks as it has rows, and a worker's rows are whole lanes.
    """
    order = np.concatenate(
        [rng.permutation(np.arange(starts[b], starts[b + 1])) for b in rng.permutation(len(starts) - 1)]
    )
    lanes = np.array_split(order, batch_size)
    table = np.full((len(lanes[0]), batch_size), -1)
    for column, lane in enumerate(lanes):
        position = np.arange(len(lane))
        table[: len(lane), column] = lane[np.argsort(position + window * rng.random(len(lane)))]
    return [row[row >= 0] for row in table]


def prefetched(
    needs: Sequence[Sequence[int]], read: Callable[[int], Block], most_held: int
) -> Iterator[dict[int, Block]]:
    """For each step, the blocks that it needs. Each is read once, early, and dropped after its last use."""
    uses = Counter(block for blocks in needs for block in blocks)
    waiting = deque(uses)  # in order of first use
    held: dict[int, Future[Block]] = {}
    pool = ThreadPoolExecutor(READERS, "opforge-read")
    try:
        for blocks in needs:
            while waiting and (len(held) < most_held or not all(block in held for block in blocks)):
                block = waiting.popleft()
                held[block] = pool.submit(read, block)
            yield {block: held[block].result() for block in blocks}
            uses.subtract(blocks)
            for block in blocks:
                if not uses[block]:
                    del held[block]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)

"""Writing an equation's samples as a dataset, shard by shard, so that a killed job resumes."""

import contextlib
import hashlib
import json
import math
import time
from collections.abc import Callable, Generator, Iterable
from typing import Any

import numpy as np
import torch

from opforge.console import ShowProgress
from opforge.data import shards
from opforge.data.shards import WrittenShard
from opforge.errors import DivergedError, InputError
from opforge.physics.equation import Equation
from opforge.physics.grid import Grid
from opforge.physics.sampling import Solved, solve_samples
from opforge.runtime import keep_freed_memory
from opforge.storage import Uri, absolute, locate

_SHARD_VALUES = 1 << 23
# On a CPU a batch should stay in cache. A GPU takes a whole shard.
_CPU_BATCH_CELLS = 1 << 15

Finished = Generator[tuple[int, WrittenShard], None, None]
RunShards = Callable[["Simulation", list[int]], Finished]


class Simulation:
    def __init__(self, equation: Equation, folder: Uri) -> None:
        self.equation, self.folder = equation, absolute(folder)
        self.settings = _settings(equation)
        times = equation.times()
        values = math.prod(equation.resolution) * (1 if times is None else len(times))
        self.shard_size = int(np.clip(_SHARD_VALUES // values, 1, equation.shard_size))
        self.shard_count = math.ceil(equation.samples / self.shard_size)
        self._on_grid = isinstance(equation.domain(), Grid)

    def run(self, run_shards: RunShards, show: ShowProgress) -> None:
        """Make the dataset, reusing whatever the same settings have already left in the folder."""
        if self._has(shards.MANIFEST):
            return
        done = self._resume_or_start()
        try:
            with contextlib.closing(
                run_shards(self, [n for n in range(self.shard_count) if n not in done])
            ) as finished:
                for number, shard in finished:
                    done[number] = shard
                    show(len(done) / self.shard_count, f"shard {len(done)}/{self.shard_count}")
        except DivergedError as error:
            self._discard()
            raise DivergedError(f"{error} Nothing was stored.") from None
        shards.write_manifest(self.folder, self.equation, self.settings, [done[n] for n in range(self.shard_count)])
        self._remove([shards.PLAN])

    def write_shard(self, number: int, device: torch.device) -> WrittenShard:
        keep_freed_memory()
        equation = self.equation
        numbers = range(equation.samples)[number * self.shard_size :][: self.shard_size]
        size = batch_size(equation, device)
        started = time.perf_counter()
        batches = [solve_samples(equation, numbers[row : row + size], device) for row in range(0, len(numbers), size)]
        seconds = time.perf_counter() - started
        solved = Solved(
            {name: np.concatenate([batch.fields[name] for batch in batches]) for name in batches[0].fields},
            {name: np.concatenate([batch.params[name] for batch in batches]) for name in batches[0].params},
        )
        return shards.write_shard(
            f"{self.folder}/{shards.shard_name(number, self._on_grid)}", solved, equation, seconds
        )

    def _has(self, name: str) -> bool:
        stored = shards.read_json(self.folder, name)
        if stored is None:
            return False
        theirs, ours = stored["simulation"], self.settings
        for key in ours | theirs:
            if theirs.get(key) != ours.get(key):
                raise InputError(
                    f"{self.folder} already holds a simulation with {key}={theirs.get(key)}, not {ours.get(key)}. "
                    "Choose another place, or delete it."
                )
        return True

    def _resume_or_start(self) -> dict[int, WrittenShard]:
        present = set(self._names())
        if self._has(shards.PLAN):
            names = {number: shards.shard_name(number, self._on_grid) for number in range(self.shard_count)}
            return {n: shards.describe_shard(f"{self.folder}/{name}") for n, name in names.items() if name in present}
        if any(not name.endswith(".partial") for name in present):
            raise InputError(f"{self.folder} already exists and is not an empty folder. Choose another place.")
        shards.write_json(f"{self.folder}/{shards.PLAN}", {"simulation": self.settings})
        return {}

    def _names(self) -> list[str]:
        filesystem, path = locate(self.folder)
        filesystem.invalidate_cache()
        entries = filesystem.ls(path, detail=False) if filesystem.exists(path) else []
        return [entry.rpartition("/")[2] for entry in entries]

    def _discard(self) -> None:
        self._remove(
            [*(name for name in self._names() if name.startswith("shard-") or name.endswith(".partial")), shards.PLAN]
        )
        filesystem, path = locate(self.folder)
        if "file" in filesystem.protocol and not self._names():
            filesystem.rmdir(path)

    def _remove(self, names: Iterable[str]) -> None:
        filesystem, path = locate(self.folder)
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                filesystem.rm_file(f"{path}/{name}")


def batch_size(equation: Equation, device: torch.device) -> int:
    in_cache = max(1, _CPU_BATCH_CELLS // equation.as_solved().solver_cells())
    return min(in_cache, equation.shard_size) if device.type == "cpu" else equation.shard_size


def run_here(device: torch.device, simulation: Simulation, numbers: list[int]) -> Finished:
    for number in numbers:
        yield number, simulation.write_shard(number, device)


def cache_name(equation: Equation) -> str:
    """The same for identical simulations, and different for any others."""
    digest = hashlib.sha256(json.dumps(_settings(equation), sort_keys=True).encode()).hexdigest()
    return f"{equation.equation}-{digest[:16]}"


def _settings(equation: Equation) -> dict[str, Any]:
    return equation.model_dump(mode="json") | {"revision": equation.revision()}

"""Writing an equation's samples as a dataset, shard by shard, so that a killed job resumes."""

import contextlib
import hashlib
import json
import math
import time
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch

from opforge.console import ShowProgress
from opforge.data import shards
from opforge.data.shards import Shard
from opforge.errors import DivergedError, InputError
from opforge.physics.equation import Equation
from opforge.physics.sampling import Solved, solve_samples
from opforge.storage import Uri, absolute, locate

_SHARD_VALUES = 1 << 21
_MOST_SHARD_SAMPLES = 128
# On a CPU a batch should stay in cache. A GPU takes a whole shard.
_CPU_BATCH_CELLS = 1 << 14

RunShards = Callable[["Simulation", list[int]], Iterable[tuple[int, Shard]]]


class Simulation:
    def __init__(self, equation: Equation, folder: Uri) -> None:
        self.equation, self.folder = equation, absolute(folder)
        self.settings = equation.model_dump(mode="json")
        times = equation.times()
        values = math.prod(equation.resolution) * (1 if times is None else len(times))
        self.shard_size = int(np.clip(_SHARD_VALUES // values, 1, _MOST_SHARD_SAMPLES))
        self.shard_count = math.ceil(equation.samples / self.shard_size)

    def run(self, run_shards: RunShards, show: ShowProgress) -> None:
        """Make the dataset, reusing whatever the same settings have already left in the folder."""
        if self._has(shards.MANIFEST):
            return
        done = self._resume_or_start()
        try:
            for number, shard in run_shards(self, [n for n in range(self.shard_count) if n not in done]):
                done[number] = shard
                show(len(done) / self.shard_count, f"shard {len(done)}/{self.shard_count}")
        except DivergedError as error:
            self._discard()
            raise DivergedError(f"{error} Nothing was stored.") from None
        times = self.equation.times()
        shards.write_manifest(
            self.folder,
            [done[number] for number in range(self.shard_count)],
            simulation=self.settings,
            grid=self.equation.grid(),
            times=None if times is None else times.tolist(),
            targets=self.equation.targets(),
            symmetries=self.equation.symmetries(),
        )
        self._remove([shards.PLAN, *self._leftovers()])

    def write_shard(self, number: int, device: torch.device) -> Shard:
        equation = self.equation
        numbers = range(equation.samples)[number * self.shard_size :][: self.shard_size]
        size = max(1, _CPU_BATCH_CELLS // math.prod(equation.resolution)) if device.type == "cpu" else len(numbers)
        started = time.perf_counter()
        batches = [solve_samples(equation, numbers[row : row + size], device) for row in range(0, len(numbers), size)]
        seconds = time.perf_counter() - started
        solved = Solved(
            {name: np.concatenate([batch.fields[name] for batch in batches]) for name in batches[0].fields},
            {name: np.concatenate([batch.params[name] for batch in batches]) for name in batches[0].params},
        )
        return shards.write_shard(
            shards.shard_uri(self.folder, number), solved, equation.grid(), equation.times(), seconds
        )

    def _has(self, name: str) -> bool:
        stored = shards.read_json(self.folder, name)
        if stored is not None and stored["simulation"] != self.settings:
            key = next(
                key
                for key in self.settings | stored["simulation"]
                if stored["simulation"].get(key) != self.settings.get(key)
            )
            raise InputError(
                f"{self.folder} already holds a simulation with {key}={stored['simulation'].get(key)}, "
                f"not {self.settings.get(key)}. Choose another place, or delete it."
            )
        return stored is not None

    def _resume_or_start(self) -> dict[int, Shard]:
        present = set(self._names()) - set(self._leftovers())
        if self._has(shards.PLAN):
            uris = {number: shards.shard_uri(self.folder, number) for number in range(self.shard_count)}
            return {
                number: shards.describe_shard(uri) for number, uri in uris.items() if uri.rpartition("/")[2] in present
            }
        if present:
            raise InputError(f"{self.folder} already exists and is not an empty folder. Choose another place.")
        shards.write_json(f"{self.folder}/{shards.PLAN}", {"simulation": self.settings})
        return {}

    def _names(self) -> list[str]:
        filesystem, path = locate(self.folder)
        filesystem.invalidate_cache()
        entries = filesystem.ls(path, detail=False) if filesystem.exists(path) else []
        return [entry.rpartition("/")[2] for entry in entries]

    def _leftovers(self) -> list[str]:
        return [name for name in self._names() if name.startswith(".") and name.endswith(".partial")]

    def _discard(self) -> None:
        self._remove([*(name for name in self._names() if name.startswith("shard-")), *self._leftovers(), shards.PLAN])
        filesystem, path = locate(self.folder)
        if "file" in filesystem.protocol and not self._names():
            filesystem.rmdir(path)

    def _remove(self, names: Iterable[str]) -> None:
        filesystem, path = locate(self.folder)
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                filesystem.rm_file(f"{path}/{name}")


def run_here(device: torch.device, simulation: Simulation, numbers: list[int]) -> Iterator[tuple[int, Shard]]:
    for number in numbers:
        yield number, simulation.write_shard(number, device)


def cache_name(equation: Equation) -> str:
    """The same for identical simulations, and different for any others."""
    settings = json.dumps(equation.model_dump(mode="json"), sort_keys=True)
    return f"{equation.equation}-{hashlib.sha256(settings.encode()).hexdigest()[:16]}"

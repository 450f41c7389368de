"""Workers on one machine meet through a file, because torch's TCP store listens on every interface."""

import uuid
from dataclasses import dataclass
from typing import Any

import ray
import torch.distributed as dist
from ray.train.torch.config import TorchConfig, _TorchBackend


@dataclass
class FileRendezvous(TorchConfig):
    folder: str = ""

    @property
    def backend_cls(self) -> type:
        return _FileBackend


class _FileBackend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        size, url = len(worker_group), f"file://{backend_config.folder}/{uuid.uuid4().hex}"
        ray.get(
            [
                worker_group.execute_single_async(rank, _join, backend_config.backend, url, rank, size)
                for rank in range(size)
            ]
        )


def _join(backend: str, url: str, rank: int, size: int) -> None:
    dist.init_process_group(backend, url, rank=rank, world_size=size)

"""The `cluster` section. Reading it does not import Ray."""

import os

from pydantic import Field

from opforge.config import Config


class ClusterConfig(Config):
    workers: int = Field(1, ge=1, le=4096)
    cpus_per_worker: int | None = Field(None, ge=1)
    """By default, an even share of this machine's cores, or one core on a cluster."""
    gpu: bool | None = None
    """Whether each worker takes a GPU. By default it does if there are any."""

    @property
    def uses_ray(self) -> bool:
        """One local worker is a plain call, which spares Ray's start-up."""
        return self.workers > 1 or is_remote()


def is_remote() -> bool:
    """Whether a cluster is given, as it is inside `ray job submit`."""
    return os.environ.get("RAY_ADDRESS", "local") not in ("", "local")

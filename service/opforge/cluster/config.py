"""The `cluster` section. Reading it does not import Ray."""

import os

from pydantic import Field

from opforge.config import Config
from opforge.errors import InputError

EMBEDDED_VARIABLE = "OPFORGE_EMBEDDED_RAY"


class ClusterConfig(Config):
    workers: int = Field(1, ge=1, le=4096)
    min_workers: int = Field(1, ge=1)
    """On a cluster that loses nodes, training goes on with as few as this."""
    cpus_per_worker: int | None = Field(None, ge=1)
    """By default, an even share of this machine's cores, or one core on a cluster."""
    gpu: bool | None = None
    """Whether each worker takes a GPU. By default it does if there are any."""
    max_failures: int = Field(10, ge=0)

    @property
    def uses_ray(self) -> bool:
        """One local worker is a plain call, which spares Ray's start-up."""
        return self.workers > 1 or is_remote()


def is_embedded() -> bool:
    """True in the process that started an embedded Ray, and in all of that Ray's workers."""
    return EMBEDDED_VARIABLE in os.environ


def is_remote() -> bool:
    """Whether a cluster is given, as it is inside `ray job submit`."""
    return os.environ.get("RAY_ADDRESS", "local") not in ("", "local") and not is_embedded()


def require_shared(uri: str, what: str) -> None:
    if is_remote() and "://" not in uri:
        raise InputError(
            f"On a cluster, {what} would land on one node's disk. Give an s3:// URI, or a file:// URI of a folder "
            "that every node mounts."
        )


def require_shared_services() -> None:
    require_shared(os.environ.get("OPFORGE_STORAGE", ""), "OPFORGE_STORAGE")
    scheme, separator, _ = os.environ.get("MLFLOW_TRACKING_URI", "").partition("://")
    if is_remote() and (not separator or scheme in ("sqlite", "file")):
        raise InputError("On a cluster, runs would be tracked on one node's disk. Set MLFLOW_TRACKING_URI to a server.")

"""One MLflow run per training."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path

from opforge.errors import InputError
from opforge.registry.store import artifact_root, connect


@dataclass(frozen=True)
class Run:
    client: MlflowClient
    id: str

    def artifact(self, path: str) -> str:
        """Where an artifact is, as a plain path if it is local."""
        uri = f"{self.client.get_run(self.id).info.artifact_uri}/{path}"
        return local_file_uri_to_path(uri) if uri.startswith("file:") else uri

    def log_config(self, config: Mapping[str, Any]) -> None:
        self.client.log_dict(self.id, dict(config), "config.yaml")
        self.client.log_batch(self.id, params=[Param(key, str(value)) for key, value in _flatten(config)])

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0) -> None:
        now = int(time.time() * 1000)
        self.client.log_batch(self.id, metrics=[Metric(key, float(value), now, step) for key, value in metrics.items()])


@contextmanager
def tracked_run(experiment: str, tags: Mapping[str, str]) -> Iterator[Run]:
    client = connect()
    run = Run(client, client.create_run(_experiment_id(client, experiment), tags=dict(tags)).info.run_id)
    try:
        yield run
    except Exception as error:
        client.set_tag(run.id, "opforge.error", str(error)[:2000])
        client.set_terminated(run.id, "FAILED")
        raise
    except BaseException:
        client.set_terminated(run.id, "KILLED")
        raise
    client.set_terminated(run.id)


def _experiment_id(client: MlflowClient, name: str) -> str:
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        root = artifact_root()
        try:
            return client.create_experiment(name, root and f"{root}/{name}")
        except MlflowException:
            experiment = client.get_experiment_by_name(name)  # another process was first
            if experiment is None:
                raise
    if experiment.lifecycle_stage != "active":
        raise InputError(f"The MLflow experiment '{name}' was deleted. Restore it, or choose another --name.")
    return experiment.experiment_id


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        # Users' own names, such as the keys of data.axes, may hold characters that MLflow refuses in a key.
        if isinstance(value, Mapping) and value and all(name.isidentifier() for name in value):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value

"""MLflow runs. Logging a curve never blocks or fails training; whatever it missed is added at the end."""

import contextlib
import io
import queue
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tenacity
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path
from ruamel.yaml import YAML

from opforge.errors import InputError, NotFoundError, OpforgeError, redact
from opforge.registry.store import artifact_root, connect

Curves = Mapping[int, Mapping[str, float]]
"""Metrics by step."""
CONFIG_FILE = "config.yaml"
_OUTAGE_SECONDS = 3600

patiently = tenacity.retry(
    retry=tenacity.retry_if_exception(
        lambda error: isinstance(error, MlflowException) and error.get_http_status_code() >= 500
    ),
    wait=tenacity.wait_random_exponential(max=30),
    stop=tenacity.stop_after_delay(_OUTAGE_SECONDS),
    reraise=True,
)
"""Repeats a call through an outage that outlasts the client's own retries."""


class Run:
    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self.client, self.id = client, run_id
        self._pending: queue.SimpleQueue[Curves | None] = queue.SimpleQueue()
        self._sender: threading.Thread | None = None

    @property
    def tags(self) -> dict[str, str]:
        return self.client.get_run(self.id).data.tags

    def artifact(self, path: str) -> str:
        """Where an artifact is, as a plain path if it is local."""
        uri = f"{self.client.get_run(self.id).info.artifact_uri}/{path}"
        return local_file_uri_to_path(uri) if uri.startswith("file:") else uri

    def log_config(self, config: Mapping[str, Any]) -> None:
        self.log_yaml(CONFIG_FILE, config)
        self.log_params(dict(_flatten(config)))

    def log_yaml(self, name: str, values: Mapping[str, Any]) -> None:
        """Unlike MLflow's own, it keeps the order of keys."""
        YAML().dump(dict(values), text := io.BytesIO())
        self.log_files({name: text.getvalue()})

    def log_params(self, params: Mapping[str, Any]) -> None:
        self.client.log_batch(self.id, params=[Param(key, str(value)) for key, value in params.items()])

    def children(self, status: str = "") -> list["Run"]:
        experiments = [self.client.get_run(self.id).info.experiment_id]
        query = f"tags.mlflow.parentRunId = '{self.id}'" + f" and status = '{status}'" * bool(status)
        found = self.client.search_runs(experiments, query, max_results=50_000)
        return [Run(self.client, child.info.run_id) for child in found]

    def stop_children(self) -> None:
        for child in self.children("RUNNING"):
            self.client.set_terminated(child.id, "KILLED")

    def log_tags(self, tags: Mapping[str, str]) -> None:
        self.client.log_batch(self.id, tags=[RunTag(key, value) for key, value in tags.items()])

    def log_files(self, files: Mapping[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            for name, content in files.items():
                Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, name).write_bytes(content)
            self.client.log_artifacts(self.id, scratch)

    def read_file(self, name: str) -> bytes | None:
        if name not in (entry.path for entry in self.client.list_artifacts(self.id, name.rpartition("/")[0] or None)):
            return None
        with tempfile.TemporaryDirectory() as scratch:
            return Path(self.client.download_artifacts(self.id, name, scratch)).read_bytes()

    def log_curves(self, curves: Curves) -> None:
        now = int(time.time() * 1000)
        metrics = [Metric(key, float(value), now, step) for step, row in curves.items() for key, value in row.items()]
        self.client.log_batch(self.id, metrics=metrics)

    def log_metrics(self, metrics: Mapping[str, float]) -> None:
        self.log_curves({0: metrics})

    def logged_steps(self, key: str) -> set[int]:
        return {point.step for point in self.client.get_metric_history(self.id, key)}

    def send_later(self, curves: Curves) -> None:
        if self._sender is None:
            self._sender = threading.Thread(target=self._send, daemon=True)
            self._sender.start()
        self._pending.put(curves)

    def complete_curves(self, curves: Curves, key: str) -> None:
        """Log the steps that the metric `key` still lacks."""
        if self._sender is not None:
            self._pending.put(None)
            self._sender.join()
            self._sender = None
        logged = self.logged_steps(key)
        self.log_curves({step: row for step, row in curves.items() if step not in logged})

    def _send(self) -> None:
        while True:
            waiting = [self._pending.get()]
            while not self._pending.empty():
                waiting.append(self._pending.get())
            if None in waiting:
                return
            with contextlib.suppress(Exception):  # `complete_curves` makes up for it
                self.log_curves({step: row for curves in waiting if curves for step, row in curves.items()})

    @contextlib.contextmanager
    def running(self) -> Iterator["Run"]:
        """Ends the run with the status that the block's outcome calls for. Its children stop with it."""
        self.client.update_run(self.id, "RUNNING")
        try:
            yield self
        except BaseException as error:
            if not isinstance(error, MlflowException):
                self.stop_children()
                self.log_tags({"error": redact(str(error))[:2000]})
                self.client.set_terminated(self.id, "FAILED" if isinstance(error, Exception) else "KILLED")
                raise
            raise OpforgeError(f"MLflow failed during run {self.id}, which can be resumed: {error}") from None
        self.client.set_terminated(self.id)


def start_run(experiment: str, tags: Mapping[str, str], name: str | None = None) -> Run:
    client = connect()
    return Run(client, client.create_run(_experiment_id(client, experiment), None, dict(tags), name).info.run_id)


def find_run(run_id: str) -> Run:
    client = connect()
    try:
        client.get_run(run_id)
    except MlflowException as error:
        if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise NotFoundError(f"There is no run '{run_id}' in this MLflow store.") from None
        raise
    return Run(client, run_id)


def unfinished_run(run_id: str, kind: str) -> tuple[Run, bytes]:
    """A run of this kind that can be resumed, and its config."""
    run = find_run(run_id)
    if run.client.get_run(run_id).info.status == "FINISHED":
        raise InputError(f"Run {run_id} has finished, so there is nothing to resume.")
    config = run.read_file(CONFIG_FILE)
    if config is None or run.tags.get("kind") != kind:
        raise InputError(f"Run {run_id} cannot be resumed by `opforge {kind}`. Start a new run.")
    return run, config


def _experiment_id(client: MlflowClient, name: str) -> str:
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        root = artifact_root()
        try:
            # The tag opens the UI on runs and curves, not on its views for language models.
            tags = {"mlflow.experimentKind": "custom_model_development"}
            return client.create_experiment(name, root and f"{root}/{name}", tags)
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

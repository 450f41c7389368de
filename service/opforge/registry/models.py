"""Registered versions of Operators."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import tenacity
import torch
from botocore.exceptions import BotoCoreError, ClientError
from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from opforge.errors import InputError, NotFoundError, suggest
from opforge.models.operator import OPERATOR_PATH, Operator
from opforge.registry.pyfunc import save_model
from opforge.registry.runs import Run
from opforge.registry.store import connect, tracking_uri
from opforge.storage import absolute

CHAMPION = "champion"
_MODEL_URI = re.compile(r"models:/+(?P<name>[^/@]+)(?:[/@](?P<which>[^/@]+))?/?")

# Versions that are created at once all try for the same number, and MLflow gives up after three tries.
_in_turn = tenacity.retry(
    retry=tenacity.retry_if_exception_message(match="(?s).*(creation error|database is locked)"),
    wait=tenacity.wait_random_exponential(0.1, max=5),
    stop=tenacity.stop_after_attempt(20),
    reraise=True,
)


def register(run: Run, operator: Operator, name: str) -> str:
    """Add a version, which is the champion if it is the model's first, and give its URI."""
    client = run.client
    with tempfile.TemporaryDirectory() as scratch:
        client.log_artifacts(run.id, str(save_model(operator, Path(scratch))), "model")
    with _unless("RESOURCE_ALREADY_EXISTS"):
        client.create_registered_model(name)
    # A run that was stopped just after it registered must not do so again when it resumes.
    earlier = [version for version in client.search_model_versions(f"run_id = '{run.id}'") if version.name == name]
    source = f"{client.get_run(run.id).info.artifact_uri}/model"
    version = (earlier[0] if earlier else _in_turn(client.create_model_version)(name, source, run.id)).version
    if str(version) == "1" and CHAMPION not in client.get_registered_model(name).aliases:
        client.set_registered_model_alias(name, CHAMPION, version)
    return f"models:/{name}/{version}"


def find_version(name: str, which: str | None = None) -> ModelVersion:
    """The version with this number or alias; by default, the champion."""
    client, which = connect(), which or CHAMPION
    with _unless("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
        if re.fullmatch("[0-9]{1,9}", which):
            return client.get_model_version(name, which)
        if which == "latest" and (numbers := version_numbers(client.get_registered_model(name).name)):
            return client.get_model_version(name, str(numbers[-1]))
        return client.get_model_version_by_alias(name, which)
    names = [model.name for model in _all(client.search_registered_models)]
    if name not in names:
        raise NotFoundError(f"There is no model '{name}'. {suggest(name, names)}")
    raise NotFoundError(f"The model '{name}' has no version or alias '{which}'. See `opforge models list`.")


def resolve(uri: str) -> ModelVersion:
    parts = _MODEL_URI.fullmatch(uri)
    if parts is None:
        raise InputError(f"'{uri}' is not a model URI. Use models:/NAME/VERSION or models:/NAME@ALIAS.")
    return find_version(parts["name"], parts["which"])


def lookup(model: str, default: str = CHAMPION) -> ModelVersion:
    """As `resolve`, but `models:/` and the version may be left out."""
    parts = _MODEL_URI.fullmatch(model if model.startswith("models:") else f"models:/{model}")
    return resolve(model) if parts is None else find_version(parts["name"], parts["which"] or default)


def pinned(model: str) -> str:
    """With an alias replaced by the version that it names now, or a folder by its absolute path."""
    if not model.startswith("models:"):
        return absolute(model)
    return uri_of(resolve(model))


def uri_of(version: ModelVersion) -> str:
    return f"models:/{version.name}/{version.version}"


def version_numbers(name: str) -> list[int]:
    """`name` is that of a registered model."""
    quoted = f'"{name}"' if "'" in name else f"'{name}'"
    return sorted(int(each.version) for each in _all(partial(connect().search_model_versions, f"name = {quoted}")))


def load_version(version: ModelVersion, device: str | torch.device = "cpu") -> Operator:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            folder = download_artifacts(
                f"{version.source}/{OPERATOR_PATH}", dst_path=scratch, tracking_uri=tracking_uri()
            )
            return Operator.load(folder, device)
        except (MlflowException, OSError, BotoCoreError, ClientError, InputError) as error:
            reason = str(error).replace(f"{scratch}/", "")
            raise InputError(
                f"The files of {version.name} version {version.version} cannot be read: {reason}"
            ) from None


def list_versions() -> list[dict[str, Any]]:
    client = connect()
    aliases = {model.name: model.aliases for model in _all(client.search_registered_models)}
    versions = sorted(_all(client.search_model_versions), key=lambda version: (version.name, int(version.version)))
    return [
        {
            "name": version.name,
            "version": int(version.version),
            "aliases": [
                alias for alias, number in aliases[version.name].items() if str(number) == str(version.version)
            ],
            "test_rel_l2": _metrics(client, version).get("test_rel_l2"),
            "run_id": version.run_id,
        }
        for version in versions
    ]


def _metrics(client: MlflowClient, version: ModelVersion) -> dict[str, float]:
    with _unless("RESOURCE_DOES_NOT_EXIST"):
        if version.run_id:
            return client.get_run(version.run_id).data.metrics
    return {}


def _all(search: Any) -> Iterator[Any]:
    page = search()
    yield from page
    while page.token:
        page = search(page_token=page.token)
        yield from page


@contextlib.contextmanager
def _unless(*codes: str) -> Iterator[None]:
    """Carry on past these MLflow errors."""
    try:
        yield
    except MlflowException as error:
        if error.error_code not in codes:
            raise

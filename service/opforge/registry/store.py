"""The MLflow store in use: a shared server, or SQLite under OPFORGE_HOME."""

import os
import tempfile
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient

from opforge.registry.interrupts import UninterruptedClient
from opforge.storage import home, is_local, storage_uri


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{_local_database()}"


def is_server() -> bool:
    return os.environ.get("MLFLOW_TRACKING_URI", "").startswith(("http://", "https://"))


def connect() -> MlflowClient:
    uri = tracking_uri()
    return (UninterruptedClient if uri.startswith("sqlite:") else MlflowClient)(uri, uri)


def artifact_root() -> str | None:
    """Where new experiments keep their artifacts; None leaves that to the server."""
    if is_server() and not os.environ.get("OPFORGE_STORAGE"):
        return None
    root = storage_uri("artifacts")
    return Path(root).as_uri() if is_local(root) else root


def _local_database() -> Path:
    path = home() / "mlflow.db"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        # A half-created database never opens again, so it is built aside, by one process.
        with FileLock(path.with_suffix(".lock")), tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            if not path.exists():
                _create_database(Path(scratch, path.name)).replace(path)
    return path


def _create_database(path: Path) -> Path:
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    SqlAlchemyStore(f"sqlite:///{path}", artifact_root()).engine.dispose()
    return path

"""Ctrl-C during a query would leave SQLite locked, and the run could then not be marked as stopped."""

import contextlib
import inspect
import signal
import threading
from collections.abc import Iterator
from typing import Any

from mlflow import MlflowClient


class UninterruptedClient(MlflowClient):
    """Handles SIGINT and SIGTERM only between its calls. Transfers of artifacts can be long, so they are exempt."""

    def __getattribute__(self, name: str) -> Any:
        found = super().__getattribute__(name)
        return _signals_held()(found) if inspect.ismethod(found) and "artifact" not in name else found


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    with contextlib.ExitStack() as later, contextlib.ExitStack() as restoring:
        for number in (signal.SIGINT, signal.SIGTERM):
            if threading.current_thread() is threading.main_thread() and callable(handler := signal.getsignal(number)):
                restoring.callback(signal.signal, number, handler)
                signal.signal(number, lambda caught, _: later.callback(signal.raise_signal, caught))
        yield

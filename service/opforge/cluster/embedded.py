"""A private Ray on this machine, which stays on loopback and leaves no process behind."""

import contextlib
import logging
import os
import secrets
import signal
import site
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

import psutil
import ray
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from opforge.cluster.config import EMBEDDED_VARIABLE

_LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
_SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite the name, this makes Ray listen on loopback anywhere
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    EMBEDDED_VARIABLE: "1",
    "RAY_AUTH_MODE": "token",
    "RAY_DISABLE_IMPORT_WARNING": "1",
    "GLOO_SOCKET_IFNAME": _LOOPBACK_INTERFACE,
    "NCCL_SOCKET_IFNAME": _LOOPBACK_INTERFACE,
}
_OBJECT_STORE_BYTES = 1 << 30
_EXIT_SECONDS = 3


@contextlib.contextmanager
def embedded_ray(cpus: int, settings: Mapping[str, str] | None = None, setup_hook: str | None = None) -> Iterator[None]:
    """Its processes get `settings` in their environment, and each worker first calls the function `setup_hook`."""
    user_home, others = str(Path.home()), set(psutil.Process().children())
    with contextlib.ExitStack() as stack:
        stack.callback(AuthenticationTokenLoader.instance().reset_cache)
        stack.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
        stack.enter_context(_environment(_SETTINGS | dict(settings or {}) | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}))
        ray_constants.ENABLE_RAY_CLUSTER = False  # read from the environment on import, which is too early
        AuthenticationTokenLoader.instance().reset_cache()

        # Even with usage statistics off, a Ray head asks cloud metadata servers where it runs, unless it
        # finds this file in its home. So the daemons get a home of their own, and workers the user's.
        private_home = stack.enter_context(tempfile.TemporaryDirectory(prefix="opforge-ray-"))
        Path(private_home, "ray_bootstrap_config.yaml").write_text("{}")
        daemons: set[psutil.Process] = set()
        stack.callback(_shut_down, daemons)
        with (
            _environment({"HOME": private_home, "PYTHONUSERBASE": site.getuserbase()}),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            try:
                ray.init(
                    address="local",
                    num_cpus=cpus,
                    object_store_memory=min(_OBJECT_STORE_BYTES, psutil.virtual_memory().available // 4),
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                    runtime_env={"env_vars": {"HOME": user_home}}
                    | ({"worker_process_setup_hook": setup_hook} if setup_hook else {}),
                )
            finally:
                daemons.update(set(psutil.Process().children()) - others)
        if threading.current_thread() is threading.main_thread() and (handler := signal.getsignal(signal.SIGTERM)):
            signal.signal(signal.SIGTERM, handler)  # Ray has put a native one before it, which prints a crash report
        yield


def _shut_down(daemons: set[psutil.Process]) -> None:
    started = set(daemons)
    for daemon in daemons:
        with contextlib.suppress(psutil.NoSuchProcess):
            started.update(daemon.children(recursive=True))
    try:
        ray.shutdown()
    finally:
        # Workers notice only after a while that their node is gone.
        for process in started:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)
        psutil.wait_procs(list(daemons), timeout=_EXIT_SECONDS)


@contextlib.contextmanager
def _environment(settings: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value

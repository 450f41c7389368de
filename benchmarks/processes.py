"""opforge and other programs as processes, for benchmarks and tests."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path
from unittest.mock import patch

import psutil

from opforge.ports import free_port

OPFORGE = (sys.executable, "-m", "opforge")


def run_json(*arguments, env=None):
    """The result of the command, run in a new process."""
    command = [*OPFORGE, *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


class Job:
    """A command in a process group of its own. Whatever it starts carries its mark."""

    def __init__(self, command, env=None, **options):
        self.mark = uuid.uuid4().hex
        self.process = subprocess.Popen(
            list(map(str, command)),
            env=os.environ | {"OPFORGE_TEST_MARK": self.mark} | (env or {}),
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **{"stdout": subprocess.PIPE} | options,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.members():
            with contextlib.suppress(psutil.Error):
                process.kill()
        self.process.__exit__(None, None, None)

    def members(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                # Ray's workers overwrite their environment with their title, but keep their session.
                ours = os.getsid(process.pid) == self.process.pid
                if (ours or process.environ().get("OPFORGE_TEST_MARK") == self.mark) and process.status() != "zombie":
                    found.append(process)
        return found

    def listeners(self):
        addresses = set()
        for process in self.members():
            with contextlib.suppress(psutil.Error):
                addresses |= {link.laddr.ip for link in process.net_connections() if link.status == "LISTEN"}
        return {address.removeprefix("::ffff:") for address in addresses}

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)
        return self.process.wait(60)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return value


@contextlib.contextmanager
def running_endpoint(*options, env=None):
    with Job([*OPFORGE, "serve", "--port", free_port(), *options, "--json"], env) as job:
        job.url = json.loads(job.process.stdout.readline())["url"].replace("0.0.0.0", "127.0.0.1")
        yield job
        assert job.press_ctrl_c() == 0
        assert not job.members()


@contextlib.contextmanager
def scratch_home():
    """An empty store in place of the user's own."""
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, OPFORGE_HOME=folder):
        for name in ("OPFORGE_STORAGE", "MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
            os.environ.pop(name, None)
        run_json("models", "list")  # creates the database, which no measurement should pay for
        yield Path(folder)

import os
import signal
import threading

import numpy as np
import pytest

from opforge.registry.runs import start_run


def log_children_until_stopped(parent, seconds):
    with parent.running():
        threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT)).start()
        for _ in range(100):
            child = start_run("interrupted", {"mlflow.parentRunId": parent.id})
            child.log_params({f"key{number}": number for number in range(30)})


def test_ctrl_c_at_any_moment_marks_the_run_and_its_children_as_killed():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    for seconds in np.random.default_rng(0).uniform(0.005, 0.04, 15):
        parent = start_run("interrupted", {})
        with pytest.raises(KeyboardInterrupt):
            log_children_until_stopped(parent, seconds)
        assert {parent.client.get_run(run.id).info.status for run in (parent, *parent.children())} == {"KILLED"}
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler

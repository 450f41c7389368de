import os
import runpy
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

GUARD = Path(__file__).parent / "guard"
SCRATCH = Path(tempfile.mkdtemp(prefix="opforge-tests-"))
BLOCKED = SCRATCH / "blocked.log"

# Nothing of the developer's own set-up may be used, and the product must turn telemetry off by itself.
for name in list(os.environ):
    if name.startswith(("RAY_", "MLFLOW_", "AWS_", "OPFORGE_STORAGE")) or name.lower().endswith("_proxy"):
        del os.environ[name]
os.environ.update(
    OPFORGE_HOME=str(SCRATCH / "home"),
    OPFORGE_TEST_BLOCKED_LOG=str(BLOCKED),
    PYTHONPATH=os.pathsep.join([str(GUARD), *filter(None, [os.environ.get("PYTHONPATH")])]),
    AWS_EC2_METADATA_DISABLED="true",
    MLFLOW_ALLOW_PICKLE_DESERIALIZATION="false",
)
runpy.run_path(str(GUARD / "sitecustomize.py"))

import opforge.registry  # noqa: E402  (before any test imports MLflow)


def pytest_unconfigure():
    shutil.rmtree(SCRATCH, ignore_errors=True)


def pytest_runtest_setup(item):
    import torch

    if (marker := item.get_closest_marker("gpu")) and torch.cuda.device_count() < (
        count := marker.kwargs.get("count", 1)
    ):
        pytest.skip(f"needs {count} GPU(s)")


@pytest.fixture(autouse=True)
def nothing_leaves_loopback():
    yield
    attempts = BLOCKED.read_text() if BLOCKED.exists() else ""
    BLOCKED.unlink(missing_ok=True)
    assert not attempts


@pytest.fixture(scope="session")
def assets():
    folder = os.environ.get("OPFORGE_TEST_ASSETS")
    if not folder:
        pytest.skip("OPFORGE_TEST_ASSETS does not name the folder of public data files")
    return Path(folder)


@pytest.fixture(scope="session")
def steady_model(tmp_path_factory):
    """A small registered 2D model, x → y, whose training data is gone."""
    from support import TINY, smoothing_pairs

    path = smoothing_pairs(tmp_path_factory.mktemp("steady") / "pairs.npz", offset=100)
    result = opforge.train({"name": "steady", "data": {"uri": str(path)}}, *TINY, "train.epochs=30", "lr2.weight=1e-3")
    path.unlink()
    return result


@pytest.fixture(scope="session")
def evolving_model(tmp_path_factory):
    """A small registered 1D model with a history of two frames and a parameter."""
    from support import TINY

    simulate = {"equation": "burgers", "samples": 24, "resolution": 32, "frames": 11, "viscosity": [0.1, 0.3]}
    config = {"name": "evolving", "data": {"simulate": simulate, "history": 2}}
    return opforge.train(config, *TINY, "train.epochs=20", "lr2.bands=true")


@pytest.fixture(scope="session")
def s3_proxy():
    """An S3 server with the bucket `opforge`, which the AWS_* variables point to."""
    import s3fs

    import s3

    server = s3.seaweedfs if shutil.which("weed") or os.environ.get("CI") else s3.moto
    with server() as port, s3.Proxy(port) as proxy, pytest.MonkeyPatch.context() as patch:
        for name, value in s3.environment(proxy.port).items():
            patch.setenv(name, value)
        s3fs.S3FileSystem().mkdir(s3.BUCKET)
        yield proxy

"""A Ray cluster and an MLflow server on loopback."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import s3
from opforge.ports import free_port
from processes import Job, wait_for

ROOT = Path(__file__).parents[1]
MLFLOW_PASSWORD = "mlflow-secret-77c1e0b2"
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@contextlib.contextmanager
def database():
    """The URI of a PostgreSQL database, or of a SQLite one where there is no PostgreSQL, which CI must have."""
    with tempfile.TemporaryDirectory() as folder:
        if not shutil.which("initdb") and not os.environ.get("CI"):
            yield f"sqlite:///{folder}/mlflow.db"
            return
        user = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root
        if user:
            shutil.chown(folder, **user)
        port = free_port()
        subprocess.run(
            ["initdb", "-D", folder, "-U", "mlflow", "-A", "trust", "-E", "UTF8", "--no-sync"],
            check=True,
            cwd=folder,
            **user,
            **QUIET,
        )
        with Job(
            ["postgres", "-D", folder, "-h", "127.0.0.1", "-p", port, "-k", "", "-F"], cwd=folder, **user, **QUIET
        ):
            wait_for(
                lambda: subprocess.run(["pg_isready", "-h", "127.0.0.1", "-p", str(port)], **QUIET).returncode == 0
            )
            yield f"postgresql+psycopg2://mlflow@127.0.0.1:{port}/postgres"


@contextlib.contextmanager
def mlflow_server(storage):
    """The port of the server that the chart and the compose file run."""
    port = free_port()
    with database() as uri:
        env = {
            "MLFLOW_BACKEND_STORE_URI": uri,
            "MLFLOW_AUTH_ADMIN_PASSWORD": MLFLOW_PASSWORD,
            "MLFLOW_FLASK_SERVER_SECRET_KEY": "session-secret",
            "OPFORGE_STORAGE": storage,
        }
        with Job(
            [sys.executable, ROOT / "infra/mlflow_server.py", "--host", "127.0.0.1", "--port", port],
            env,
            stdout=subprocess.DEVNULL,
        ):
            s3.wait_for_http(f"http://127.0.0.1:{port}/health")
            yield port


_RAY_CLUSTER = """
import sys
from ray.cluster_utils import Cluster
head = {"num_cpus": 0, "dashboard_port": int(sys.argv[1]), "object_store_memory": 10**8}
cluster = Cluster(True, head_node_args=head)
nodes = [cluster.add_node(num_cpus=1, object_store_memory=10**8) for _ in range(2)]
print("up", flush=True)
for _ in sys.stdin:
    cluster.remove_node(nodes.pop(), allow_graceful=False)
"""


@contextlib.contextmanager
def ray_cluster(home, env):
    """A head and two one-core nodes. Each line written to its stdin kills a node."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # or the head would ask cloud metadata servers
    on_loopback = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    port = free_port()
    env = (
        env
        | on_loopback
        | {"HOME": str(home), "RAY_AUTH_MODE": "token", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    )
    with Job([sys.executable, "-c", _RAY_CLUSTER, port], env, stdin=subprocess.PIPE) as job:
        assert "up\n" in job.process.stdout
        job.url = f"http://127.0.0.1:{port}"
        yield job


def submit(cluster, job, *arguments, env=None):
    line = [Path(sys.executable).with_name("ray"), "job", "submit", "--address", cluster.url]
    line += ["--runtime-env", "jobs/runtime-env.yaml", "--", "python", f"jobs/{job}.py", *map(str, arguments)]
    return subprocess.run(line, cwd=ROOT, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

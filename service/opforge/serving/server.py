"""The endpoint as a Ray Serve application."""

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from ray import serve
from ray.serve._private import replica

from opforge.cluster.config import ClusterConfig, is_embedded
from opforge.cluster.session import ray_session
from opforge.errors import InputError
from opforge.ports import LOOPBACK, check_port_is_free
from opforge.runtime import keep_freed_memory
from opforge.serving.app import TOKEN_VARIABLE, create_app

_QUIET = {"log_level": "ERROR", "enable_access_log": False}


class Endpoint:
    def __init__(self, threads: int) -> None:
        torch.set_num_threads(threads)
        keep_freed_memory()
        if is_embedded():
            _keep_replica_on_loopback()
        else:
            _require_token()


def _require_token() -> None:
    if not os.environ.get(TOKEN_VARIABLE):
        raise InputError(f"On a cluster, other hosts can reach the endpoint. Set {TOKEN_VARIABLE} on its nodes.")


def _keep_replica_on_loopback() -> None:
    """Serve opens a gRPC port for each replica on every interface, and has no setting for it."""
    add_port = replica.add_port_to_grpc_server

    def add_loopback_port(server: Any, address: str) -> int:
        return add_port(server, address.replace("[::]", LOOPBACK))

    replica.add_port_to_grpc_server = add_loopback_port


def application(arguments: Mapping[str, Any]) -> Any:
    """For a Serve config. `cpus` and `gpus` are what each replica takes."""
    cpus = int(arguments.get("cpus", 1))
    deployment = serve.deployment(
        serve.ingress(create_app)(Endpoint),
        logging_config=_QUIET,
        ray_actor_options={"num_cpus": cpus, "num_gpus": float(arguments.get("gpus", 0))},
    )
    return deployment.bind(cpus)


@contextlib.contextmanager
def running_endpoint(port: int) -> Iterator[str]:
    check_port_is_free(LOOPBACK, port)
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    with ray_session(ClusterConfig()) as session:
        if not session.embedded:
            _require_token()
        serve.start(http_options={"host": LOOPBACK, "port": port}, logging_config=_QUIET)
        serve.run(application({"cpus": session.cpus, "gpus": session.gpus}), name="opforge", logging_config=_QUIET)
        try:
            yield f"http://{LOOPBACK}:{port}"
        finally:
            if not session.embedded:
                serve.delete("opforge")

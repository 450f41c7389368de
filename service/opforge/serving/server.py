"""The endpoint as a Ray Serve application."""

import contextlib
import ipaddress
import logging
import os
import socket
from collections.abc import Iterator, Mapping
from typing import Any

import ray
import torch
from ray import serve

from opforge.cluster.config import ClusterConfig, is_embedded, is_remote
from opforge.cluster.embedded import embedded_ray
from opforge.cluster.session import ray_session
from opforge.errors import InputError
from opforge.ports import LOOPBACK, check_port_is_free
from opforge.runtime import keep_freed_memory
from opforge.serving.app import TOKEN_VARIABLE, create_app
from opforge.serving.inference import cache_bytes
from opforge.serving.limits import MOST_REQUESTS
from opforge.serving.listeners import SETUP_HOOK, serve_settings

_QUIET = {"log_level": "ERROR", "enable_access_log": False}
_MOST_REPLICAS = 8
_BUSY_REQUESTS = 8


class Endpoint:
    def __init__(self, threads: int) -> None:
        torch.set_num_threads(threads)
        if not ray.get_gpu_ids():  # Ray leaves all GPUs visible to an actor that has reserved none
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        keep_freed_memory()
        # By default MLflow's client keeps trying for minutes, while a request waits for its refusal.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "15")
        if not is_embedded():
            _require_token("On a cluster")


def _require_token(where: str) -> None:
    if not os.environ.get(TOKEN_VARIABLE, "").strip():
        raise InputError(f"{where}, other hosts can reach the endpoint. Set {TOKEN_VARIABLE} wherever it runs.")


def application(arguments: Mapping[str, Any]) -> Any:
    """For a Serve config. The arguments are `cpus` and `gpus` of each replica, `min_replicas` and `max_replicas`."""
    cpus, fewest = int(arguments.get("cpus", 1)), int(arguments.get("min_replicas", 1))
    deployment = serve.deployment(
        serve.ingress(create_app)(Endpoint),
        logging_config=_QUIET,
        ray_actor_options={"num_cpus": cpus, "num_gpus": float(arguments.get("gpus", 0))},
        autoscaling_config={
            "min_replicas": fewest,
            "max_replicas": int(arguments.get("max_replicas", max(fewest, _MOST_REPLICAS))),
            "target_ongoing_requests": _BUSY_REQUESTS,
            "metrics_interval_s": 2,
            "look_back_period_s": 6,
            "upscale_delay_s": 4,
        },
        # Above the endpoint's own limit, whose refusal says more and spares the health checks.
        max_ongoing_requests=2 * MOST_REQUESTS,
        max_queued_requests=MOST_REQUESTS,
    )
    return deployment.bind(cpus)


@contextlib.contextmanager
def running_endpoint(
    port: int, host: str = LOOPBACK, replicas: int | None = None, cpus: int | None = None, gpus: float | None = None
) -> Iterator[str]:
    """By default the replicas follow the load, and take a GPU each if there are any."""
    address = _address(host)
    if not address.is_loopback:
        _require_token(f"On {host}")
    check_port_is_free(str(address), port)
    cache_bytes()
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    with contextlib.ExitStack() as stack:
        if embedded := not ray.is_initialized() and not is_remote():
            cores = torch.get_num_threads()
            cpus = cpus or max(1, cores // (replicas or torch.cuda.device_count() or min(cores, _MOST_REPLICAS)))
            settings = stack.enter_context(serve_settings(str(address)))
            stack.enter_context(embedded_ray(max(cores, cpus * (replicas or 1)), settings, SETUP_HOOK))
        else:
            _require_token("On a cluster")
        wants_gpu = None if gpus is None else gpus > 0
        session = stack.enter_context(ray_session(ClusterConfig(cpus_per_worker=cpus, gpu=wants_gpu)))
        gpus = session.gpus if gpus is None else gpus
        capacity = int(session.capacity / (gpus or 1))
        if (replicas or 1) > capacity:
            raise InputError(f"At most {capacity} replica(s) with {session.cpus} CPU(s) and {gpus:g} GPU(s) fit here.")
        size = {"min_replicas": replicas or 1, "max_replicas": replicas or min(capacity, _MOST_REPLICAS)}
        serve.start(http_options={"host": LOOPBACK if embedded else str(address), "port": port}, logging_config=_QUIET)
        serve.run(application({"cpus": session.cpus, "gpus": gpus} | size), name="opforge", logging_config=_QUIET)
        if not embedded:
            stack.callback(serve.delete, "opforge")
        yield f"http://{address}:{port}"


def _address(host: str) -> ipaddress.IPv4Address:
    try:
        return ipaddress.IPv4Address(socket.gethostbyname(host))
    except (OSError, ValueError):
        raise InputError(f"--host must be an IPv4 address or a name of this machine, not {host!r:.80}.") from None

"""Prometheus metrics. A scrape reaches any one replica, so replicas share theirs through Ray's key-value store."""

import secrets
import threading
import time
from collections.abc import Iterator

import ray
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from ray.experimental import internal_kv

_SHARE_SECONDS, _GONE_SECONDS = 5, 60
_PREFIX = b"opforge-metrics/"
_LATENCIES = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        labels = ("model", "version")
        self.requests = Counter("opforge_requests", "Inference requests.", (*labels, "status"), registry=registry)
        self.seconds = Histogram(
            "opforge_request_seconds", "Of answered requests.", labels, buckets=_LATENCIES, registry=registry
        )
        self.samples = Counter("opforge_samples", "Samples answered.", labels, registry=registry)
        self.flagged = Counter("opforge_flagged_samples", "Samples out of distribution.", labels, registry=registry)
        self.batch_size = Histogram(
            "opforge_batch_requests", "Requests computed together.", buckets=(1, 2, 4, 8, 16, 32, 64), registry=registry
        )
        self.in_flight = Gauge("opforge_requests_in_flight", "Waiting or being computed.", registry=registry)
        self.loaded = Gauge("opforge_loaded_models", "Versions in memory.", registry=registry)
        self._key = _PREFIX + secrets.token_hex(4).encode()
        if ray.is_initialized():
            threading.Thread(target=self._keep_sharing, daemon=True).start()

    def collect(self) -> Iterator[Metric]:
        """Those of all replicas, each labelled with its own."""
        families: dict[str, Metric] = {}
        for key, text in (self._of_others() | {self._key: generate_latest(self._registry)}).items():
            replica = {"replica": key.removeprefix(_PREFIX).decode()}
            for family in text_string_to_metric_families(text.decode()):
                merged = families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                merged.samples += [sample._replace(labels=sample.labels | replica) for sample in family.samples]
        yield from families.values()

    def _keep_sharing(self) -> None:
        while True:
            internal_kv._internal_kv_put(self._key, b"%d %s" % (time.time(), generate_latest(self._registry)))
            time.sleep(_SHARE_SECONDS)

    def _of_others(self) -> dict[bytes, bytes]:
        shared = {}
        for key in internal_kv._internal_kv_list(_PREFIX) if ray.is_initialized() else ():
            when, _, text = (internal_kv._internal_kv_get(key) or b"0").partition(b" ")
            if time.time() - int(when) < _GONE_SECONDS:
                shared[key] = text
            else:
                internal_kv._internal_kv_del(key)
        return shared

"""A model card: what a model takes, how it was made, how good it is, and where it may be trusted."""

from pathlib import Path
from typing import Any

from opforge.models.operator import SPEC_FILE, Operator
from opforge.registry.models import load_version, lookup, uri_of
from opforge.workflows.load import load


def model_card(model: str) -> dict[str, Any]:
    if not model.startswith("models:") and any(Path(model, name).is_file() for name in (SPEC_FILE, "MLmodel")):
        return {"model": model} | _card(load(model))
    version = lookup(model)
    registered = {
        "model": uri_of(version),
        "aliases": list(version.aliases),
        "promotion": version.tags.get("promotion"),
    }
    return registered | _card(load_version(version))


def _card(operator: Operator) -> dict[str, Any]:
    spec, task = operator.spec, operator.task
    config = spec.provenance.get("config", {})
    source = config.get("data", {})
    return {
        "run_id": spec.provenance.get("run_id"),
        "parameters": operator.parameter_count,
        "data": {
            "source": source.get("uri") or source.get("simulate"),
            "fingerprint": spec.provenance.get("data_fingerprint"),
            "grid": list(task.grid.shape),
            "domain": {
                axis.name: "unknown" if axis.assumed else axis.coordinates()[[0, -1]].tolist()
                for axis in task.grid.axes
            },
            "time_step": task.time_step,
            "units": task.units,
        },
        "inputs": {name: list(shape) for name, shape in task.input_shapes().items()},
        "output_channels": task.predicted,
        "trust": spec.trust.summary() if spec.trust else "uncalibrated",
        "metrics": spec.metrics,
        "config": config,
    }

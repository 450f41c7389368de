"""Train, track and serve neural operators for PDEs."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Lazy, so that the numerical core and `opforge --help` import neither Ray nor MLflow.
_EXPORTS = {
    "BackboneConfig": "opforge.models.backbone",
    "evaluate": "opforge.workflows.evaluate",
    "export": "opforge.workflows.export",
    "Equation": "opforge.physics.equation",
    "Explicit": "opforge.physics.periodic",
    "Parameter": "opforge.physics.parameters",
    "PeriodicEquation": "opforge.physics.periodic",
    "InputError": "opforge.errors",
    "Operator": "opforge.models.operator",
    "load": "opforge.workflows.load",
    "open_dataset": "opforge.data.opening",
    "promote": "opforge.workflows.promotion",
    "rollback": "opforge.workflows.promotion",
    "simulate": "opforge.workflows.simulate",
    "study": "opforge.workflows.study",
    "tune": "opforge.workflows.tune",
    "train": "opforge.workflows.train",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'opforge' has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name]), name)


def __dir__() -> list[str]:
    return __all__

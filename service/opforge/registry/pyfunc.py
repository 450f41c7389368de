"""An Operator as an MLflow model. It loads through this module, so nothing is pickled."""

import warnings
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
from mlflow.models import ModelSignature
from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec

from opforge.data.dataset import Values
from opforge.data.task import Task
from opforge.models.operator import Operator


def save_model(operator: Operator, scratch: Path) -> Path:
    operator.save(scratch / "operator")
    # An input example would be stored as JSON, and the signature already says all that it would.
    warnings.filterwarnings("ignore", ".*An input example was not provided")
    mlflow.pyfunc.save_model(
        scratch / "model",
        loader_module=__name__,
        data_path=str(scratch / "operator"),
        signature=_signature(operator.task),
        # Not opforge itself: a public index could answer to that name with another package.
        pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in ("torch", "numpy", "safetensors")],
    )
    return scratch / "model"


def _signature(task: Task) -> ModelSignature:
    float32, grid = np.dtype(np.float32), [-1] * (1 if task.from_points else len(task.grid.axes))
    return ModelSignature(
        Schema([TensorSpec(float32, shape, name) for name, shape in task.input_shapes().items()]),
        Schema([TensorSpec(float32, (-1, *grid, task.output_channels))]),
        ParamSchema([ParamSpec("steps", "long", 0)]) if task.state else None,
    )


class _Model:
    def __init__(self, operator: Operator) -> None:
        self.operator = operator

    def predict(self, model_input: Mapping[str, Any], params: Mapping[str, Any] | None = None) -> Values:
        task = self.operator.task
        fields = dict(model_input)
        scalars = {name: fields.pop(name) for name in task.params}
        points = fields.pop("points") if task.from_points else None
        if steps := (params or {}).get("steps"):
            return self.operator.rollout(fields, steps, scalars, points)
        return self.operator.predict(fields, scalars, points)


def _load_pyfunc(data_path: str) -> _Model:
    return _Model(Operator.load(data_path))

"""Loading an Operator, wherever it is."""

from pathlib import Path

from opforge.models.operator import OPERATOR_PATH, Operator
from opforge.storage import Uri, absolute


def load(model: Uri, device: str = "cpu") -> Operator:
    """`model` is models:/NAME/VERSION, models:/NAME@ALIAS, or the folder of an Operator or of its MLflow model."""
    if str(model).startswith("models:"):
        from opforge.registry.models import load_version, resolve

        return load_version(resolve(str(model)), device)
    folder = Path(absolute(model))
    return Operator.load(folder / OPERATOR_PATH if (folder / "MLmodel").is_file() else folder, device)

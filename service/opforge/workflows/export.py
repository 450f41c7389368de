"""Writing a model as ONNX."""

from collections.abc import Sequence

from opforge.errors import InputError
from opforge.models.export import to_onnx
from opforge.storage import Uri, write_atomically
from opforge.workflows.load import load

_MOST_CELLS = 1 << 24


def export(model: Uri, out: Uri, resolution: Sequence[int] = ()) -> dict[str, tuple[int, ...]]:
    """Gives the shapes of the inputs. `resolution` is one size or one per axis; by default, the training grid."""
    if not str(out).lower().endswith(".onnx"):
        raise InputError(f"Cannot write {out}: the name must end in .onnx.")
    operator = load(model)
    trained = operator.task.grid
    grid = tuple(resolution) * (len(trained.axes) if len(resolution) == 1 else 1) or trained.shape
    if len(grid) != len(trained.axes) or min(grid) < 2 or trained.resized(grid).cells > _MOST_CELLS:
        raise InputError(
            f"--resolution needs {len(trained.axes)} size(s) of 2 or more, with at most {_MOST_CELLS:,} cells."
        )
    write_atomically(out, to_onnx(operator, grid))
    return operator.task.input_shapes(grid)

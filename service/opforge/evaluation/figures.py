"""Pictures of predictions."""

import io

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from torch import Tensor

from opforge.data.dataset import Dataset
from opforge.data.examples import Examples
from opforge.models.operator import Operator
from opforge.physics.grid import Grid

_MOST_PANELS = 12


@torch.inference_mode()
def prediction_figure(operator: Operator, examples: Examples, errors: Tensor) -> Figure:
    """Truth, prediction and error of the first channel, for the best, the median and the worst example."""
    order = errors.argsort().numpy()
    shown = dict(zip(("best", "median", "worst"), order[[0, len(order) // 2, -1]], strict=True))
    [batch] = examples.batches([np.array(list(shown.values()))])
    truths, predictions = (values[..., 0].cpu().numpy() for values in (batch.targets, operator.network(batch.inputs)))
    grid = examples.dataset.domain
    assert grid is not None
    figure = Figure(figsize=(11, 9), layout="constrained")
    figure.suptitle(f"{next(iter(operator.task.predicted))} on the test data", parse_math=False)
    rows = figure.subplots(3, 3)
    for panels, (rank, index), truth, prediction in zip(rows, shown.items(), truths, predictions, strict=True):
        limits = (min(truth.min(), prediction.min()), max(truth.max(), prediction.max()))
        draw_field(panels[0], grid, truth, f"truth, {rank} sample", limits)
        draw_field(panels[1], grid, prediction, "prediction", limits)
        draw_field(panels[2], grid, np.abs(prediction - truth), f"|error|, relative L2 {errors[index]:.3g}")
    return figure


def preview_figure(dataset: Dataset) -> Figure:
    """The first sample, at its last frame."""
    shown = [(name, channel) for name, field in dataset.fields.items() for channel in range(field.channels)][
        :_MOST_PANELS
    ]
    columns = min(3, len(shown))
    rows = -(-len(shown) // columns)
    figure = Figure(figsize=(4.5 * columns, 3.6 * rows), layout="constrained")
    for number, (name, channel) in enumerate(shown, 1):
        field, panel = dataset.fields[name], figure.add_subplot(rows, columns, number)
        values = field.load(range(1), range(field.frames or 1)[-1:])[0, 0, ..., channel]
        title = f"{name}[{channel}]" if field.channels > 1 else name
        if dataset.domain is not None:
            draw_field(panel, dataset.domain, values, title)
        elif dataset.locations is not None:
            points = dataset.locations.read(range(1))[0]
            figure.colorbar(panel.scatter(points[:, 0], points[:, 1 % points.shape[1]], s=2, c=values), ax=panel)
            panel.set_title(title, parse_math=False)
    return figure


def png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=80)
    return content.getvalue()


def draw_field(
    panel: Axes,
    grid: Grid,
    values: NDArray[np.floating],
    title: str,
    limits: tuple[float, float] | None = None,
) -> None:
    """A curve in 1D, a map in 2D, and the middle x-z plane in 3D."""
    axes = grid.axes
    if values.ndim == 3:
        values, axes = values[:, values.shape[1] // 2], (axes[0], axes[2])
    if values.ndim == 1:
        panel.plot(axes[0].coordinates(), values)
    else:
        low, high = limits or (None, None)
        mesh = panel.pcolormesh(axes[0].coordinates(), axes[1].coordinates(), values.T, vmin=low, vmax=high)
        panel.figure.colorbar(mesh, ax=panel)
        panel.set_ylabel(axes[1].name, parse_math=False)
    panel.set_xlabel(axes[0].name, parse_math=False)
    panel.set_title(title, parse_math=False)

"""Pictures of predictions."""

import io
from collections.abc import Mapping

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
def prediction_figure(operator: Operator, examples: Examples, errors: Tensor, name: str) -> Figure:
    """Truth, prediction and error in a field's first channel, for the median example and the two worst."""
    order = errors.argsort().numpy()
    shown = dict(
        zip(("median", "second worst", "worst"), order[[len(order) // 2, max(-2, -len(order)), -1]], strict=True)
    )
    [batch] = examples.batches([np.array(list(shown.values()))], sparse=True)
    inside, grid = operator.task.inside(batch.inputs), examples.dataset.domain
    assert grid is not None
    truths, predictions = (
        operator.task.unstack((values if inside is None else values.where(inside > 0, torch.nan)).cpu().numpy())[name]
        for values in (batch.targets, operator.network(batch.inputs))
    )
    figure = Figure(figsize=(11, 9), layout="constrained")
    figure.suptitle(name, parse_math=False)
    for panels, (rank, index), *pair in zip(figure.subplots(3, 3), shown.items(), truths, predictions, strict=True):
        truth, prediction = (values[..., 0] for values in pair)
        limits = (np.nanmin([truth, prediction]), np.nanmax([truth, prediction]))
        draw_field(
            panels[0], grid, truth, f"truth, {rank} (sample {examples.part.samples[index // examples.windows]})", limits
        )
        draw_field(panels[1], grid, prediction, "prediction", limits)
        draw_field(panels[2], grid, np.abs(prediction - truth), f"|error|, relative L2 {errors[index]:.3g}")
    return figure


def curves_figure(curves: Mapping[str, Mapping[float, float]], across: str, up: str) -> Figure:
    figure = Figure(figsize=(7, 4), layout="constrained")
    panel = figure.add_subplot(xlabel=across, ylabel=up)
    for name, points in curves.items():
        panel.plot(list(points), list(points.values()), marker=".", label=name.replace("_", " "))
    if any(value > 0 for points in curves.values() for value in points.values()):
        panel.set_yscale("log", nonpositive="mask")
    panel.legend()
    return figure


def latent_figure(embedding: NDArray[np.floating], colour: NDArray[np.floating], colour_name: str) -> Figure:
    figure = Figure(figsize=(7, 5), layout="constrained")
    panel = figure.add_subplot(xticks=[], yticks=[])
    for side, (label, marker) in enumerate({"backbone features": "o", "solutions": "x"}.items()):
        points = panel.scatter(embedding[:, side, 0], embedding[:, side, 1], c=colour, marker=marker, s=18, label=label)
    figure.colorbar(points, ax=panel).set_label(colour_name, parse_math=False)
    panel.legend()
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

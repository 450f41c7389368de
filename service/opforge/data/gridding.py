"""Between a point cloud and a grid with a domain mask."""

import dataclasses
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components
from scipy.spatial import Delaunay, KDTree, QhullError

from opforge.data.dataset import Dataset, Field, Values
from opforge.errors import InputError
from opforge.physics.grid import AXIS_NAMES, Axis, Grid

MASK = "mask"
DEFAULT_CELLS = {2: 64, 3: 32}
_PADDING = 0.1
_BOUNDING_SAMPLES = 64
_NEIGHBOURS = {2: 12, 3: 24}
_FEWEST_IN_HOLE = 5
Points = NDArray[np.floating[Any]]


class Gridding:
    """Linear interpolation in the Delaunay simplices that lie inside the domain. Outside it, fields are zero."""

    def __init__(self, points: Points, grid: Grid) -> None:
        self.grid = grid
        # In cells, so that neither units nor a long thin domain matter.
        self._points = (points.astype(np.float64) - [axis.start for axis in grid.axes]) / [
            axis.step for axis in grid.axes
        ]
        if not np.isfinite(self._points).all():
            raise InputError("The points' coordinates hold a NaN or an infinite value.")
        if ((self._points < -0.5) | (self._points > np.array(grid.shape) - 0.5)).any():
            extent = " × ".join(f"[{axis.start:.4g}, {axis.coordinates()[-1]:.4g}]" for axis in grid.axes)
            raise InputError(f"Some points lie outside the model's domain, {extent}.")
        centred = points.astype(np.float64) - points.mean(axis=0)
        try:
            mesh = Delaunay(centred)
        except (QhullError, ValueError):
            raise InputError(f"The {len(points)} points do not span a {points.shape[1]}D region.") from None
        solid = _is_solid(mesh)
        self.simplices = mesh.simplices[solid]
        cells = np.stack(grid.mesh(), axis=-1).reshape(-1, points.shape[1]) - points.mean(axis=0)
        owner = mesh.find_simplex(cells)
        inside = np.flatnonzero((owner >= 0) & solid[owner])
        if not len(inside):
            raise InputError("No cell of the grid lies inside the points' domain. Raise data.grid.")
        transform = mesh.transform[owner[inside]]
        weights = np.einsum("cij,cj->ci", transform[:, :-1], cells[inside] - transform[:, -1])
        weights = np.column_stack([weights, 1 - weights.sum(axis=1)])
        self._to_grid = _sparse(inside, mesh.simplices[owner[inside]], weights, (grid.cells, len(points)))
        self.mask = np.zeros((*grid.shape, 1), np.float32)
        self.mask.flat[inside] = 1

    def to_grid(self, values: Values) -> Values:
        """(..., point, channel) to (..., *grid, channel)."""
        return _apply(self._to_grid, values).reshape(*values.shape[:-2], *self.grid.shape, -1)

    def to_points(self, values: Values) -> Values:
        """(..., *grid, channel) to (..., point, channel), from cells inside the domain only."""
        lead = values.shape[: -1 - len(self.grid.axes)]
        return _apply(self._to_points, values.reshape(*lead, self.grid.cells, -1))

    @cached_property
    def _to_points(self) -> scipy.sparse.csr_array:
        """A plane through the nearest inside cells, which also reaches the points on the boundary."""
        inside, dims = np.argwhere(self.mask[..., 0]), len(self.grid.axes)
        count = min(3**dims, len(inside))
        distance, nearest = KDTree(inside).query(self._points, list(range(1, count + 1)))
        design = np.concatenate([np.ones((*nearest.shape, 1)), inside[nearest] - self._points[:, None]], axis=-1)
        weighted = design / (distance[..., None] ** 2 + 0.01) ** 2
        normal = weighted.mT @ design
        normal += np.diag([0, *[1e-6] * dims]) * normal[:, :1, :1]  # cells in a line leave a slope open
        weights = np.linalg.solve(normal, weighted.mT)[:, 0]
        cells = np.flatnonzero(self.mask)[nearest]
        return _sparse(np.arange(len(cells)), cells, weights, (len(cells), self.grid.cells))


def _is_solid(mesh: Delaunay) -> NDArray[np.bool_]:
    """A simplex spans a hole or a bay if its empty circumsphere is wider than the gaps around all of its corners."""
    points = np.unique(mesh.points, axis=0)
    neighbours = min(_NEIGHBOURS[mesh.ndim] + 1, len(points))
    spacing = KDTree(points).query(mesh.points, [neighbours])[0][:, 0]
    corners = mesh.points[mesh.simplices]
    squared = ((corners[:, :-1] - corners[:, -1:]) ** 2).sum(axis=-1)
    radius = np.linalg.norm(np.einsum("sji,sj->si", mesh.transform[:, :-1], squared / 2), axis=1)
    # In a stretched mesh all simplices at a corner are long, where at the rim of a hole only some are.
    smallest = np.full(len(spacing), np.inf)
    np.fmin.at(smallest, mesh.simplices, radius[:, None])
    wide = ~(radius <= np.maximum(spacing, 2 * smallest)[mesh.simplices].max(axis=1))
    # A few wide simplices among narrow ones are an irregularity of the mesh.
    first, side = np.nonzero(wide[:, None] & (mesh.neighbors >= 0) & wide[mesh.neighbors])
    links = scipy.sparse.coo_array((np.ones(len(first)), (first, mesh.neighbors[first, side])), shape=(len(wide),) * 2)
    _, group = connected_components(links, directed=False)
    return ~wide | ((np.bincount(group)[group] < _FEWEST_IN_HOLE) & np.isfinite(radius))


def _sparse(rows: NDArray[Any], columns: NDArray[Any], weights: NDArray[Any], shape: tuple[int, int]) -> Any:
    entries = weights.astype(np.float32).ravel()
    return scipy.sparse.csr_array((entries, (rows.repeat(columns.shape[1]), columns.ravel())), shape=shape)


def _apply(matrix: scipy.sparse.csr_array, values: Values) -> Values:
    columns = np.moveaxis(values, -2, 0)
    result = matrix @ columns.reshape(len(columns), -1)
    return np.ascontiguousarray(np.moveaxis(result.reshape(-1, *columns.shape[1:]), 0, -2))


def _gridding(content: bytes, dims: int, grid: Grid) -> Gridding:
    return Gridding(np.frombuffer(content).reshape(-1, dims), grid)


# Callers choose the cloud, so few of the large ones are kept.
_MANY_POINTS = 1 << 15
_cached = lru_cache(maxsize=64)(_gridding), lru_cache(maxsize=2)(_gridding)


def gridding_of(points: Values, grid: Grid) -> Gridding:
    if points.shape[1] != len(grid.axes):
        raise InputError(f"The points are {points.shape[1]}D, but the model is {len(grid.axes)}D.")
    return _cached[len(points) > _MANY_POINTS](points.astype(np.float64).tobytes(), points.shape[1], grid)


def grid_around(dataset: Dataset, shape: tuple[int, ...] | None) -> Grid:
    """The points' bounding box, padded on each side. Clouds that differ are bounded by an even sample of them."""
    locations = dataset.locations
    assert locations is not None
    dims = locations.channels
    if dims not in DEFAULT_CELLS:
        raise InputError(f"{dataset.uri} has {dims}D points; point clouds must be 2D or 3D.")
    shape = shape or (DEFAULT_CELLS[dims],)
    shape *= dims if len(shape) == 1 else 1
    if len(shape) != dims:
        raise InputError(f"data.grid has {len(shape)} counts, but the points are {dims}D.")
    rows = np.unique(np.linspace(0, (locations.samples or 1) - 1, _BOUNDING_SAMPLES).astype(int))
    points = np.concatenate([locations.read(range(row, row + 1))[0] for row in rows]).astype(np.float64)
    low, extent = points.min(axis=0), np.ptp(points, axis=0)
    if not (extent > 0).all() or not np.isfinite(extent).all():
        raise InputError(f"{dataset.uri}: the points do not span a {dims}D region, or their coordinates hold a NaN.")
    steps = (1 + 2 * _PADDING) * extent / (np.array(shape) - 1)
    described = zip(AXIS_NAMES, shape, low - _PADDING * extent, steps, strict=False)
    return Grid(
        axes=[
            Axis(name=name, size=size, start=start, step=step, periodic=False) for name, size, start, step in described
        ]
    )


def on_grid(dataset: Dataset, grid: Grid) -> Dataset:
    """A point cloud's fields on a grid, beside a new field that is 1 inside the domain."""
    locations = dataset.locations
    assert locations is not None
    if MASK in dataset.fields:
        raise InputError(f"{dataset.uri} has a field named '{MASK}', which gridding adds. Leave it out of data.fields.")

    def gridding(sample: int) -> Gridding:
        try:
            return gridding_of(locations.read(range(sample, sample + 1))[0], grid)
        except InputError as error:
            raise InputError(f"{dataset.uri}, sample {sample}: {error}") from None

    def gridded(name: str, field: Field) -> Field:
        def load(samples: range, frames: range) -> Values:
            values = dataset.read_finite(name, samples, frames).reshape(len(samples), len(frames), *field.space, -1)
            if locations.samples is None:
                return gridding(0).to_grid(values)
            return np.stack([gridding(sample).to_grid(row) for sample, row in zip(samples, values, strict=True)])

        return dataclasses.replace(field, samples=field.samples or locations.samples, space=grid.shape, load=load)

    def load_mask(samples: range, _: range) -> Values:
        return np.stack([gridding(sample).mask for sample in samples])[:, None]

    fields = {name: gridded(name, field) for name, field in dataset.fields.items()}
    fields[MASK] = Field(locations.samples, None, grid.shape, 1, load_mask)
    return dataclasses.replace(
        dataset, fields=fields, domain=grid, locations=None, cloud=dataset, symmetries=(), reopen=None
    )

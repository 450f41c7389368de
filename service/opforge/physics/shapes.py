"""Convex shapes inside [−1, 1]², and triangle meshes of them with an exact number of points."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import Delaunay

from opforge.physics.random_fields import Array

_T = np.linspace(0, 1, 4097)
Outline = list[NDArray[np.complex128]]
"""Smooth pieces between corners, anticlockwise, as points of the complex plane."""


def _ellipse(aspect: float) -> Outline:
    return [np.cos(2 * np.pi * _T) + 1j * np.sin(2 * np.pi * _T) / aspect]


def _closed_arc(centre: complex, radius: float, start: float, end: float, *corners: complex) -> Outline:
    arc = centre + radius * np.exp(1j * np.pi * (start + (end - start) * _T))
    path = [arc[-1], *corners, arc[0]]
    return [arc, *(path[corner] + (path[corner + 1] - path[corner]) * _T for corner in range(len(path) - 1))]


SHAPES: dict[str, Callable[[], Outline]] = {
    "circle": lambda: _ellipse(1),
    "cone": lambda: _closed_arc(-1, 2, -1 / 6, 1 / 6, -1),
    "ellipse-1.5": lambda: _ellipse(1.5),
    "ellipse-2": lambda: _ellipse(2),
    "ellipse-2.5": lambda: _ellipse(2.5),
    "semicircle": lambda: _closed_arc(-0.5j, 1, 0, 1),
}


@dataclass(frozen=True)
class Mesh:
    points: Array
    triangles: NDArray[np.int32]
    depth: Array
    """Each point's distance from the boundary; exactly 0 on it."""


@lru_cache(maxsize=4)
def mesh_shape(shape: str, count: int) -> Mesh:
    """Evenly spaced points along the boundary, and a hexagonal lattice within."""
    outline = SHAPES[shape]()
    ring = np.concatenate(outline)
    area = (ring.conj() * np.roll(ring, -1)).imag.sum() / 2
    spacing = 1.3 * np.sqrt(area / count)
    while True:
        boundary = np.concatenate([_spaced(piece, spacing) for piece in outline])
        lattice = _lattice(spacing)
        depth = _depth(lattice, boundary)
        missing = count - len(boundary) - np.sum(depth > spacing / 3)
        if missing <= 0:
            break
        spacing *= np.sqrt(1 - missing / count) - 1e-3
    inside = np.sort(np.argsort(-depth, kind="stable")[: count - len(boundary)])
    nodes = np.concatenate([boundary, lattice[inside]])
    points = np.stack([nodes.real, nodes.imag], axis=1)
    triangles = Delaunay(points).simplices
    first, second, third = nodes[triangles].T
    # Points along a straight edge can make triangles without area.
    solid = np.abs(((second - first).conj() * (third - first)).imag) > 1e-6 * spacing**2
    return Mesh(points, triangles[solid], np.concatenate([np.zeros(len(boundary)), depth[inside]]))


def _spaced(piece: NDArray[np.complex128], spacing: float) -> NDArray[np.complex128]:
    along = np.concatenate([[0], np.cumsum(np.abs(np.diff(piece)))])
    return np.interp(np.linspace(0, along[-1], max(2, round(along[-1] / spacing)), endpoint=False), along, piece)


def _lattice(spacing: float) -> NDArray[np.complex128]:
    reach = int(1.2 / spacing) + 1
    column, row = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1)
    return spacing * (column + row % 2 / 2 + 1j * row * np.sqrt(3) / 2)


def _depth(points: NDArray[np.complex128], polygon: NDArray[np.complex128]) -> Array:
    """Inside a convex polygon, the distance to the nearest edge's line. Negative outside."""
    depth = np.full(len(points), np.inf)
    for corner, edge in zip(polygon, np.roll(polygon, -1) - polygon, strict=True):
        np.minimum(depth, ((points - corner) * (abs(edge) / edge)).imag, out=depth)
    return depth

"""Diffusion-reaction by SciPy's RK45 on a sparse five-point Laplacian."""

import numpy as np
import scipy.sparse
from scipy.integrate import solve_ivp


def second_difference(cells):
    diagonal = np.full(cells, -2.0)
    diagonal[[0, -1]] = -1
    return scipy.sparse.diags([np.ones(cells - 1), diagonal, np.ones(cells - 1)], [-1, 0, 1]) * (cells / 2) ** 2


def rk45(equation, u, v, cube=lambda u: u * u * u, **tolerances):
    """(field, frame, x, y), for an equation whose parameters are fixed."""
    laplacian = scipy.sparse.kronsum(second_difference(u.shape[1]), second_difference(u.shape[0]), format="csr")
    d_u, d_v = (d.low * ("diffusion" in equation.terms) for d in (equation.diffusivity_u, equation.diffusivity_v))
    diffusion = scipy.sparse.block_diag([d_u * laplacian, d_v * laplacian], format="csr")

    def rate(_, state):
        change = diffusion @ state
        if "reaction" in equation.terms:
            u, v = state.reshape(2, -1)
            difference = u - v
            change[: len(u)] += difference - cube(u) - equation.k.low
            change[len(u) :] += difference
        return change

    start = np.concatenate([u.ravel(), v.ravel()]).astype(np.float64)
    solution = solve_ivp(rate, (0, equation.duration), start, t_eval=equation.times(), **tolerances)
    return np.moveaxis(solution.y.reshape(2, *u.shape, -1), -1, 1)

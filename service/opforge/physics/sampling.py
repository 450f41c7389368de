"""Solving an equation for given sample numbers. A sample depends on the seed and its number alone."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from opforge.errors import DivergedError
from opforge.physics.equation import Equation
from opforge.physics.grid import Grid
from opforge.physics.resampling import resample_axis, resample_grid


@dataclass(frozen=True)
class Solved:
    fields: dict[str, NDArray[np.float32]]
    params: dict[str, NDArray[np.float64]]
    """The equation's parameters and its labels."""


def solve_samples(equation: Equation, numbers: range, device: torch.device) -> Solved:
    solver = equation.as_solved()
    params = [
        {name: parameter.draw(_stream(equation, number, name)) for name, parameter in equation.parameters().items()}
        for number in numbers
    ]
    drawn = [solver.draw(_stream(equation, number, ""), own) for number, own in zip(numbers, params, strict=True)]
    stacked = _stack(params)
    try:
        with torch.inference_mode():
            solved = solver.solve(_tensors(_stack(drawn), device), _tensors(stacked, device))
            labels = {name: values.double().cpu().numpy() for name, values in solved.items() if values.ndim == 1}
            fields = {
                name: _refined(values.float(), solver, equation).cpu().numpy()
                for name, values in solved.items()
                if name not in labels
            }
        if broken := [name for name, values in fields.items() if not np.isfinite(values).all()]:
            raise DivergedError(f"'{broken[0]}' blew up to values that are not finite")
    except DivergedError as error:
        ranges = ", ".join(f"{name}={_span(values)}" for name, values in stacked.items())
        raise DivergedError(
            f"{equation.equation} failed for samples {numbers[0]} to {numbers[-1]} ({ranges}): {error}."
        ) from None
    return Solved(fields, stacked | labels)


def _refined(values: torch.Tensor, solver: Equation, equation: Equation) -> torch.Tensor:
    if solver is equation:
        return values
    coarse, fine, solved_times, times = solver.domain(), equation.domain(), solver.times(), equation.times()
    assert isinstance(coarse, Grid) and isinstance(fine, Grid)
    values = resample_grid(values, coarse, fine)
    if solved_times is None or times is None or values.ndim < equation.DIMS + 3:
        return values
    return resample_axis(values, 1, solved_times, times)


def _stream(equation: Equation, number: int, purpose: str) -> np.random.Generator:
    """Each parameter has its own stream, so giving one a range leaves the other draws as they were."""
    return np.random.default_rng([zlib.crc32(purpose.encode()), number, equation.seed])


def _stack(rows: Sequence[Mapping[str, NDArray[np.float64] | float]]) -> dict[str, NDArray[np.float64]]:
    return {name: np.array([row[name] for row in rows], np.float64) for name in rows[0]}


def _tensors(arrays: Mapping[str, NDArray[np.float64]], device: torch.device) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(values).to(device) for name, values in arrays.items()}


def _span(values: NDArray[np.float64]) -> str:
    return f"{values[0]:.4g}" if np.ptp(values) == 0 else f"{values.min():.4g}..{values.max():.4g}"

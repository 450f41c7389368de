import numpy as np
import torch

from opforge.physics.sampling import solve_samples


def solve(equation, drawn, **params):
    """The fields of one sample with these drawn fields, at the low end of each parameter unless given."""
    values = {name: parameter.low for name, parameter in equation.parameters().items()} | params
    tensors = [
        {name: torch.tensor(np.array([v], np.float64)) for name, v in group.items()} for group in (drawn, values)
    ]
    return {name: field[0].numpy() for name, field in equation.solve(*tensors).items()}


def sample(equation, count=1):
    return solve_samples(equation, range(count), torch.device("cpu")).fields


def relative_error(found, exact):
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)

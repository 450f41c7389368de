"""Draws docs/equations.png: one sample of each equation beside its basic form."""

from pathlib import Path

import torch
from matplotlib.figure import Figure

from opforge.evaluation.figures import draw_field
from opforge.physics.catalog import EQUATIONS
from opforge.physics.grid import Grid
from opforge.physics.sampling import solve_samples

SHOWN = {
    "burgers": "u",
    "darcy": "u",
    "vorticity": "w",
    "poisson": "u",
    "diffusion-reaction": "u",
    "navier-stokes": "tracer",
    "plume": "smoke",
}
cases = [(name, terms) for name in SHOWN for terms in ("full", "basic")]
cases += [("diffusion-reaction", "reaction"), ("burgers", "advection")]
figure = Figure(figsize=(13, 11), layout="constrained")
for panel, (name, terms) in zip(figure.subplots(4, 4).flat, cases, strict=True):
    equation = EQUATIONS[name](terms=terms, seed=2)
    values = solve_samples(equation, range(1), torch.device("cpu")).fields[SHOWN[name]][0, ..., 0]
    values, domain = (
        values if equation.times() is None else values[20 if name == "navier-stokes" else -1],
        equation.domain(),
    )
    title = f"{name}, {terms}: {SHOWN[name]}"
    if isinstance(domain, Grid):
        draw_field(panel, domain, values, title)
    else:
        figure.colorbar(panel.tripcolor(*domain.T, values), ax=panel)
        panel.set_title(title)
figure.savefig(Path(__file__).with_name("equations.png"), dpi=70)

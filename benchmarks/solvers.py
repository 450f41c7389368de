"""opforge's solvers against SciPy's RK45 and PhiFlow, one thread each. Needs the `peers` extra.

Usage: python benchmarks/solvers.py [reaction] [flows] [costs] [memory]
"""

import subprocess
import sys
import tempfile
import time
import warnings

import numpy as np
import torch

from opforge.physics.catalog import EQUATIONS
from opforge.physics.sampling import solve_samples
from opforge.physics.staggered import StaggeredBox
from opforge.runtime import keep_freed_memory
from scipy_reference import rk45
from timing import interleaved, run_parts

CPU = torch.device("cpu")
FLOW_STEPS = 5


def relative_error(found, exact):
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)


def reaction():
    equation = EQUATIONS["diffusion-reaction"]()
    fields = solve_samples(equation, range(2), CPU).fields
    ours = np.stack([fields[name][0, ..., 0] for name in "uv"])
    start = ours[:, 0]
    exact = rk45(equation, *start, rtol=1e-9, atol=1e-11)
    seconds = interleaved(
        {
            "opforge": lambda: solve_samples(equation, range(2), CPU),
            "RK45": lambda: rk45(equation, *start),
            "RK45 with u**3": lambda: rk45(equation, *start, cube=lambda u: u**3),
        },
        rounds=5,
    )
    each = seconds.pop("opforge") / 2
    print(f"diffusion-reaction 128²: opforge {each:.4f} s a trajectory, error {relative_error(ours, exact):.1e}")
    error = relative_error(rk45(equation, *start), exact)
    for name, taken in seconds.items():
        print(f"  {name}: {taken:.3f} s ({taken / each:.1f}×), error {error:.1e}")


def phiflow_stepper(equation, state, source, step, backend):
    """The same splitting step, from the same state. Gives a function that makes FLOW_STEPS and returns the velocity."""
    from phi import math
    from phi.field import CenteredGrid, StaggeredGrid
    from phi.geom import Box
    from phi.physics import advect, diffuse, fluid

    axes = equation.domain().axes
    names = [axis.name for axis in axes]
    box, space = Box(**{axis.name: axis.length for axis in axes}), math.spatial(*names)

    def tensor(values):
        return math.wrap(values.numpy() if backend == "numpy" else values, space)

    def grids(values):
        faces = {name: tensor(values[0, i].narrow(i, 0, axes[i].size - 1)) for i, name in enumerate(names)}
        velocity = StaggeredGrid(math.stack(faces, math.dual("vector")), 0, box)
        return velocity, CenteredGrid(tensor(values[0, -1]), math.extrapolation.BOUNDARY, box)

    force, inflow = grids(source)

    def advance(velocity, scalar, pressure):
        scalar = advect.semi_lagrangian(scalar, velocity, step) + step * inflow
        velocity = advect.semi_lagrangian(velocity, velocity, step) + step * force
        velocity = diffuse.explicit(velocity, equation.viscosity.low, step)
        # A loose tolerance, starting from the last pressure.
        velocity, pressure = fluid.make_incompressible(velocity, (), math.Solve("CG", 1e-3, 1e-2, x0=pressure))
        return velocity, scalar, pressure

    start = grids(state)
    compiled = math.jit_compile(advance) if backend == "torch" else advance

    def run():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            math.use(backend)
            current = (*start, start[1] * 0)
            for _ in range(FLOW_STEPS):
                current = compiled(*current)
            return current[0].at_centers().values.numpy(["vector", *names])

    return run


def flows():
    # PhiFlow 3.4 overflows an index above 46,340 cells.
    for name, resolution in [("navier-stokes", 64), ("navier-stokes", 200), ("plume", (30, 30, 45))]:
        equation = EQUATIONS[name](resolution=resolution, duration=0.5, frames=2)
        fields = {
            key: torch.from_numpy(values) for key, values in solve_samples(equation, range(1), CPU).fields.items()
        }
        velocity, scalar = (fields[key][:, -1].movedim(-1, 1) for key in list(fields)[:2])
        box = StaggeredBox(equation.domain(), scalar)
        state = torch.cat([box.to_faces(velocity), scalar], dim=1)
        box.project_(state[:, :-1])
        source = torch.cat([box.to_faces(scalar.expand_as(velocity)), scalar], dim=1) / 10
        step = min(box.steps) ** 2 / equation.viscosity.low / 8  # PhiFlow's explicit diffusion needs it this short

        def ours(equation=equation, box=box, state=state, source=source, step=step):
            for _ in range(FLOW_STEPS):
                state = equation.advance(box, state, torch.tensor([step]), lambda _: source, torch.tensor([0.01]))
            return box.to_centres(state[:, :-1])[0].numpy()

        rivals = {"opforge": ours}
        rivals |= {
            f"PhiFlow on {kind}": phiflow_stepper(equation, state, source, step, kind) for kind in ("numpy", "torch")
        }
        seconds = interleaved(rivals, rounds=2, warmup=1)
        print(f"{name} {equation.resolution}: opforge {FLOW_STEPS / seconds['opforge']:.0f} steps/s")
        for rival in list(rivals)[1:]:
            ratio, gap = seconds[rival] / seconds["opforge"], relative_error(rivals[rival](), ours())
            print(
                f"  {rival}: {FLOW_STEPS / seconds[rival]:.1f} steps/s ({ratio:.0f}×), velocities differ by {gap:.1e}"
            )


def costs():
    for name in EQUATIONS.names():
        seconds = []
        for terms in ("full", "basic"):
            equation = EQUATIONS[name](terms=terms)
            count = max(1, (1 << 15) // equation.solver_cells())
            solve_samples(equation if name != "vorticity" else equation.replace(duration=0.1), range(count), CPU)
            started = time.perf_counter()
            solve_samples(equation, range(count), CPU)
            seconds.append((time.perf_counter() - started) / count)
        print(f"{name}: full {seconds[0]:.3g} s, basic {seconds[1]:.3g} s a sample, 1:{seconds[0] / seconds[1]:.2g}")


def memory():
    script = "import sys, resource, opforge; opforge.simulate('darcy', sys.argv[1], samples=sys.argv[2]); "
    script += "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000)"
    for samples in (1000, 10000):
        with tempfile.TemporaryDirectory() as folder:
            peak = subprocess.check_output([sys.executable, "-c", script, folder, str(samples)], text=True).strip()
        print(f"{samples} Darcy samples: peak memory {peak} MB")


if __name__ == "__main__":
    torch.set_num_threads(1)
    keep_freed_memory()
    run_parts([reaction, flows, costs, memory])

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from opforge.physics.vorticity import Vorticity
from solving import relative_error, sample, solve


def test_a_taylor_green_vortex_decays_at_its_exact_rate():
    equation = Vorticity(resolution=(16, 24), terms="advection,diffusion", viscosity=0.01, duration=1, frames=3)
    x, y = equation.solver_grid().mesh()
    start = np.sin(2 * np.pi * x) * np.sin(2 * np.pi * y)
    exact = start[::4, ::4] * np.exp(-8 * np.pi**2 * 0.01 * equation.times())[:, None, None]
    assert relative_error(solve(equation, {"initial": start})["w"][..., 0], exact) < 1e-5


def test_matches_rk45_on_the_advective_form():
    equation = Vorticity(resolution=64, oversampling=1, viscosity=1e-3, duration=4, frames=2, amplitude=3)
    found = sample(equation)["w"][0, ..., 0]
    k_x, k_y = np.meshgrid(*[2 * np.pi * np.fft.fftfreq(64, 1 / 64)] * 2, indexing="ij")
    squared, phase = k_x**2 + k_y**2, 2 * np.pi * sum(equation.domain().mesh())

    def rate(_, w):
        spectrum = np.fft.fft2(w.reshape(64, 64))
        stream = spectrum / np.where(squared > 0, squared, np.inf)
        parts = [1j * k_y * stream, -1j * k_x * stream, 1j * k_x * spectrum, 1j * k_y * spectrum, -squared * spectrum]
        u, v, w_x, w_y, laplacian = np.fft.ifft2(parts).real
        return (-u * w_x - v * w_y + 1e-3 * laplacian + 0.1 * (np.sin(phase) + np.cos(phase))).ravel()

    exact = solve_ivp(rate, (0, 4), found[0].ravel().astype(float), t_eval=[4], rtol=1e-8, atol=1e-9).y.reshape(64, 64)
    assert relative_error(found[1], exact) < 1e-4
    assert relative_error(sample(equation.replace(terms="basic"))["w"][0, 1, ..., 0], exact) > 0.1


def test_advection_alone_keeps_the_enstrophy():
    w = sample(Vorticity(resolution=32, oversampling=1, terms="advection", duration=5, frames=2))["w"][0]
    assert np.square(w[1]).mean() == pytest.approx(np.square(w[0]).mean(), rel=1e-4)


def test_the_initial_spread_is_the_benchmarks():
    w = sample(Vorticity(resolution=32, oversampling=1, terms="diffusion", frames=2), 2000)["w"]
    assert w[:, 0].std() == pytest.approx(0.26, abs=0.01)

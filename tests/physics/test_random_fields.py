import numpy as np
import pytest

from opforge.physics.random_fields import GaussianField


def draws(method, shape, count=4000):
    return np.array([method(np.random.default_rng(seed), shape) for seed in range(count)])


def test_the_periodic_covariance_is_as_stated():
    fields, k = draws(GaussianField(25, 25, 2).periodic, (64,)), np.arange(1, 32)
    for lag in (0, 16):
        exact = 2 * np.sum(625 / (4 * np.pi**2 * k**2 + 25) ** 2 * np.cos(2 * np.pi * k * lag / 64))
        assert np.mean(fields * np.roll(fields, lag, axis=1)) == pytest.approx(exact, abs=0.015)


def test_the_variance_between_walls_is_as_stated():
    k = np.pi * np.arange(16)
    exact = (9 / (k[:, None] ** 2 + k**2 + 9) ** 2).sum() - 1 / 9
    assert draws(GaussianField(3, 9, 2).between_walls, (16, 16)).var() == pytest.approx(exact, rel=0.04)


@pytest.mark.parametrize(("kind", "start"), [("periodic", 0), ("between_walls", 1)])
def test_a_seed_gives_the_same_field_at_any_resolution(kind, start):
    method = getattr(GaussianField(1, 9, 4), kind)
    coarse, fine = draws(method, (32, 32), 1)[0], draws(method, (96, 96), 1)[0]
    assert np.abs(coarse - fine[start::3, start::3]).max() < 1e-3 * np.abs(fine).max()

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates

from opforge.errors import DivergedError
from opforge.models.smooth import SmoothConvolution
from opforge.models.transport import displaced
from support import fit_here, random_inputs, smoothing_pairs, waves


@given(st.lists(st.tuples(st.integers(2, 9), st.booleans()), min_size=1, max_size=3), st.integers(0, 99))
def test_displacement_is_scipys_linear_interpolation(axes, seed):
    shape, periodic = zip(*axes, strict=True)
    rng = np.random.default_rng(seed)
    field, shift = rng.standard_normal(shape), rng.uniform(-1.5, 1.5, (*shape, len(shape)))
    positions = [
        index + size * shift[..., axis] if wraps else np.clip(index + size * shift[..., axis], 0, size - 1)
        for axis, (index, (size, wraps)) in enumerate(zip(np.indices(shape), axes, strict=True))
    ]
    moved = displaced(torch.tensor(field)[None, ..., None], torch.tensor(shift)[None], periodic)
    np.testing.assert_allclose(
        moved[0, ..., 0], map_coordinates(field, positions, order=1, mode="grid-wrap"), atol=1e-9
    )


def test_a_diverging_displacement_is_an_error_and_no_crash(tmp_path):
    with pytest.raises(DivergedError):
        fit_here(waves(tmp_path / "waves.nc"), "train.learning_rate=1e20", "train.warmup=0")


def test_smooth_kernels_can_express_the_inverse_laplacian():
    layer, field = SmoothConvolution(1, (8, 8), (0, 0), bands=5), random_inputs(4, (32, 32))
    k = np.hypot(*np.meshgrid(*[np.fft.fftfreq(32, 1 / 32)] * 2))
    exact = np.fft.ifft2(np.fft.fft2(field) / (1 + k**2)).real.ravel()

    def response(kernels):
        layer.kernels.data = kernels[:, None, None]
        return layer(torch.tensor(field)[..., None]).detach().ravel()

    basis = np.stack([response(row) for row in torch.eye(len(layer.kernels))], axis=1)
    assert np.linalg.norm(basis @ np.linalg.lstsq(basis, exact)[0] - exact) < 0.05 * np.linalg.norm(exact)


def test_transport_carries_detail_that_the_modes_cannot(tmp_path):
    path = waves(tmp_path / "fast.nc", frames=6, grid=(64,), speed=2, damping=0)
    with_it, without = (
        fit_here(path, "train.steps=200", "data.history=1", f"model.transport={on}")[0].metrics["best_val_rel_l2"]
        for on in (True, False)
    )
    assert with_it < without / 5


@pytest.mark.parametrize(("settings", "steps"), [(["train.steps=2"], 2), (["train.steps=60", "train.epochs=3"], 60)])
def test_steps_cut_or_stretch_the_epochs(tmp_path, settings, steps):
    assert fit_here(smoothing_pairs(tmp_path / "pairs.npz"), *settings)[0].metrics["train_steps"] == steps

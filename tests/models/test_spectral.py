import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opforge.models import spectral
from opforge.models.spectral import SpectralConvolution


def reference(field, weight, modes, padded):
    """The layer as textbooks write it: pad, FFT, complex weights, inverse FFT, crop."""
    dims = list(range(len(modes), 0, -1))  # the last one listed is halved
    sizes = padded[::-1]
    spectrum = torch.fft.rfftn(field, sizes, dims)
    weights = torch.complex(weight[..., 0, :, :], weight[..., 1, :, :])
    kept = [np.arange(modes[0]), *(np.arange(-count, count) for count in modes[1:])]
    index = (slice(None), *map(torch.from_numpy, np.ix_(*kept)))
    result = torch.zeros_like(spectrum)
    result[index] = torch.einsum("b...i,...io->b...o", spectrum[index], weights)
    return torch.fft.irfftn(result, sizes, dims)[(slice(None), *map(slice, field.shape[1:-1]))]


def assert_matches_reference(grid, modes, padded, dtype, tolerance):
    torch.manual_seed(0)
    layer = SpectralConvolution(3, modes, [long / size - 1 for long, size in zip(padded, grid, strict=True)]).to(dtype)
    field, probe = torch.randn(2, *grid, 3, dtype=dtype, requires_grad=True), torch.randn(2, *grid, 3, dtype=dtype)
    exact_inputs = [tensor.detach().double().requires_grad_() for tensor in (field, layer.weight)]
    values, exact = layer(field), reference(*exact_inputs, modes, padded)
    found = [values, *torch.autograd.grad(values, [field, layer.weight], probe)]
    expected = [exact, *torch.autograd.grad(exact, exact_inputs, probe.double())]
    for ours, theirs in zip(found, expected, strict=True):
        torch.testing.assert_close(ours.double(), theirs, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("fft", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-11), (torch.float32, 2e-5)])
@pytest.mark.parametrize(
    ("grid", "modes", "padded"),
    [
        ((16,), (8,), (16,)),
        ((9,), (4,), (9,)),
        ((16,), (5,), (20,)),
        ((8, 8), (4, 4), (8, 8)),
        ((9, 9), (4, 4), (9, 9)),
        ((12, 7), (5, 2), (15, 7)),
        ((6, 6, 6), (3, 3, 3), (6, 6, 6)),
        ((7, 5, 9), (3, 2, 4), (7, 5, 9)),
        ((4, 8, 5), (2, 3, 1), (5, 12, 5)),
    ],
)
def test_values_and_gradients_match_a_float64_fft(monkeypatch, grid, modes, padded, dtype, tolerance, fft):
    monkeypatch.setattr(spectral, "prefers_fft", lambda *_: fft)
    monkeypatch.setattr(spectral, "_cached", [spectral._transform])
    assert_matches_reference(grid, modes, padded, dtype, tolerance)


@given(st.data())
def test_any_grid_matches_the_fft(data):
    grid = data.draw(st.lists(st.integers(2, 11), min_size=1, max_size=3))
    modes = [data.draw(st.integers(1, size // 2)) for size in grid]
    padded = [size + data.draw(st.integers(0, 3)) for size in grid]
    assert_matches_reference(grid, modes, padded, torch.float64, 1e-10)


def test_many_modes_take_the_fft_and_match():
    assert spectral.prefers_fft((400,), (1024.0,))
    assert_matches_reference((1024,), (400,), (1024,), torch.float64, 1e-10)


@pytest.mark.parametrize("grid", [(9, 9), (8, 8), (9, 12), (7,), (5, 6, 7)])
def test_a_constant_passes_through_unit_weights(grid):
    layer = SpectralConvolution(2, [2] * len(grid), [0] * len(grid))
    with torch.no_grad():
        layer.weight.zero_()[..., 0, :, :] = torch.eye(2)
    field = torch.full((1, *grid, 2), 1.5)
    torch.testing.assert_close(layer(field), field)


@pytest.mark.parametrize("grid", [(6, 6), (16, 24), (45, 33)])
def test_a_wave_gives_the_same_function_on_finer_and_coarser_grids(grid):
    torch.manual_seed(0)
    layer = SpectralConvolution(1, (6, 6), (0, 0)).double()
    x, y = torch.meshgrid(*(torch.arange(size).double() / size for size in grid), indexing="ij")
    phase = 2 * torch.pi * (2 * x - y)
    gain = torch.complex(*layer.weight[2, 6 - 1].flatten())
    torch.testing.assert_close(layer(phase.cos()[None, ..., None])[0, ..., 0], (gain * torch.exp(1j * phase)).real)


def test_padding_is_the_same_fraction_at_any_resolution():
    torch.manual_seed(0)
    layer = SpectralConvolution(1, (4,), (0.25,)).double()

    def response(size):
        x = (torch.arange(size).double() + 0.5) / size
        return layer(torch.sin(torch.pi * x).pow(4)[None, :, None]).flatten()

    torch.testing.assert_close(response(17), response(51)[1::3], atol=1e-5, rtol=0)


def test_matrices_cached_during_inference_can_train():
    layer = SpectralConvolution(2, (3,), (0.3,))
    with torch.inference_mode():
        layer(torch.ones(1, 13, 2))
    layer(torch.ones(1, 13, 2)).sum().backward()
    assert layer.weight.grad.abs().sum() > 0

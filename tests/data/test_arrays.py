import pickle

import numpy as np
import pytest
import torch

from opforge import InputError, open_dataset
from writing import values


def test_the_public_darcy_file(assets):
    path = assets / "data/darcy_train_16.pt"
    dataset, stored = open_dataset(path), torch.load(path, weights_only=True)
    assert (dataset.samples, dataset.frames, dataset.grid) == (1000, None, (16, 16))
    assert (dataset.inputs, dataset.targets) == (("x",), ("y",))
    for name in "xy":
        np.testing.assert_array_equal(dataset.read(name)[..., 0], stored[name].numpy())


@pytest.mark.parametrize("container", ["npz", "pt", "folder"])
def test_pairs_read_back_exactly(tmp_path, container):
    x, y = values(7, 9, 6), values(7, 9, 6)
    path = tmp_path / f"mes données.{container}"
    if container == "npz":
        np.savez(path, x=np.asfortranarray(x.astype(">f8")), y=y, note="text", junk=np.array([{}]))
    elif container == "pt":
        torch.save({"x": torch.from_numpy(x), "y": torch.from_numpy(y), "visc": 0.1}, path)
    else:
        path.mkdir()
        np.save(path / "x.npy", x)
        np.save(path / "y.npy", y)
    dataset = open_dataset(path)
    np.testing.assert_array_equal(dataset.read("X"), x[..., None])
    np.testing.assert_array_equal(dataset.read("y", slice(2, 4)), y[2:4, ..., None])


@pytest.mark.parametrize(
    ("x", "y", "grid", "channels"),
    [
        ((5, 16), (5, 16), (16,), (1, 1)),
        ((5, 16, 3), (5, 16), (16,), (3, 1)),
        ((5, 9, 8, 2), (5, 9, 8, 1), (9, 8), (2, 1)),
        ((5, 3, 9, 8), (5, 1, 9, 8), (9, 8), (3, 1)),
        ((5, 9, 8), (5, 1, 9, 8), (9, 8), (1, 1)),
        ((5, 9, 8, 7), (5, 9, 8, 7), (9, 8, 7), (1, 1)),
    ],
)
def test_channel_axes_are_found(tmp_path, x, y, grid, channels):
    np.savez(tmp_path / "pairs.npz", x=values(*x), y=values(*y))
    dataset = open_dataset(tmp_path / "pairs.npz")
    assert (dataset.grid, tuple(field.channels for field in dataset.fields.values())) == (grid, channels)


def test_a_target_that_starts_with_its_input_is_a_trajectory(tmp_path):
    y = values(4, 5, 16)
    np.savez(tmp_path / "steps.npz", x=y[:, 0], y=y)
    dataset = open_dataset(tmp_path / "steps.npz")
    assert (dataset.frames, dataset.grid) == (5, (16,))
    np.testing.assert_array_equal(dataset.read("y")[..., 0], y)


def test_ambiguity_is_refused_with_the_setting_that_resolves_it(tmp_path):
    output = values(4, 5, 16)
    np.savez(tmp_path / "steps.npz", input=values(4, 16), output=output)
    with pytest.raises(InputError, match=r"(?s)output \(4, 5, 16\).*output: \[sample, frame, x\]"):
        open_dataset(tmp_path / "steps.npz")
    dataset = open_dataset(tmp_path / "steps.npz", axes={"output": "sample,time,x"})
    np.testing.assert_array_equal(dataset.read("output")[..., 0], output)


@pytest.mark.parametrize(
    ("y", "message"),
    [((6, 9, 8), "x has 5, y has 6"), ((5, 9, 7), "x has 9×8, y has 9×7"), ((1, 9, 8), "x has 5, y has 1")],
)
def test_mismatched_shapes_are_refused(tmp_path, y, message):
    np.savez(tmp_path / "pairs.npz", x=values(5, 9, 8), y=values(*y))
    with pytest.raises(InputError, match=message):
        open_dataset(tmp_path / "pairs.npz")


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_nothing_is_unpickled(tmp_path):
    payload = Payload(tmp_path / "ran")
    torch.save({"x": payload}, tmp_path / "a.pt")
    np.save(tmp_path / "b.npy", np.array([payload]))
    np.savez(tmp_path / "c.npz", x=np.array([payload]))
    (tmp_path / "d.pt").write_bytes(pickle.dumps(payload))
    for path in sorted(tmp_path.iterdir()):
        with pytest.raises(InputError, match=path.name):
            open_dataset(path)
    assert not payload.path.exists()


@pytest.mark.parametrize("kept", [0, 0.01, 0.5])
@pytest.mark.parametrize("name", ["cut.npz", "cut.pt", "cut.npy"])
def test_a_cut_file_is_named(tmp_path, name, kept):
    path, x = tmp_path / name, values(8, 9, 8)
    {".npz": np.savez, ".npy": np.save, ".pt": lambda p, x: torch.save(torch.from_numpy(x), p)}[path.suffix](path, x)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=name):
        open_dataset(path)


def test_the_fingerprint_follows_the_contents(tmp_path):
    x = values(5, 8)
    prints = []
    for y in (x, x + 1):
        np.savez(tmp_path / "pairs.npz", x=x, y=y)
        prints.append(open_dataset(tmp_path / "pairs.npz").fingerprint)
    assert prints[0] != prints[1]

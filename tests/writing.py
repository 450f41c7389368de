"""Writers of small files for the readers' tests."""

import h5py
import numpy as np

_RNG = np.random.default_rng(0)


def values(*shape):
    return _RNG.random(shape).astype(np.float32)


def save_hdf5(path, arrays, attrs=None, userblock=None, **storage):
    with h5py.File(path, "w", userblock_size=userblock) as file:
        file.attrs.update(attrs or {})
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **(storage if np.ndim(array) > 1 else {}))
    return path


def save_mat73(path, arrays):
    save_hdf5(path, {name: array.T for name, array in arrays.items()}, userblock=512)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    return path

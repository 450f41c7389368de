"""Opening a dataset that opforge wrote. The manifest says all, so a shard is opened only when it is read."""

import h5py
import numpy as np

from opforge.data import shards
from opforge.data.dataset import Dataset, Field, Values, as_slice
from opforge.data.files import File
from opforge.data.joining import join_samples
from opforge.data.shards import Manifest
from opforge.errors import InputError
from opforge.storage import Uri, absolute, locate


def open_simulated(folder: Uri) -> Dataset | None:
    """The simulated dataset in this folder, if it holds one."""
    values = shards.read_json(folder, shards.MANIFEST)
    if values is None:
        if shards.read_json(folder, shards.PLAN) is not None:
            raise InputError(
                f"{folder} is an unfinished simulation. Repeat its `opforge simulate` command to finish it."
            )
        return None
    manifest = Manifest.parse(values)
    counts, on_grid = manifest.shard_samples, manifest.grid is not None
    uris = [f"{absolute(folder)}/{shards.shard_name(number, on_grid)}" for number in range(len(counts))]
    space = manifest.grid.shape if manifest.grid else (manifest.points or ())[:1]
    fields = {}
    for name, stored in manifest.fields.items():
        frames = len(manifest.times or ()) if stored.evolves else None
        parts = [
            _field(uri, name, count, frames, space, stored.channels) for uri, count in zip(uris, counts, strict=True)
        ]
        fields[name] = join_samples(parts)
    return Dataset(
        layout="opforge",
        samples=sum(counts),
        fields=fields,
        domain=manifest.grid,
        locations=_field(uris[0], "x", None, None, space, manifest.points[1]) if manifest.points else None,
        times=None if manifest.times is None else np.array(manifest.times),
        params={name: np.broadcast_to(values, sum(counts)) for name, values in manifest.params.items()},
        labels=manifest.labels,
        symmetries=manifest.symmetries,
        targets=manifest.targets,
        metadata=manifest.model_dump(include={"simulation", "seconds_per_sample"}),
        uri=absolute(folder),
        fingerprint=manifest.fingerprint,
    )


def _field(
    uri: str, name: str, samples: int | None, frames: int | None, space: tuple[int, ...], channels: int
) -> Field:
    def load(rows: range, steps: range) -> Values:
        try:
            with File(*locate(uri), uri).open() as stream, h5py.File(stream) as file:
                values = file[name][as_slice(rows), as_slice(steps)] if frames else file[name][as_slice(rows)]
        except OSError as error:
            raise InputError(f"{uri} is missing or damaged: {error}") from None
        return values.reshape(len(rows), len(steps), *space, channels)

    return Field(samples, frames, space, channels, load)

"""Opening a dataset that opforge wrote. The manifest says where each array lies, so no shard is parsed."""

import numpy as np

from opforge.data import shards
from opforge.data.dataset import Dataset, Field, Values, as_slice
from opforge.data.files import File
from opforge.data.formats.raw import contiguous
from opforge.data.joining import join_samples
from opforge.data.listing import SUFFIXES
from opforge.data.shards import Manifest, ShardEntry
from opforge.errors import InputError
from opforge.storage import Uri, absolute, locate, reaching


def open_simulated(folder: Uri, cache_bytes: int) -> Dataset | None:
    """The simulated dataset in this folder, if it holds one."""
    filesystem, path = locate(folder)
    with reaching(folder):
        if path.lower().endswith(SUFFIXES) and filesystem.isfile(path):
            return None  # asking for a manifest would fail for a user who may read only this object
    values = shards.read_json(folder, shards.MANIFEST)
    if values is None:
        if shards.read_json(folder, shards.PLAN) is not None:
            raise InputError(
                f"{folder} is an unfinished simulation. Repeat its `opforge simulate` command to finish it."
            )
        return None
    manifest = Manifest.parse(values)
    files = [
        (File(f"{absolute(folder)}/{shards.shard_name(number, manifest.grid is not None)}", cache_bytes), entry)
        for number, entry in enumerate(manifest.shards)
    ]
    space = manifest.grid.shape if manifest.grid else (manifest.points or ())[:1]
    fields = {}
    for name, stored in manifest.fields.items():
        frames = len(manifest.times or ()) if stored.evolves else None
        fields[name] = join_samples(
            [_field(file, entry, name, entry.samples, frames, space, stored.channels) for file, entry in files]
        )
    samples = sum(entry.samples for entry in manifest.shards)
    return Dataset(
        layout="opforge",
        samples=samples,
        fields=fields,
        domain=manifest.grid,
        locations=_field(*files[0], "x", None, None, space, manifest.points[1]) if manifest.points else None,
        times=None if manifest.times is None else np.array(manifest.times),
        params={name: np.broadcast_to(values, samples) for name, values in manifest.params.items()},
        labels=manifest.labels,
        symmetries=manifest.symmetries,
        targets=manifest.targets,
        metadata=manifest.model_dump(include={"simulation", "seconds_per_sample"}),
        fingerprint=manifest.fingerprint,
    )


def draws(dataset: Dataset) -> str:
    """The same for simulations whose samples start from the same random states; empty for other data."""
    settings = dataset.metadata.get("simulation")
    return f"{settings['equation']}/{settings['seed']}" if settings else ""


def _field(
    file: File,
    entry: ShardEntry,
    name: str,
    samples: int | None,
    frames: int | None,
    space: tuple[int, ...],
    channels: int,
) -> Field:
    def load(rows: range, steps: range) -> Values:
        if file.size != entry.size:
            raise InputError(f"{file.uri} is damaged or was edited: it has {file.size:,} bytes, not {entry.size:,}.")
        shape = (samples or 1, frames or 1, *space, channels)
        variable = contiguous(file, name, entry.offsets[name], shape, np.dtype("<f4"))
        return variable.read((as_slice(rows), as_slice(steps), *[slice(None)] * (len(space) + 1)))

    return Field(samples, frames, space, channels, load)

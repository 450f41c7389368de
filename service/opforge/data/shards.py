"""opforge's own dataset format: netCDF-4 shards, and a manifest that is written last."""

import hashlib
import io
import json
from collections.abc import Mapping
from typing import Any

import h5netcdf
import h5py
import numpy as np

from opforge.config import Config
from opforge.data.dataset import Dataset, Field, Values, as_slice
from opforge.data.files import File, fingerprint
from opforge.data.joining import join_samples
from opforge.data.netcdf import add_grid, add_variable
from opforge.errors import InputError
from opforge.physics.grid import Grid
from opforge.physics.sampling import Solved
from opforge.storage import Uri, absolute, locate, write_atomically

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
PLAN = "plan.json"
"""Present while a simulation is unfinished."""


class StoredField(Config):
    channels: int
    evolves: bool


class Shard(Config):
    """What a shard says about itself, in its `opforge` attribute."""

    samples: int
    seconds: float
    digest: str
    fields: dict[str, StoredField]
    params: dict[str, list[float]]


class Manifest(Config):
    simulation: dict[str, Any]
    grid: Grid
    times: list[float] | None
    fields: dict[str, StoredField]
    targets: tuple[str, ...]
    symmetries: tuple[str, ...]
    seconds_per_sample: float
    params: dict[str, list[float]]
    """One value for each sample, or one for all."""
    shard_samples: list[int]
    fingerprint: str


def shard_uri(folder: Uri, number: int) -> str:
    return f"{absolute(folder)}/shard-{number:06d}.h5"


def write_shard(uri: str, solved: Solved, grid: Grid, times: np.ndarray | None, seconds: float) -> Shard:
    digest = hashlib.sha256()
    for values in solved.fields.values():
        digest.update(np.ascontiguousarray(values).data)
    shard = Shard(
        samples=len(next(iter(solved.fields.values()))),
        seconds=seconds,
        digest=digest.hexdigest(),
        fields={
            name: StoredField(channels=values.shape[-1], evolves=values.ndim == len(grid.axes) + 3)
            for name, values in solved.fields.items()
        },
        params={name: values.tolist() for name, values in solved.params.items()},
    )
    content = io.BytesIO()
    with h5netcdf.File(content, "w") as file:
        file.attrs.update(format_version=FORMAT_VERSION, opforge=shard.model_dump_json())
        names = add_grid(file, grid)
        if times is not None:
            add_variable(file, "time", ["time"], times)
        for name, values in solved.fields.items():
            add_variable(
                file,
                name,
                ["sample", *["time"] * shard.fields[name].evolves, *names, f"{name}_channel"],
                values,
            )
        for name, scalars in solved.params.items():
            add_variable(file, name, ["sample"], scalars)
    write_atomically(uri, content.getbuffer())
    return shard


def describe_shard(uri: str) -> Shard:
    with File(*locate(uri), uri).open() as stream, h5py.File(stream) as file:
        return Shard.model_validate_json(file.attrs["opforge"])


def write_manifest(folder: Uri, shards: list[Shard], **description: Any) -> None:
    params = {name: [value for shard in shards for value in shard.params[name]] for name in shards[0].params}
    manifest = Manifest(
        **description,
        fields=shards[0].fields,
        seconds_per_sample=sum(shard.seconds for shard in shards) / sum(shard.samples for shard in shards),
        params={name: values[:1] if len(set(values)) == 1 else values for name, values in params.items()},
        shard_samples=[shard.samples for shard in shards],
        fingerprint=fingerprint(shard.digest for shard in shards),
    )
    write_json(f"{absolute(folder)}/{MANIFEST}", manifest.model_dump(mode="json"))


def write_json(uri: str, values: Mapping[str, Any]) -> None:
    write_atomically(uri, json.dumps({"format_version": FORMAT_VERSION, **values}).encode())


def read_json(folder: Uri, name: str) -> dict[str, Any] | None:
    """The manifest or the plan of a folder; None if it has none of opforge's."""
    filesystem, path = locate(folder)
    filesystem.invalidate_cache()
    try:
        values = json.loads(filesystem.cat_file(f"{path}/{name}"))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError:
        raise InputError(f"{folder}/{name} is damaged: it is not valid JSON.") from None
    if not isinstance(values, dict) or not {"format_version", "simulation"} <= values.keys():
        return None
    if (version := values.pop("format_version")) != FORMAT_VERSION:
        raise InputError(f"{folder} has format version {version}, which needs a newer opforge.")
    return values


def open_shards(folder: Uri) -> Dataset | None:
    """The simulated dataset in this folder, if it holds one."""
    values = read_json(folder, MANIFEST)
    if values is None:
        if read_json(folder, PLAN) is not None:
            raise InputError(
                f"{folder} is an unfinished simulation. Repeat its `opforge simulate` command to finish it."
            )
        return None
    manifest = Manifest.parse(values)
    samples = sum(manifest.shard_samples)
    return Dataset(
        layout="opforge",
        samples=samples,
        fields={
            name: join_samples(
                [
                    _field(shard_uri(folder, number), name, count, manifest)
                    for number, count in enumerate(manifest.shard_samples)
                ]
            )
            for name in manifest.fields
        },
        domain=manifest.grid,
        times=None if manifest.times is None else np.array(manifest.times),
        params={name: np.broadcast_to(values, samples) for name, values in manifest.params.items()},
        targets=manifest.targets,
        metadata=manifest.model_dump(include={"simulation", "symmetries", "seconds_per_sample"}),
        uri=absolute(folder),
        fingerprint=manifest.fingerprint,
    )


def _field(uri: str, name: str, samples: int, manifest: Manifest) -> Field:
    stored = manifest.fields[name]

    def load(rows: range, frames: range) -> Values:
        try:
            with File(*locate(uri), uri).open() as stream, h5py.File(stream) as file:
                if stored.evolves:
                    return file[name][as_slice(rows), as_slice(frames)]
                return file[name][as_slice(rows)][:, None]
        except OSError as error:
            raise InputError(f"{uri} is missing or damaged: {error}") from None

    frames = len(manifest.times or ()) if stored.evolves else None
    return Field(samples, frames, manifest.grid.shape, stored.channels, load)

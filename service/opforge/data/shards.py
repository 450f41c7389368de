"""Writing opforge's own dataset format: netCDF-4 shards, and a manifest that is written last."""

import hashlib
import io
import json
from collections.abc import Mapping
from typing import Any

import h5netcdf
import h5py
import numpy as np

from opforge.config import Config
from opforge.data.files import File, fingerprint
from opforge.data.netcdf import add_grid, add_variable
from opforge.errors import InputError
from opforge.physics.equation import Equation
from opforge.physics.grid import Grid
from opforge.physics.sampling import Solved
from opforge.physics.symmetry import Symmetry
from opforge.storage import Uri, absolute, locate, reaching, write_atomically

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


class ShardEntry(Config):
    samples: int
    size: int
    offsets: dict[str, int]
    """Where each field's little-endian float32 values start."""


WrittenShard = tuple[Shard, ShardEntry]


class Manifest(Config):
    simulation: dict[str, Any]
    grid: Grid | None
    points: tuple[int, int] | None
    """The shape of the coordinates, which each shard holds as `x`."""
    times: list[float] | None
    fields: dict[str, StoredField]
    targets: tuple[str, ...]
    params: dict[str, list[float]]
    """One value for each sample, or one for all."""
    labels: tuple[str, ...]
    symmetries: tuple[Symmetry, ...]
    seconds_per_sample: float
    shards: list[ShardEntry]
    fingerprint: str


def shard_name(number: int, on_grid: bool) -> str:
    return f"shard-{number:06d}.{'h5' if on_grid else 'nc'}"


def write_shard(uri: str, solved: Solved, equation: Equation, seconds: float) -> WrittenShard:
    domain, times = equation.domain(), equation.times()
    static_rank = 2 + (len(domain.axes) if isinstance(domain, Grid) else 1)
    digest = hashlib.sha256()
    for values in (*solved.fields.values(), *solved.params.values()):
        digest.update(np.ascontiguousarray(values).data)
    shard = Shard(
        samples=len(next(iter(solved.fields.values()))),
        seconds=seconds,
        digest=digest.hexdigest(),
        fields={
            name: StoredField(channels=values.shape[-1], evolves=values.ndim > static_rank)
            for name, values in solved.fields.items()
        },
        params={name: values.tolist() for name, values in solved.params.items()},
    )
    content = io.BytesIO()
    with h5netcdf.File(content, "w") as file:
        file.attrs.update(format_version=FORMAT_VERSION, opforge=shard.model_dump_json())
        if times is not None:
            add_variable(file, "time", ["time"], times)
        if isinstance(domain, Grid):
            space, still = add_grid(file, domain), []
        else:  # GAOT's layout, in which even steady fields have a frame axis
            space, still = ["point"], ["steady"]
            add_variable(file, "x", ["shared", "steady", "point", "x_channel"], domain[None, None].astype(np.float32))
        for name, values in solved.fields.items():
            frame = ["time"] if shard.fields[name].evolves else still
            stored = values[:, None] if frame == ["steady"] else values
            add_variable(file, name, ["sample", *frame, *space, f"{name}_channel"], stored)
        for name, scalars in solved.params.items():
            add_variable(file, name, ["sample"], scalars)
    write_atomically(uri, content.getbuffer())
    return _describe(content)


def describe_shard(uri: str) -> WrittenShard:
    return _describe(File(uri, cache_bytes=0).open())


def _describe(stream: io.IOBase) -> WrittenShard:
    with h5py.File(stream, "r") as file:
        shard = Shard.model_validate_json(file.attrs["opforge"])
        offsets = {name: file[name].id.get_offset() for name in [*shard.fields, *["x"] * ("point" in file)]}
    return shard, ShardEntry(samples=shard.samples, size=stream.seek(0, io.SEEK_END), offsets=offsets)


def write_manifest(folder: Uri, equation: Equation, settings: dict[str, Any], written: list[WrittenShard]) -> None:
    shards = [shard for shard, _ in written]
    params = {name: [value for shard in shards for value in shard.params[name]] for name in shards[0].params}
    domain, times = equation.domain(), equation.times()
    manifest = Manifest(
        simulation=settings,
        grid=domain if isinstance(domain, Grid) else None,
        points=None if isinstance(domain, Grid) else domain.shape,
        times=None if times is None else times.tolist(),
        fields=shards[0].fields,
        targets=equation.targets(),
        params={name: values[:1] if len(set(values)) == 1 else values for name, values in params.items()},
        labels=[name for name in params if name in equation.DRAW_PARAMETERS or name not in equation.parameters()],
        symmetries=[symmetry for symmetry in equation.symmetries() if symmetry.fits(equation.resolution)],
        seconds_per_sample=sum(shard.seconds for shard in shards) / sum(shard.samples for shard in shards),
        shards=[entry for _, entry in written],
        fingerprint=fingerprint(shard.digest for shard in shards),
    )
    write_json(f"{absolute(folder)}/{MANIFEST}", manifest.model_dump(mode="json"))


def write_json(uri: str, values: Mapping[str, Any]) -> None:
    write_atomically(uri, json.dumps({"format_version": FORMAT_VERSION, **values}).encode())


def read_json(folder: Uri, name: str) -> dict[str, Any] | None:
    """The manifest or the plan of a folder; None if it has none of opforge's."""
    filesystem, path = locate(folder)
    filesystem.invalidate_cache()
    with reaching(folder):
        try:
            content = filesystem.cat_file(f"{path}/{name}")
        except (FileNotFoundError, NotADirectoryError):
            return None
    try:
        values = json.loads(content)
    except ValueError:
        raise InputError(f"{folder}/{name} is damaged: it is not valid JSON.") from None
    if not isinstance(values, dict) or not {"format_version", "simulation"} <= values.keys():
        return None
    if (version := values.pop("format_version")) != FORMAT_VERSION:
        raise InputError(f"{folder} has format version {version}, which needs a newer opforge.")
    return values

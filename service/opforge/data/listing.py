"""The files that a URI names: one file, those in a folder, or those that match a glob."""

from glob import has_magic
from pathlib import PurePosixPath

from opforge.data.files import File, natural_order
from opforge.errors import NotFoundError
from opforge.storage import Uri, absolute, is_local, locate, reaching

SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", ".nc", ".nc4", ".cdf", ".mat", ".npy", ".npz", ".pt", ".pth")
# Deep enough for ScalarFlow's sim_000000/reconstruction/density_000000.npz.
_DEEPEST = 3


def find_files(uri: Uri, cache_bytes: int) -> list[File]:
    filesystem, path = locate(uri)
    filesystem.invalidate_cache()
    with reaching(uri):
        if filesystem.isfile(path):
            return [File(absolute(uri), cache_bytes)]
        roots = filesystem.glob(path, detail=True) if has_magic(path) and not filesystem.exists(path) else None
        found = {name: details for name, details in (roots or {}).items() if filesystem.isfile(name)}
        for folder in [path] if roots is None else roots.keys() - found.keys():
            found |= _in_folder(filesystem.find(folder, maxdepth=_DEEPEST, detail=True), folder)
    if not found:
        raise NotFoundError(f"{uri} does not exist, or holds no {', '.join(SUFFIXES)} file. Check the path.")
    return [
        File(name, cache_bytes) if is_local(uri) else File(filesystem.unstrip_protocol(name), cache_bytes, found[name])
        for name in sorted(found, key=natural_order)
    ]


def _in_folder(entries: dict[str, dict], folder: str) -> dict[str, dict]:
    """Subfolders may be other splits, so they count only as ScalarFlow's frames."""
    found = {}
    for name, details in entries.items():
        path = PurePosixPath(name)
        is_data = path.suffix.lower() in SUFFIXES and not path.name.startswith(".")
        if is_data and (str(path.parent) == folder.rstrip("/") or path.parent.name == "reconstruction"):
            found[name] = details
    return found

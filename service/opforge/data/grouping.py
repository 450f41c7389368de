"""Which files, or groups within a file, hold the same samples and which hold further ones."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from opforge.data.files import File, natural_order
from opforge.data.formats import open_container
from opforge.data.variables import Container, Variable

_NUMBERED = re.compile("(?P<stem>.*?)[-_ .]?(?P<number>[0-9]+)")


def open_containers(files: Sequence[File]) -> dict[str, Container]:
    """By origin, the parts that each hold whole samples. x.npy and y.npy are one part, as are x_7.npy and y_7.npy."""
    with ThreadPoolExecutor(16) as pool:
        containers = dict(zip((file.uri for file in files), pool.map(open_container, files), strict=True))
    first, *others = containers.values()
    if not others:
        return _numbered_groups(files[0].uri, first) or containers
    if all(container.format == "npy" for container in containers.values()):
        return _by_file_number(containers)
    if set(first.children("")) & set(others[0].children("")):
        return containers
    variables = [variable for container in containers.values() for variable in container.variables.values()]
    merged = _container(first.format, variables)
    return {files[0].uri: merged} if len(merged.variables) == len(variables) else containers


def _by_file_number(containers: dict[str, Container]) -> dict[str, Container]:
    parts: dict[tuple[str, int | None], list[tuple[str, Variable]]] = defaultdict(list)
    for uri, container in containers.items():
        for variable in container.variables.values():
            named = _NUMBERED.fullmatch(variable.name)
            renamed = dataclasses.replace(variable, name=named["stem"] or "data") if named else variable
            parts[uri.rpartition("/")[0], int(named["number"]) if named else None].append((uri, renamed))
    found = {members[0][0]: _container("npy", (variable for _, variable in members)) for members in parts.values()}
    if len({frozenset(container.variables) for container in found.values()}) == 1:
        return found
    # The numbers belong to the names, as in u0.npy and u.npy.
    whole = _container(
        "npy", (variable for container in containers.values() for variable in container.variables.values())
    )
    return {next(iter(containers)): whole} if len(whole.variables) == len(containers) else containers


def _numbered_groups(uri: str, container: Container) -> dict[str, Container]:
    """run_0/u, run_1/u and so on. PDEBench's own groups are left to its reader, which opens them lazily."""
    names = sorted(container.children(""), key=natural_order)
    groups = [name for name in names if _NUMBERED.fullmatch(name)]
    if len(groups) < 2 or not container.children(groups[0]) or f"{groups[0]}/grid/t" in container.variables:
        return {}
    shared = [container.variables[name] for name in names if name not in groups and name in container.variables]

    def members(group: str) -> Iterable[Variable]:
        found = ((name, container.variables.get(f"{group}/{name}")) for name in container.children(group))
        return [*shared, *(dataclasses.replace(variable, name=name) for name, variable in found if variable)]

    return {f"{uri}, group {group}": _container(container.format, members(group)) for group in groups}


def _container(kind: str, variables: Iterable[Variable]) -> Container:
    return Container(kind, {variable.name: variable for variable in variables})

"""Layouts: what the arrays of a container mean. Each reader gives None for a file that is not its own."""

from opforge.data.dataset import Dataset
from opforge.data.layouts import fno, gaot, pdearena, pdebench, poseidon, pyro, well
from opforge.data.layouts.generic import read_generic
from opforge.data.options import ReadOptions
from opforge.data.variables import Container

_KNOWN = (
    well.read,
    pdebench.read_groups,
    pdebench.read_tensor,
    pdebench.read_compressible,
    pdebench.read_incompressible,
    pdearena.read,
    gaot.read,
    fno.read_vorticity,
    poseidon.read,
    pyro.read,
)


def interpret(container: Container, options: ReadOptions) -> Dataset:
    known = () if options.axes else (reader(container) for reader in _KNOWN)
    return (next(filter(None, known), None) or read_generic(container, options)).assemble(options)

"""Layouts: what the arrays of a container mean."""

from opforge.data.dataset import Dataset
from opforge.data.layouts.generic import read_generic
from opforge.data.options import ReadOptions
from opforge.data.variables import Container


def interpret(container: Container, options: ReadOptions) -> Dataset:
    return read_generic(container, options).assemble()

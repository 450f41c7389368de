"""A preset, opened as `opforge train` opens it."""

from opforge.workflows.config import RunConfig
from opforge.workflows.settings import load_settings
from opforge.workflows.sources import materialise
from opforge.workflows.train import open_problem


def problem_of(preset, *overrides):
    config = RunConfig.parse(load_settings(preset, overrides))
    return open_problem(materialise(config, config.cluster), None)

"""The settled config of a new or resumed run."""

from collections.abc import Mapping
from typing import TypeVar

from opforge.cluster.config import require_shared_services
from opforge.config import fold
from opforge.console import say
from opforge.errors import InputError
from opforge.models.operator import Operator
from opforge.registry.models import pinned
from opforge.registry.runs import Run, unfinished_run
from opforge.workflows.config import RunConfig
from opforge.workflows.load import load
from opforge.workflows.settings import Source, load_settings, parse_yaml
from opforge.workflows.sources import freeze

AnyConfig = TypeVar("AnyConfig", bound=RunConfig)
_OWN_COMMANDS = {"search": "tune", "study": "study"}
FREE_ON_RESUME = ("cluster", "checkpoint")


def settle(
    kind: str, schema: type[AnyConfig], config: Source, overrides: tuple[str, ...], resume: str | None
) -> tuple[AnyConfig, Operator | None, Run | None]:
    """The config, the model to fine-tune, and the run to resume, in which only where it runs may change."""
    require_shared_services()
    settings, run = load_settings(config, overrides), None
    if resume is not None:
        changes = {key.lower(): values for key, values in settings.items()}
        if fixed := [key for key in changes if key not in FREE_ON_RESUME or not isinstance(changes[key], Mapping)]:
            raise InputError(
                f"A resumed run keeps its config, so '{fixed[0]}' cannot be set. Only cluster.* and checkpoint.* can."
            )
        run, logged = unfinished_run(resume, kind)
        settings = parse_yaml(logged, f"the config of run {resume}")
        for section, values in changes.items():
            settings[section] |= values
    for section, command in _OWN_COMMANDS.items():
        if command != kind and section in map(fold, settings):
            raise InputError(f"The config has a `{section}` section, so it is for `opforge {command}`.")
    asked = schema.parse(settings)
    asked = freeze(asked.replace(name=asked.model_name, init=asked.init and pinned(asked.init)))
    initial = load(asked.init) if asked.init else None
    return _apart_from(initial, asked) if initial else asked, initial, run


def _apart_from(initial: Operator, asked: AnyConfig) -> AnyConfig:
    """A fine-tuned model must not be tested on samples that its ancestors were trained on."""
    before, data = initial.spec.provenance.get("config", {}).get("data", {}), asked.data
    if data.simulate and before.get("simulate") and data.simulate.seed <= before["simulate"]["seed"]:
        return asked.replace(data=data.replace(simulate=data.simulate.replace(seed=before["simulate"]["seed"] + 1)))
    if data.uri and data.uri == before.get("uri") and data.test is None:
        say(f"{asked.init} was trained on this file. If it or its split has changed, pass unseen data as --test.")
    return asked

"""`opforge models`"""

import io
from dataclasses import asdict
from typing import Annotated, Any

import typer

from opforge.cli.data import Overrides, read_options
from opforge.cli.output import JsonFlag, emit, headline, table, working

app = typer.Typer(help="The model registry.", no_args_is_help=True)


@app.command("list")
def list_models(as_json: JsonFlag = False) -> None:
    """Show every registered version."""
    with working():
        from opforge.registry.models import list_versions

        versions = list_versions()
    rows = [list((version | {"aliases": ", ".join(version["aliases"])}).values()) for version in versions]
    lines = table([list(versions[0]), *rows]) if versions else ["No model is registered yet. Run `opforge train`."]
    emit(as_json, {"models": versions}, lines)


@app.command()
def show(
    model: Annotated[str, typer.Argument(help="A model's URI or folder, or a NAME for its champion.")],
    as_json: JsonFlag = False,
) -> None:
    """Show a model card: data, config, metrics, valid ranges and source run."""
    with working():
        from ruamel.yaml import YAML

        from opforge.workflows.card import model_card

        card = model_card(model)
    yaml, text = YAML(), io.StringIO()
    yaml.default_flow_style, yaml.width = None, 120
    yaml.dump(card | {"metrics": {name: float(f"{value:.4g}") for name, value in headline(card["metrics"])}}, text)
    emit(as_json, card, text.getvalue().splitlines())


@app.command()
def promote(
    model: Annotated[str, typer.Argument(help="models:/NAME/VERSION, or a NAME for its latest version.")],
    overrides: Overrides = None,
    data: Annotated[str | None, typer.Option(metavar="URI", help="By default, the candidate's test data.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Promote even if it is worse.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Make a version the champion, if it is no worse than the champion and the trivial baselines."""
    with working():
        from opforge.workflows.promotion import promote

        overrides = overrides or []
        if overrides and "=" not in overrides[0] and "/" not in model:
            model = f"{model}/{overrides.pop(0)}"
        change = promote(model, data, force=force, **read_options(overrides))
    _emit_change(change, as_json)


@app.command()
def rollback(name: str, as_json: JsonFlag = False) -> None:
    """Give the alias back to the champion before this one."""
    with working():
        from opforge.workflows.promotion import rollback

        change = rollback(name)
    _emit_change(change, as_json)


def _emit_change(change: Any, as_json: bool) -> None:
    lines = [f"Relative L2 error on {change.examples} examples:"] * bool(change.errors)
    lines += [*table(list(change.errors.items())), *change.overruled]
    unchanged = change.previous == change.champion
    lines.append(f"The champion is {'already' if unchanged else 'now'} {change.champion}.")
    emit(as_json, asdict(change), lines)

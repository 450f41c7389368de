"""Commands that use registered models."""

from dataclasses import asdict
from typing import Annotated

import typer

from opforge.cli.data import Overrides, read_options
from opforge.cli.output import JsonFlag, emit, headline, table, working

ModelArgument = Annotated[str, typer.Argument(help="models:/NAME/VERSION, models:/NAME@ALIAS or a folder.")]

registry = typer.Typer(help="The model registry.", no_args_is_help=True)


def predict(
    model: ModelArgument,
    source: Annotated[str, typer.Argument(metavar="INPUT", help="A file of inputs.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="A .npy, .nc or .vtu file.")],
    params: Annotated[list[str] | None, typer.Argument(metavar="[PARAMETER=VALUE | data.KEY=VALUE]...")] = None,
    steps: Annotated[int | None, typer.Option(metavar="N", help="Roll out this many frames.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Predict for every sample in a file."""
    with working():
        from opforge.models.inputs import read_number
        from opforge.workflows.predict import predict

        settings = [pair for pair in params or [] if pair.lower().startswith("data.")]
        pairs = (pair.partition("=") for pair in params or [] if pair not in settings)
        numbers = {key: read_number(key, text) for key, _, text in pairs}
        shape = predict(model, source, out, steps, numbers, read_options(settings))
    emit(as_json, {"out": out, "shape": shape}, [f"Wrote {shape} to {out}."])


def evaluate(
    model: ModelArgument,
    overrides: Overrides = None,
    data: Annotated[str | None, typer.Option(metavar="URI", help="By default, the model's own test data.")] = None,
    out: Annotated[str | None, typer.Option(metavar="FILE.html", help="A copy of the report.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run the evaluation suites and write the report."""
    with working():
        from opforge.workflows.evaluate import evaluate
        from opforge.workflows.settings import load_settings, split_arguments

        result = evaluate(model, data, **load_settings(*split_arguments(overrides or [])) | {"out": out})
    skipped = [f"Not run: {name}. {reason}" for name, reason in result.skipped.items()]
    emit(as_json, asdict(result), [*table([*headline(result.metrics), ("report", result.report)]), *skipped])


@registry.command("list")
def list_models(as_json: JsonFlag = False) -> None:
    """Show every registered version."""
    with working():
        from opforge.registry.models import list_versions

        versions = list_versions()
    rows = [list((version | {"aliases": ", ".join(version["aliases"])}).values()) for version in versions]
    lines = table([list(versions[0]), *rows]) if versions else ["No model is registered yet. Run `opforge train`."]
    emit(as_json, {"models": versions}, lines)

"""Commands that use registered models."""

from typing import Annotated

import typer

from opforge.cli.data import read_options
from opforge.cli.output import JsonFlag, emit, table, working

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


@registry.command("list")
def list_models(as_json: JsonFlag = False) -> None:
    """Show every registered version."""
    with working():
        from opforge.registry.models import list_versions

        versions = list_versions()
    rows = [list((version | {"aliases": ", ".join(version["aliases"])}).values()) for version in versions]
    lines = table([list(versions[0]), *rows]) if versions else ["No model is registered yet. Run `opforge train`."]
    emit(as_json, {"models": versions}, lines)

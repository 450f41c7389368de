"""Commands that use registered models."""

import re
from dataclasses import asdict
from reprlib import repr as brief
from typing import Annotated

import typer

from opforge.cli.data import Overrides, read_options
from opforge.cli.output import JsonFlag, ReportOption, emit, headline, table, working
from opforge.errors import InputError

ModelArgument = Annotated[str, typer.Argument(help="models:/NAME/VERSION, models:/NAME@ALIAS or a folder.")]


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
        answer = predict(model, source, out, steps, numbers, read_options(settings))
    shape, bound, flags = answer.values.shape, answer.error_bound, answer.out_of_distribution
    flagged = None if flags is None else flags.nonzero()[0].tolist()
    why = "the model is uncalibrated" if flags is None else "it was calibrated on another grid or for fewer steps"
    lines = [
        f"Wrote {shape} to {out}.",
        f"No error bound: {why}." if bound is None else f"Error bound: {bound:.3g}.",
    ]
    if flagged:
        lines.append(f"{len(flagged)} sample(s) are unlike the training data, and have no bound: {brief(flagged)}.")
    emit(as_json, {"out": out, "shape": shape, "error_bound": bound, "out_of_distribution": flagged}, lines)


def evaluate(
    model: ModelArgument,
    overrides: Overrides = None,
    data: Annotated[str | None, typer.Option(metavar="URI", help="By default, the model's own test data.")] = None,
    out: ReportOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Run the evaluation suites and write the report."""
    with working():
        from opforge.workflows.evaluate import evaluate
        from opforge.workflows.settings import load_settings, split_arguments

        result = evaluate(model, data, **load_settings(*split_arguments(overrides or [])) | {"out": out})
    skipped = [f"Not run: {name}. {reason}" for name, reason in result.skipped.items()]
    emit(as_json, asdict(result), [*table([*headline(result.metrics), ("report", result.report)]), *skipped])


def export(
    model: ModelArgument,
    out: Annotated[str, typer.Option(metavar="FILE.onnx")],
    resolution: Annotated[str, typer.Option(metavar="N[,N...]", help="By default, the training grid.")] = "",
    as_json: JsonFlag = False,
) -> None:
    """Write one step of a model as ONNX, with its normalisation inside."""
    sizes = re.split("[,x×]", resolution) if resolution else []
    if not all(re.fullmatch(" *[0-9]{1,8} *", size) for size in sizes):
        raise InputError(f"--resolution must be like 128 or 128,64, not {resolution!r:.40}.")
    with working():
        from opforge.workflows.export import export

        inputs = export(model, out, [int(size) for size in sizes])
    emit(as_json, {"out": out, "inputs": inputs}, [f"Wrote {out}, which takes", *table(list(inputs.items()))])

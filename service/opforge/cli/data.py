"""Commands that make and show datasets."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from opforge.cli.output import JsonFlag, emit, table, working

Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")]


def simulate(
    equation: Annotated[
        str, typer.Argument(help="burgers, darcy, vorticity, poisson, diffusion-reaction, navier-stokes or plume.")
    ],
    out: Annotated[str, typer.Option(metavar="URI", help="The folder to write.")],
    overrides: Overrides = None,
    samples: Annotated[int | None, typer.Option(metavar="N")] = None,
    resolution: Annotated[str | None, typer.Option(metavar="N", help="Points per axis: 64, or 64,32.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a dataset of solutions. Repeat the command to resume it."""
    with working():
        from opforge.workflows.settings import load_settings
        from opforge.workflows.simulate import simulate

        flags = {
            key: value for key, value in {"samples": samples, "resolution": resolution}.items() if value is not None
        }
        dataset = simulate(equation, out, **load_settings(flags, overrides or []))
    seconds = dataset.metadata["seconds_per_sample"]
    result = {"uri": dataset.uri, "samples": dataset.samples, "seconds_per_sample": seconds}
    emit(as_json, result, [f"{dataset.uri} holds {dataset.samples} samples, solved in {seconds:.3g} s each."])


def inspect(
    uri: Annotated[str, typer.Argument(help="A file, a folder or a glob.")],
    overrides: Overrides = None,
    preview: Annotated[str | None, typer.Option(metavar="FILE.png", help="Draw the first sample.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show how data is read."""
    if preview is not None and not preview.lower().endswith(".png"):
        raise typer.BadParameter("the name must end in .png", param_hint="--preview")
    with working():
        from opforge.data.opening import open_dataset
        from opforge.data.summary import summarise

        dataset = open_dataset(uri, **read_options(overrides or []))
        summary = summarise(dataset)
        if preview is not None:
            from opforge.evaluation.figures import png, preview_figure
            from opforge.storage import write_atomically

            write_atomically(preview, png(preview_figure(dataset)))
    emit(as_json, summary, _describe(summary))


def read_options(overrides: list[str]) -> dict[str, Any]:
    """With or without the `data.` that they have in a training config."""
    from opforge.workflows.settings import load_settings

    return load_settings(None, [re.sub(r"(?i)^data\.", "", override) for override in overrides])


def _describe(summary: dict[str, Any]) -> Iterator[str]:
    rows: list[tuple[Any, ...]] = [
        (key, summary[key]) for key in ("layout", "samples", "frames", "points") if summary[key]
    ]
    if (summary["frames"] or 0) > 1:
        rows.append(("time step", summary["time_step"] or "uneven"))
    for axis in summary["axes"]:
        last = axis["start"] + axis["step"] * (axis["size"] - 1)
        rows.append(
            (
                axis["name"],
                f"{axis['size']} points from {axis['start']:.4g} to {last:.4g}{', periodic' * bool(axis['periodic'])}",
            )
        )
    rows += [(key, ", ".join(summary[key])) for key in ("inputs", "targets", "symmetries", "unread") if summary[key]]
    yield from table(rows)
    rows = [("field", "channels", "in time", "minimum", "maximum", "missing", "scanned")]
    for name, values in summary["values"].items():
        kind = "evolves" if values["evolves"] else "static"
        extremes = values["range"] or (None, None)
        rows.append(
            (name, summary["fields"][name], kind, *extremes, values["missing"], f"{100 * values['scanned']:.3g}%")
        )
    yield from ["", *table(rows)]
    if summary["params"]:
        scalars = [(name, *(extremes or (None, None))) for name, extremes in summary["params"].items()]
        yield from ["", *table([("parameter", "minimum", "maximum"), *scalars])]

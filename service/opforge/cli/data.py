"""Commands that make and show datasets."""

from typing import Annotated

import typer

from opforge.cli.output import JsonFlag, emit, working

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

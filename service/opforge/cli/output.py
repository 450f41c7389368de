"""Results on stdout, for people or as JSON."""

import contextlib
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

import typer

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else, on stdout.")]
ReportOption = Annotated[str | None, typer.Option(metavar="FILE.html", help="A copy of the report.")]


def working() -> contextlib.AbstractContextManager[Any]:
    """Keeps what libraries print away from the result."""
    return contextlib.redirect_stdout(sys.stderr)


def emit(as_json: bool, result: Mapping[str, Any], lines: Iterable[str]) -> None:
    print(json.dumps(result) if as_json else "\n".join(lines), flush=True)


def headline(metrics: Mapping[str, float]) -> list[tuple[str, float]]:
    """The relative errors; the report and --json have the rest."""
    shown = ("rel_l2", "error_bound", "rollout_horizon")
    return [(name, value) for name, value in metrics.items() if name.endswith(shown) and not name.startswith("field/")]


def table(rows: Sequence[Sequence[Any]]) -> list[str]:
    cells = [
        [f"{cell:.4g}" if isinstance(cell, float) else "" if cell is None else str(cell) for cell in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]

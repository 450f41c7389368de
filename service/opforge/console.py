"""Messages and progress, on stderr so that stdout holds results alone."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

_console = Console(stderr=True, markup=False, highlight=False, emoji=False)
_SECONDS_BETWEEN_LOG_LINES = 10

ShowProgress = Callable[[float, str], None]
"""Takes the finished fraction and a short status."""


def say(message: str) -> None:
    _console.print(message, soft_wrap=True)


@contextmanager
def progress(title: str) -> Iterator[ShowProgress]:
    """A bar with an ETA on a terminal; a line every few seconds in a log."""
    bar = Progress(
        TextColumn(title, markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("ETA"),
        TimeRemainingColumn(),
        TextColumn("{task.description}", markup=False),
        console=_console,
        disable=not _console.is_terminal,
        refresh_per_second=2,
        speed_estimate_period=600,
    )
    task = bar.add_task("starting", total=1.0)
    last_line = time.monotonic()

    def show(fraction: float, status: str) -> None:
        nonlocal last_line
        bar.update(task, completed=fraction, description=status)
        if bar.disable and time.monotonic() - last_line >= _SECONDS_BETWEEN_LOG_LINES:
            last_line = time.monotonic()
            seconds = bar.tasks[task].time_remaining
            say(f"{title} {fraction:.0%}, ETA {'?' if seconds is None else timedelta(seconds=seconds)}, {status}")

    with bar:
        yield show

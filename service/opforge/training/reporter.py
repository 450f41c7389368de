"""How the loop talks to whatever runs it."""

from typing import Protocol


class Reporter(Protocol):
    def progress(self, fraction: float, status: str) -> None:
        """Called after every step, so it must be cheap."""

    def epoch(self, number: int, metrics: dict[str, float]) -> None:
        """Called on every worker with the same metrics. Epochs count from 1."""


class Silent:
    def progress(self, fraction: float, status: str) -> None:
        pass

    def epoch(self, number: int, metrics: dict[str, float]) -> None:
        pass

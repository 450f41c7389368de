"""The findings as one self-contained HTML page."""

import base64
from collections.abc import Iterable
from typing import Any

from jinja2 import Environment, PackageLoader

from opforge.evaluation.figures import curves_figure, latent_figure, png, prediction_figure
from opforge.evaluation.findings import Findings

_MOST_FIELDS_DRAWN = 4


def draw_figures(findings: Findings) -> dict[str, tuple[str, bytes]]:
    """A caption and a PNG for each name."""
    operator, scores, latents = findings.operator, findings.scores, findings.latents
    figures = {
        f"predictions{f'-{number}' * (number > 1)}": (
            f"Predictions of {name}",
            prediction_figure(operator, findings.examples, scores.errors, name),
        )
        for number, name in enumerate(list(operator.task.predicted)[:_MOST_FIELDS_DRAWN], 1)
    }
    spectra = {name: dict(enumerate(power.sqrt().tolist())) for name, power in scores.spectra.items()}
    figures["spectra"] = ("Spectra", curves_figure(spectra, "wavenumber", "amplitude"))  # type: ignore[arg-type]
    if findings.rollouts.errors:
        by_step = {name: dict(enumerate(errors, 1)) for name, errors in findings.rollouts.errors.items()}
        figures["rollout"] = ("Rollout", curves_figure(by_step, "step", "relative L2 error"))  # type: ignore[arg-type]
    if findings.noise:
        figures["noise"] = (
            "Input noise",
            curves_figure({"model": findings.noise}, "σ over the input's spread", "relative L2 error"),
        )
    if latents and latents.embedding is not None:
        figures["latents"] = (
            "LR² codes (t-SNE)",
            latent_figure(latents.embedding, latents.colour, latents.colour_name),
        )
    return {name: (caption, png(figure)) for name, (caption, figure) in figures.items()}


def render_report(title: str, findings: Findings, figures: dict[str, tuple[str, bytes]]) -> str:
    comparisons = findings.comparisons()
    rivals = list(dict.fromkeys(name for errors in comparisons.values() for name in errors))
    return render_page(
        "report.html", title, figures.values(), findings=findings, comparisons=comparisons, rivals=rivals
    )


def render_page(template: str, title: str, figures: Iterable[tuple[str, bytes]], **values: Any) -> str:
    environment = Environment(loader=PackageLoader("opforge.evaluation", "."), autoescape=True)
    environment.filters["number"] = _number
    encoded = [(caption, base64.b64encode(content).decode()) for caption, content in figures]
    return environment.get_template(template).render(title=title, figures=encoded, **values)


def _number(value: float | None) -> str:
    return "–" if value is None else f"{value:,.0f}" if 1e3 <= value < 1e12 else f"{value:.3g}"

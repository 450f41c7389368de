"""A study's results as one self-contained HTML page, and as a table of runs."""

import csv
import io
import re
from collections.abc import Iterator, Mapping

import numpy as np
from matplotlib.figure import Figure

from opforge.evaluation.figures import curves_figure, png
from opforge.evaluation.paired import CONFIDENCE, SMALLEST_CHANGE
from opforge.evaluation.report import render_page
from opforge.evaluation.study import POOLED, Results

_LARGEST_CHANGE_DRAWN = 300
_COMPUTE = {
    "full_samples": "full samples",
    "basic_samples": "basic samples",
    "scored_samples": "samples scored on",
    "simulation_cost": "simulation cost, in full samples",
    "train_steps": "steps",
    "train_examples": "full examples seen",
    "train_basic_examples": "basic examples seen",
    "train_seconds": "seconds of training",
    "parameters": "parameters",
    "rollout_diverged_fraction": "share of rollouts that diverged",
    "latent/cosine_similarity": "LR² cosine similarity",
    "latent/unmatched_similarity": "LR² unmatched similarity",
    "latent/retrieval_accuracy": "LR² retrieval accuracy",
}


def render_study(title: str, results: Results, changes: Mapping[str, str]) -> str:
    """`changes` says how each arm differs from the config."""
    figures = [(caption, png(figure)) for caption, figure in _figures(results)]
    return render_page(
        "study.html", title, figures, results=results, changes=changes, compute=_COMPUTE, least=SMALLEST_CHANGE
    )


def runs_table(results: Results) -> str:
    """CSV, with a row for each run."""
    names = results.names(POOLED)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["value", "arm", "seed", "run_id", "failed", *names])
    for cell, each in results.outcomes.items():
        writer.writerow([*cell, each.run_id, bool(each.error), *map(each.metrics.get, names)])
    return text.getvalue()


def _figures(results: Results) -> Iterator[tuple[str, Figure]]:
    values, arms, _ = results.axes
    if len(values) > 1:
        yield "Over the sweep: means and standard deviations", _sweep_figure(results)
    for value in values:
        where = f", {results.title(value)}" * bool(value)
        yield f"Changes in error{where}", _changes_figure(results, value)
        if any((rollouts := {arm: _mean_rollout(results, value, arm) for arm in arms}).values()):
            yield f"Rollout{where}", curves_figure(rollouts, "step", "relative L2 error")
        levels = {float(m[1]): name for name in results.errors(value) if (m := re.fullmatch("noise/(.*)_rel_l2", name))}
        if levels:
            curves = {arm: {x: results.by_seed(value, arm, name).mean() for x, name in levels.items()} for arm in arms}
            yield f"Input noise{where}", curves_figure(curves, "σ over the input's spread", "relative L2 error")


def _mean_rollout(results: Results, value: str, arm: str) -> dict[float, float]:
    curves = [each.rollout for cell, each in results.outcomes.items() if cell[:2] == (value, arm)]
    return {step: float(np.mean(errors)) for step, errors in enumerate(zip(*curves, strict=False), 1)}


def _sweep_figure(results: Results) -> Figure:
    """Against the simulation cost if that is what is swept."""
    values, arms, _ = results.axes
    costs = {arm: [results.by_seed(value, arm, "simulation_cost").mean() for value in values] for arm in arms}
    by_cost = results.swept in ("data.simulate.samples", "data.split.train", "multiphysics.budget")
    figure = Figure(figsize=(7, 4), layout="constrained")
    panel = figure.add_subplot(
        ylabel=results.headline, xlabel=_COMPUTE["simulation_cost"] if by_cost else results.swept
    )
    for arm in arms:
        errors = np.array([results.by_seed(value, arm, results.headline) for value in values])
        across = costs[arm] if by_cost else range(len(values))
        panel.errorbar(across, errors.mean(axis=1), errors.std(axis=1, ddof=1), marker="o", capsize=3, label=arm)
    if not by_cost:
        panel.set_xticks(range(len(values)), values, parse_math=False)
    if any(results.mean(value, arm, results.headline) for value in values for arm in arms):
        panel.set(yscale="log", **({"xscale": "log"} if by_cost else {}))
    panel.legend()
    return figure


def _changes_figure(results: Results, value: str) -> Figure:
    metrics, pairs = results.errors(value), results.pairs
    figure = Figure(figsize=(9, 1.5 + 0.12 * len(metrics) * (1 + len(pairs))), layout="constrained")
    panel = figure.add_subplot(xlabel=f"change in error, %, with its {CONFIDENCE:.0%} interval")
    for number, pair in enumerate(pairs):
        found = [
            each.difference for each in results.comparisons if (each.value, each.arm, each.control) == (value, *pair)
        ]
        change, low, high = 100 * np.array([(each.change, each.low, each.high) for each in found], dtype=float).T
        rows = np.arange(len(metrics)) + (number + 1) / (len(pairs) + 1) - 0.5
        panel.errorbar(change, rows, xerr=(change - low, high - change), fmt="o", ms=3, label=" against ".join(pair))
    panel.axvline(0, color="black", linewidth=0.8)
    panel.set_xlim(right=min(panel.get_xlim()[1], _LARGEST_CHANGE_DRAWN), left=max(panel.get_xlim()[0], -100))
    panel.set_yticks(range(len(metrics)), metrics, parse_math=False)
    panel.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=2, fontsize="small")
    return figure

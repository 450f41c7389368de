"""All that an evaluation found, and its stable metric names."""

import re
from dataclasses import dataclass, field

import numpy as np

from opforge.data.examples import Examples
from opforge.evaluation.baselines import baseline_errors
from opforge.evaluation.rollouts import Rollouts, roll_out
from opforge.evaluation.scores import Scores, mean_error, score, typical_size
from opforge.evaluation.suites import Latents
from opforge.models.operator import Operator

ROLLOUT_HORIZONS = (5, 10, 50)
ROLLOUT_STARTS = 32
_MOST_VARIANT_EXAMPLES = 128


@dataclass
class Findings:
    operator: Operator
    examples: Examples
    scores: Scores
    baselines: dict[str, float]
    rollouts: Rollouts
    noise: dict[float, float] = field(default_factory=dict)
    variants: dict[str, dict[str, float]] = field(default_factory=dict)
    """By `suite/name`, the error of the model and of each baseline on other data."""
    latents: Latents | None = None
    skipped: dict[str, str] = field(default_factory=dict)

    def add_variant(self, name: str, examples: Examples) -> None:
        typical, chosen = typical_size(examples), examples.spread(_MOST_VARIANT_EXAMPLES)
        error = mean_error(self.operator.network, examples.sweep(chosen), typical)
        self.variants[name] = {"model": error} | baseline_errors(examples, typical, chosen)

    def comparisons(self) -> dict[str, dict[str, float]]:
        """Each relative L2 error of the model beside those of the baselines, by the start of its metric's name."""
        table = {"test": {"model": self.scores.overall["rel_l2"]} | self.baselines}
        steps = len(self.rollouts.errors.get("model", ()))
        for horizon in (horizon for horizon in ROLLOUT_HORIZONS if horizon <= steps):
            table[f"rollout_{horizon}"] = {
                name: float(np.mean(errors[:horizon])) for name, errors in self.rollouts.errors.items()
            }
        return table | self.variants

    def losses(self) -> list[str]:
        """In plain words, any divergence, and wherever a baseline is at least as good."""
        step, outcomes = self.rollouts.first_divergence, self.rollouts.diverged_at
        count = f"{sum(map(bool, outcomes))} of {len(outcomes)}"
        return [
            f"The rollout diverges at step {step}, and within {self.rollouts.steps} in {count} trajectories."
        ] * bool(step) + [
            f"The model loses to the {best.replace('_', ' ')} on {name}: "
            f"{errors['model']:.3g} against {errors[best]:.3g}."
            for name, errors in self.comparisons().items()
            if (best := min(reversed(errors), key=errors.__getitem__)) != "model"
        ]

    def metrics(self) -> dict[str, float]:
        found = {f"test_{name}": value for name, value in self.scores.overall.items()}
        for name, scores in self.scores.by_field.items():
            found |= {f"field/{metric_name(name)}/{kind}": value for kind, value in scores.items()}
        for name, errors in self.comparisons().items():
            found |= {f"{'' if who == 'model' else f'baseline/{who}/'}{name}_rel_l2": e for who, e in errors.items()}
        if outcomes := self.rollouts.diverged_at:
            found["rollout_diverged_fraction"] = sum(map(bool, outcomes)) / len(outcomes)
        if self.rollouts.first_divergence:
            found["rollout_diverged_step"] = self.rollouts.first_divergence
        found |= {f"noise/{level:g}_rel_l2": error for level, error in self.noise.items()}
        return found | {
            f"latent/{name}": value for name, value in (self.latents.scores if self.latents else {}).items()
        }


def assess(
    operator: Operator, examples: Examples, rollout_steps: int, rollout_starts: int = ROLLOUT_STARTS
) -> Findings:
    steps = rollout_steps if operator.history else 0
    rollouts = roll_out(operator, examples, steps, rollout_starts) if steps else Rollouts()
    baselines = baseline_errors(examples, typical_size(examples))
    findings = Findings(operator, examples, score(operator.network, examples), baselines, rollouts)
    if rollouts.steps < steps:
        frames = len(examples.part.frames or ())
        findings.skipped[f"rollout beyond step {rollouts.steps}"] = f"The test trajectories have {frames} frames."
    return findings


def metric_name(text: str) -> str:
    """A user's name in the characters that MLflow allows."""
    return re.sub(r"[^\w.-]+|^\.+", "_", text)[:100]

"""The training loop: stage 1 aligns latent codes beside the data loss, and stage 2 distils without them."""

import math
import time
from dataclasses import dataclass

import torch
from torch import Tensor

from opforge import onednn
from opforge.errors import DivergedError
from opforge.runtime import gpu_products, keep_freed_memory
from opforge.training.checkpoints import Checkpoints
from opforge.training.feed import Feed, Portion
from opforge.training.objective import TERMS, Objective
from opforge.training.optimizers import Optimizer
from opforge.training.problem import Problem
from opforge.training.reporter import Reporter
from opforge.training.state import TrainingState
from opforge.training.team import Team
from opforge.training.validation import validate

# Reading a loss stalls a GPU, so losses are checked in groups.
_STEPS_PER_CHECK = 50


@dataclass(frozen=True)
class Trained:
    weights: dict[str, Tensor]
    stage1: dict[str, Tensor]
    metrics: dict[str, float]
    history: dict[int, dict[str, float]]


def fit(problem: Problem, reporter: Reporter, team: Team, checkpoints: Checkpoints | None = None) -> Trained:
    """Train from the latest of `checkpoints`, or from the start if there is none."""
    keep_freed_memory()
    device = problem.parts["train"].device
    with (
        onednn.all_products,
        gpu_products(tf32=problem.recipe.train.precision != "float32"),
        torch.random.fork_rng(devices=[device] if device.type == "cuda" else []),
    ):
        torch.manual_seed(problem.recipe.seed)
        return _Loop(problem, reporter, team, checkpoints).run()


class _Loop:
    def __init__(self, problem: Problem, reporter: Reporter, team: Team, checkpoints: Checkpoints | None) -> None:
        self.problem, self.reporter, self.team, self.checkpoints = problem, reporter, team, checkpoints
        self.recipe, self.config, self.epochs = problem.recipe, problem.recipe.train, problem.epochs
        self.feed, objective = Feed(problem, team), Objective(problem, team)
        losses = torch.zeros(self.feed.steps_per_epoch, len(TERMS), device=problem.parts["train"].device)
        self.state = TrainingState(objective, Optimizer(objective, self.config), losses)
        if checkpoints:
            checkpoints.restore(self.state)
        self.position, self.clock = self.state.position, time.monotonic()

    def run(self) -> Trained:
        state, position, lr2 = self.state, self.position, self.recipe.alignment
        for last_epoch in (math.ceil(lr2.stage1_fraction * self.epochs), self.epochs)[position.stage - 1 :]:
            aligning = position.stage == 1 and lr2.weight > 0
            while position.epoch < last_epoch and position.plateau_epochs != self.config.patience:
                metrics = self.train_epoch(aligning) | validate(
                    state.objective, self.problem.parts["validation"], aligning
                )
                if not math.isfinite(metrics["val_rel_l2"]):
                    raise _diverged(f"The validation error is not finite after epoch {position.epoch + 1}.")
                state.finish_epoch(metrics, self.config.min_gain)
                self.reporter.epoch(position.epoch, metrics)
                self.checkpoint_if_due()
            state.finish_stage(last_epoch, aligning)
        if self.checkpoints and self.team.rank == 0:  # so that a failure in what follows loses no training
            self.checkpoints.save(state)
        summary = {"best_val_rel_l2": position.best_error, "best_epoch": position.best_epoch}
        summary |= {f"train_{name}": total for name, total in position.totals.items()}
        return Trained(state.best, state.stage1, summary, position.history)

    def train_epoch(self, aligning: bool) -> dict[str, float]:
        position, multiphysics = self.position, self.recipe.multiphysics
        joint = bool(self.problem.forms and multiphysics and position.epoch < multiphysics.joint_fraction * self.epochs)
        for portions in self.feed.epoch(position.epoch, position.step, joint):
            progress = (position.epoch + (position.step + 0.5) / self.feed.steps_per_epoch) / self.epochs
            self.train_step(portions, aligning, progress)
            if position.step % _STEPS_PER_CHECK == 0:
                self.check_losses()
            self.checkpoint_if_due()
            self.reporter.progress(progress, self.status())
        self.check_losses()
        means = zip(TERMS, self.state.losses.mean(dim=0).tolist(), (True, joint, aligning), strict=True)
        metrics = {name: mean for name, mean, active in means if active}
        metrics |= {
            "stage": position.stage,
            "workers": self.team.size,
            "learning_rate": self.state.optimizer.learning_rate,
        }
        return metrics | ({"lr2_gradient_share": position.gradient_share} if aligning else {})

    def train_step(self, portions: list[Portion], aligning: bool, progress: float) -> None:
        objective, optimizer, position = self.state.objective, self.state.optimizer, self.position
        # For a backbone with dropout: a resumed run draws what the unbroken one would have.
        seed = torch.cuda.manual_seed if self.state.losses.is_cuda else torch.default_generator.manual_seed
        seed(abs(hash((self.recipe.seed, position.epoch, position.step, self.team.rank))))
        terms = objective(portions, aligning)
        if aligning and position.step == 0:
            position.gradient_share = objective.gradient_share(terms)
        objective.total(terms).backward()
        losses = self.state.losses[position.step]
        for name, value in terms.items():
            losses[TERMS.index(name)] = value.detach()
        self.team.sum_gradients(objective.parameters(), along_with=losses)
        optimizer.step(progress, position.last_loss)

        position.step += 1
        position.totals["steps"] += 1
        position.totals["examples"] += portions[0].share.total
        position.totals["basic_examples"] += sum(portion.share.total for portion in portions[1:])

    def checkpoint_if_due(self) -> None:
        self.position.totals["seconds"] += (now := time.monotonic()) - self.clock
        self.clock = now
        if (
            self.checkpoints
            and self.team.rank == 0
            and self.checkpoints.is_due(self.state)
            and self.state.losses.isfinite().all()
        ):
            self.checkpoints.save(self.state)

    def check_losses(self) -> None:
        if broken := (~self.state.losses.isfinite()).nonzero()[:1, 0].tolist():
            raise _diverged(f"The loss stopped being finite in epoch {self.position.epoch + 1}, step {broken[0] + 1}.")

    def status(self) -> str:
        best = f", best validation error {self.position.best_error:.4g}" if self.position.best_epoch else ""
        return f"epoch {self.position.epoch + 1}/{self.epochs}{best}"


def _diverged(when: str) -> DivergedError:
    return DivergedError(f"{when} Nothing was registered. Lower train.learning_rate or the loss weights.")

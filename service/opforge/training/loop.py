"""The training loop: stage 1 aligns latent codes beside the data loss, and stage 2 distils without them."""

import math
import time
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from opforge.errors import DivergedError
from opforge.runtime import keep_freed_memory
from opforge.training.objective import Objective
from opforge.training.optimizers import learning_rate, make_optimizer, set_schedule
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


def fit(problem: Problem, reporter: Reporter, team: Team) -> Trained:
    keep_freed_memory()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(problem.recipe.seed)
        return _Loop(problem, reporter, team).run()


class _Loop:
    def __init__(self, problem: Problem, reporter: Reporter, team: Team) -> None:
        self.problem, self.reporter, self.team = problem, reporter, team
        self.config = problem.recipe.train
        self.epochs = self.config.epochs or 1
        objective = Objective(problem, team)
        self.state = TrainingState(objective, make_optimizer(objective, self.config))

    def run(self) -> Trained:
        state, position, lr2 = self.state, self.state.position, self.problem.recipe.lr2
        started = time.monotonic()
        for stage, last_epoch in ((1, math.ceil(lr2.stage1_fraction * self.epochs)), (2, self.epochs)):
            aligning = stage == 1 and lr2.weight > 0
            while position.epoch < last_epoch and position.plateau_epochs != self.config.patience:
                metrics = self.train_epoch(aligning)
                metrics |= validate(state.objective, self.problem.parts["validation"], aligning)
                if not math.isfinite(metrics["val_rel_l2"]):
                    raise _diverged(f"The validation error is not finite after epoch {position.epoch + 1}.")
                state.finish_epoch(metrics["train_loss"], metrics["val_rel_l2"], self.config.min_gain)
                self.reporter.epoch(position.epoch, metrics | {"stage": stage})
            state.finish_stage(last_epoch, aligning)
        summary = {
            "best_val_rel_l2": position.best_error,
            "best_epoch": position.best_epoch,
            "train_seconds": time.monotonic() - started,
        }
        return Trained(state.best, state.stage1, summary)

    def train_epoch(self, aligning: bool) -> dict[str, float]:
        objective, optimizer, epoch = self.state.objective, self.state.optimizer, self.state.position.epoch
        examples, size = self.problem.parts["train"], self.config.batch_size
        plan = examples.shuffled(size, np.random.default_rng([self.problem.recipe.seed, epoch]))
        batches = examples.batches(self.team.share(len(indices)).of(indices) for indices in plan)
        losses = torch.zeros(len(plan), 2, device=examples.device)
        metrics = {}
        for step, (indices, batch) in enumerate(zip(plan, batches, strict=True)):
            progress = (epoch + (step + 0.5) / len(plan)) / self.epochs
            set_schedule(optimizer, self.config, progress, self.state.position.last_loss)
            data_loss, nce_loss = objective(batch, self.team.share(len(indices)), aligning)
            if nce_loss is not None and step == 0:
                metrics["lr2_gradient_share"] = objective.gradient_share(data_loss, nce_loss)
            optimizer.zero_grad()
            objective.total(data_loss, nce_loss).backward()
            self.team.sum_gradients(objective.parameters())
            optimizer.step()

            losses[step, 0] = data_loss.detach()
            if nce_loss is not None:
                losses[step, 1] = nce_loss.detach() / self.team.size
            if (step + 1) % _STEPS_PER_CHECK == 0:
                self.mean_losses(losses)
            self.reporter.progress(progress, self.status())
        metrics["train_loss"], nce = self.mean_losses(losses)
        metrics["learning_rate"] = learning_rate(self.config, progress)
        return metrics | ({"lr2_loss": nce} if aligning else {})

    def mean_losses(self, losses: Tensor) -> list[float]:
        losses = self.team.sum(losses)
        if broken := (~losses.isfinite()).nonzero()[:1, 0].tolist():
            epoch = self.state.position.epoch + 1
            raise _diverged(f"The loss stopped being finite in epoch {epoch}, step {broken[0] + 1}.")
        return losses.mean(dim=0).tolist()

    def status(self) -> str:
        position = self.state.position
        best = f", best validation error {position.best_error:.4g}" if position.best_epoch else ""
        return f"epoch {position.epoch + 1}/{self.epochs}{best}"


def _diverged(when: str) -> DivergedError:
    return DivergedError(f"{when} Nothing was registered. Lower train.learning_rate or the loss weights.")

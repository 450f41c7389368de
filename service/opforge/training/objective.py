"""What is minimised: λ_mse · data loss, plus λ_nce · InfoNCE while the encoders are attached."""

import torch
from torch import Tensor, nn

from opforge.data.examples import Batch
from opforge.metrics.contrastive import info_nce
from opforge.metrics.errors import rms
from opforge.models.network import Network
from opforge.models.pointwise import project
from opforge.training.lr2 import Encoders
from opforge.training.problem import Problem
from opforge.training.team import Share, Team

# A target below this fraction of the typical size counts as that large, so it cannot swamp a batch.
_SMALLEST_TARGET = 0.01


class Objective(nn.Module):
    target_rms: Tensor

    def __init__(self, problem: Problem, team: Team) -> None:
        super().__init__()
        self.recipe, self.team = problem.recipe, team
        recipe, task = problem.recipe, problem.task
        # The network comes first, so that a seed gives it the same weights with and without LR².
        self.network = Network(recipe.model, task)
        self.encoders = None
        if recipe.lr2.weight > 0:
            self.encoders = Encoders(recipe.lr2, recipe.model.width, task.output_channels, len(task.grid.axes))
        self.register_buffer("target_rms", problem.target_rms.float())
        self.to(problem.parts["train"].device)
        self.network.fit_normalisation(problem.parts["train"].sweep(problem.statistics_sample))
        team.copy_from_first(self)

    def forward(self, batch: Batch, share: Share, aligning: bool) -> tuple[Tensor, Tensor | None]:
        """This worker's part of the batch's data loss, and the whole batch's InfoNCE loss if aligning."""
        network, lr2 = self.network, self.recipe.lr2
        truth = network.normalised_targets(batch)
        with self.autocast():
            features = network.features(batch.inputs)
            prediction = project(features, network.neck, network.head)
            codes = self.encoders(features, truth) if aligning and self.encoders else None
        data_loss = (
            self._data_loss(network.masked(prediction.float(), batch.inputs) - truth, batch)[: share.count].sum()
            / share.total
        )
        if codes is None:
            return data_loss, None
        z_v, z_u = self.team.gather(torch.stack(codes, dim=1), share).unbind(1)
        return data_loss, info_nce(z_v, z_u, lr2.temperature, lr2.symmetric)

    def total(self, data_loss: Tensor, nce_loss: Tensor | None) -> Tensor:
        total = self.recipe.train.loss_weight * data_loss
        return total if nce_loss is None else total + self.recipe.lr2.weight * nce_loss

    def gradient_share(self, data_loss: Tensor, nce_loss: Tensor) -> float:
        """‖g_nce‖ / (‖g_nce‖ + ‖g_data‖) on the backbone, with both weights applied."""
        parameters = [parameter for parameter in self.network.backbone.parameters() if parameter.requires_grad]

        def norm(loss: Tensor) -> Tensor:
            gradients = torch.autograd.grad(loss, parameters, retain_graph=True, materialize_grads=True)
            return self.team.sum(torch.cat([gradient.reshape(-1) for gradient in gradients])).norm()

        data, nce = self.recipe.train.loss_weight * norm(data_loss), self.recipe.lr2.weight * norm(nce_loss)
        return float(nce / (nce + data).clamp_min(torch.finfo(nce.dtype).tiny))

    def autocast(self) -> torch.autocast:
        reduced = self.recipe.train.precision == "bfloat16"
        return torch.autocast(self.target_rms.device.type, torch.bfloat16, enabled=reduced)

    def _data_loss(self, normalised_error: Tensor, batch: Batch) -> Tensor:
        if self.recipe.train.loss == "mse":
            inside = self.network.task.inside(batch.inputs)
            return rms(normalised_error) ** 2 / (1 if inside is None else inside.flatten(1).mean(dim=1))
        # Proportional to the relative L2 error, but near 1 at the start whatever the units and offsets.
        size = rms(batch.targets / self.target_rms)
        return rms(normalised_error) / torch.where(size > 0, size.clamp_min(_SMALLEST_TARGET), 1.0)

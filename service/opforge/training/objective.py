"""What is minimised: λ_mse · (full loss + w · basic forms' loss) + λ_nce · InfoNCE."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from opforge.data.task import Batch
from opforge.metrics.errors import rms
from opforge.models.network import Head, Network
from opforge.models.normaliser import target_size
from opforge.training.feed import Portion
from opforge.training.problem import Problem, statistics_batches
from opforge.training.team import Team

# A target below this fraction of the typical size counts as that large, so it cannot swamp a batch.
_SMALLEST_TARGET = 0.01
Terms = dict[str, Tensor]
"""Unweighted losses. Summed over workers, they and their gradients are those of the global batch."""
TERMS = ("train_loss", "basic_loss", "lr2_loss")


class Objective(nn.Module):
    target_sizes: Tensor

    def __init__(self, problem: Problem, team: Team) -> None:
        super().__init__()
        self.recipe, self.team = problem.recipe, team
        recipe, task, tasks = problem.recipe, problem.task, [problem.parts["train"], *problem.forms]
        # The network comes first, so that a seed gives it the same weights whichever methods are on.
        self.network = Network(recipe.model, task)
        self.encoders = recipe.alignment.encoders(recipe.model.width, task) if recipe.alignment.weight > 0 else None
        self.basic_heads = nn.ModuleList(Head(recipe.model, task) for _ in problem.forms)
        self.register_buffer(
            "target_sizes", torch.stack([target_size(task, statistics_batches(each)) for each in tasks])
        )
        self.to(tasks[0].device)
        self.network.fit_inputs(statistics_batches(tasks[0]))
        for head, examples in zip(self.heads, tasks, strict=True):
            self.network.fit_head(head, statistics_batches(examples))
        if problem.initial is not None:
            self.network.load_state_dict(problem.initial.network.state_dict())
        team.copy_from_first(self)
        basic_weight = recipe.multiphysics.weight if recipe.multiphysics else 0
        self.weights = dict(
            zip(
                TERMS,
                (recipe.train.loss_weight, recipe.train.loss_weight * basic_weight, recipe.alignment.weight),
                strict=True,
            )
        )

    @property
    def heads(self) -> list[Head]:
        return [self.network.head, *self.basic_heads]

    def forward(self, portions: Sequence[Portion], aligning: bool) -> Terms:
        full, *forms = portions
        reduced = self.recipe.train.precision == "bfloat16"
        with torch.autocast(self.target_sizes.device.type, torch.bfloat16, enabled=reduced):
            features = self.network.features(full.batch.inputs)
            terms = {"train_loss": self._data_loss(0, full, features)}
            if forms:
                losses = [
                    self._data_loss(task, form, self.network.features(form.batch.inputs))
                    for task, form in enumerate(forms, 1)
                ]
                terms["basic_loss"] = torch.stack(losses).mean()
            codes = self.codes(features, full.batch) if aligning else None
        if codes is not None:
            whole = self.recipe.alignment.loss(self.team.gather(codes, full.share))
            # Every worker has the whole value, but only its own rows' gradient.
            terms["lr2_loss"] = whole - whole.detach() * (1 - 1 / self.team.size)
        return terms

    def codes(self, features: Tensor, batch: Batch) -> Tensor:
        """z_v and z_u, as (batch, 2, latent)."""
        assert self.encoders is not None
        return self.encoders(features, self.network.encode(batch.targets, batch.inputs, self.network.head))

    def total(self, terms: Terms) -> Tensor:
        return torch.stack([self.weights[name] * value for name, value in terms.items()]).sum()

    def gradient_share(self, terms: Terms) -> float:
        """‖g_nce‖ / (‖g_nce‖ + ‖g_data‖) on the backbone, with the weights applied."""
        parameters = [parameter for parameter in self.network.backbone.parameters() if parameter.requires_grad]

        def norm(aligning: bool) -> Tensor:
            loss = self.total({name: value for name, value in terms.items() if (name == "lr2_loss") == aligning})
            gradients = torch.autograd.grad(loss, parameters, retain_graph=True, materialize_grads=True)
            return self.team.sum(torch.cat([gradient.reshape(-1) for gradient in gradients])).norm()

        data, nce = norm(False), norm(True)
        return float(nce / (nce + data).clamp_min(torch.finfo(nce.dtype).tiny))

    def _data_loss(self, task: int, portion: Portion, features: Tensor) -> Tensor:
        """The mean over the unrolled steps, each of which starts from the prediction before it."""
        network, head, inputs = self.network, self.heads[task], portion.batch.inputs
        losses = []
        for step, truth in enumerate(portion.batch.future.unbind(1), 1):
            outputs = network.outputs(features, inputs, head)
            losses.append(
                self._errors(outputs - network.encode(truth, inputs, head), truth / self.target_sizes[task], inputs)
            )
            if step < portion.batch.future.shape[1]:
                inputs = network.task.advance(inputs, network.decode(outputs, inputs, head))
                features = network.features(inputs)
        return torch.stack(losses).mean(dim=0)[: portion.share.count].sum() / portion.share.total

    def _errors(self, error: Tensor, truth: Tensor, inputs: Tensor) -> Tensor:
        kind = self.recipe.train.loss
        if kind == "mse":
            inside = self.network.task.inside(inputs)
            return rms(error) ** 2 / (1 if inside is None else inside.flatten(1).mean(dim=1))
        # Proportional to the relative L2 error, but near 1 at the start whatever the units and offsets.
        size = rms(truth)
        relative = rms(error) / torch.where(size > 0, size.clamp_min(_SMALLEST_TARGET), 1.0)
        return relative if kind == "relative_l2" else relative**2

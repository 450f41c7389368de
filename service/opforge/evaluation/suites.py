"""Input noise and the latent analysis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from opforge.data.examples import Examples
from opforge.evaluation.scores import mean_error, typical_size
from opforge.metrics.contrastive import alignment
from opforge.models.network import Network
from opforge.models.normaliser import field_spread
from opforge.models.operator import Operator
from opforge.training.lr2 import LR2Config

_MOST_EXAMPLES = 256


@torch.inference_mode()
def noise_errors(operator: Operator, examples: Examples, levels: Sequence[float]) -> dict[float, float]:
    """With Gaussian noise of each level, times the channel's spread, on the input fields."""
    chosen, typical = examples.spread(_MOST_EXAMPLES), typical_size(examples)
    spread = field_spread(operator.task, examples.sweep(chosen))

    def error(level: float) -> float:
        rng = np.random.default_rng(0)

        def predict(inputs: Tensor) -> Tensor:
            noise = torch.from_numpy(rng.standard_normal(inputs.shape, np.float32)).to(inputs.device)
            return operator.network(inputs + level * spread * noise)

        return mean_error(predict, examples.sweep(chosen), typical)

    return {level: error(level) for level in levels}


@dataclass(frozen=True)
class Latents:
    scores: dict[str, float]
    embedding: NDArray[np.floating] | None
    """t-SNE positions, (example, 2, 2): of z_v, then of z_u."""
    colour_name: str
    colour: NDArray[np.floating]


def stage1_modules(operator: Operator, stage1: dict[str, Tensor]) -> tuple[Network, torch.nn.Module]:
    task, model = operator.task, operator.spec.model
    network, encoders = Network(model, task), LR2Config.of_encoders(stage1).encoders(model.width, task)
    for prefix, module in {"network.": network, "encoders.": encoders}.items():
        module.load_state_dict({key.removeprefix(prefix): v for key, v in stage1.items() if key.startswith(prefix)})
        module.to(operator.device).eval()
    return network, encoders


@torch.inference_mode()
def analyse_latents(
    operator: Operator, stage1: dict[str, Tensor], examples: Examples, colour: str | None, embed: bool
) -> Latents:
    """With the network and the encoders as they were at the end of stage 1."""
    network, encoders = stage1_modules(operator, stage1)
    chosen, batches, sizes = examples.spread(_MOST_EXAMPLES), [], []
    for batch in examples.sweep(chosen):
        batches.append(
            encoders(network.features(batch.inputs), network.encode(batch.targets, batch.inputs, network.head))
        )
        sizes.append(batch.targets.flatten(1).abs().mean(dim=1))
    codes, params = torch.cat(batches).cpu(), examples.dataset.params
    colour = colour or next((name for name, values in params.items() if np.ptp(values) > 0), None)
    values = (
        params[colour][examples.part.samples[chosen // examples.windows]] if colour else torch.cat(sizes).cpu().numpy()
    )
    embedding = None
    if embed and len(codes) > 2:
        from sklearn.manifold import TSNE

        tsne = TSNE(perplexity=min(30, len(codes) / 2), metric="cosine", random_state=0)
        embedding = tsne.fit_transform(codes.flatten(0, 1).numpy()).reshape(-1, 2, 2)
    return Latents(alignment(*codes.unbind(1)), embedding, colour or "mean |target|", values)

"""The scores that choose the checkpoint and show what LR² has learned."""

import torch

from opforge.data.examples import Examples
from opforge.metrics.contrastive import alignment
from opforge.metrics.errors import relative_l2, rms
from opforge.training.objective import Objective

_MOST_EXAMPLES = 512


@torch.no_grad()
def validate(objective: Objective, examples: Examples, aligning: bool) -> dict[str, float]:
    network, team = objective.network, objective.team
    chosen = examples.spread(_MOST_EXAMPLES)
    share = team.share(len(chosen))
    typical = float(rms(objective.target_sizes[:1].double()))
    errors, codes = [], []
    objective.eval()
    for batch in examples.sweep(share.of(chosen)):
        features = network.features(batch.inputs)
        prediction = network.decode(network.outputs(features, batch.inputs, network.head), batch.inputs, network.head)
        errors.append(relative_l2(prediction, batch.targets, typical))
        if aligning:
            codes.append(objective.codes(features, batch))
    objective.train()
    scores = {"val_rel_l2": float(team.gather(torch.cat(errors), share).mean())}
    if codes:
        aligned = alignment(*team.gather(torch.cat(codes), share).unbind(1))
        scores |= {f"lr2_{name}": score for name, score in aligned.items()}
    return scores

"""Alignment between two sets of codes, whose rows are matched pairs."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize


def cosine_similarities(left: Tensor, right: Tensor) -> Tensor:
    return normalize(left, dim=1) @ normalize(right, dim=1).T


def info_nce(left: Tensor, right: Tensor, temperature: float, symmetric: bool = True) -> Tensor:
    """The mean cross-entropy of picking each row's partner. If symmetric, averaged over both directions."""
    logits = cosine_similarities(left, right) / temperature
    partners = torch.arange(len(logits), device=logits.device)
    forward = cross_entropy(logits, partners)
    return (forward + cross_entropy(logits.T, partners)) / 2 if symmetric else forward


def alignment(left: Tensor, right: Tensor) -> dict[str, float]:
    """A high matched similarity means little unless the unmatched one is low and partners are retrieved."""
    similarity = cosine_similarities(left, right)
    count = len(similarity)
    retrieved = similarity.argmax(dim=1) == torch.arange(count, device=similarity.device)
    scores = {"cosine_similarity": similarity.trace() / count, "retrieval_accuracy": retrieved.float().mean()}
    if count > 1:
        scores["unmatched_similarity"] = (similarity.sum() - similarity.trace()) / (count * (count - 1))
    return {name: float(score) for name, score in scores.items()}

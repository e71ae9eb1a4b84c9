"""Logits to loss and gradient, in place."""

import torch
from torch import Tensor

CHUNK_ELEMENTS = 2**20  # what a CPU keeps in its cache between sweeps


def cross_entropy_(
    logits: Tensor, labels: Tensor, costs: Tensor, words: int, smoothing: float, loss_scale: Tensor, sentences: Tensor
) -> None:
    """Write each token's cost, and replace its logits by the gradient of loss_scale * cost / sentences.

    Columns from `words` on are padding, and so are rows whose label is -1.
    """
    weight, size = float(loss_scale) / int(sentences), max(CHUNK_ELEMENTS // words, 1)
    for rows, label, cost in zip(logits[:, :words].split(size), labels.split(size), costs.split(size), strict=True):
        real, label = label >= 0, label.clamp(min=0).long()[:, None]
        log_odds = torch.log_softmax(rows, 1, dtype=costs.dtype)
        cost[:] = log_odds.gather(1, label)[:, 0] * (smoothing - 1)
        if smoothing:
            cost -= smoothing * log_odds.mean(1)
        cost.masked_fill_(~real, 0)
        excess = log_odds.exp_().sub_(smoothing / words) if smoothing else log_odds.exp_()
        excess.scatter_(1, label, excess.gather(1, label) - (1 - smoothing))
        torch.mul(excess, real.to(costs.dtype)[:, None] * weight, out=rows)

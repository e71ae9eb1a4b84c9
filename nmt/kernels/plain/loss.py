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
        x = rows.to(costs.dtype)
        excess = x.softmax(1)
        normalizer = x.amax(1) - excess.amax(1).log()  # from the likeliest word, whose probability cannot underflow
        cost[:] = normalizer - x.gather(1, label)[:, 0] * (1 - smoothing)
        if smoothing:
            cost -= smoothing * x.mean(1)
            excess -= smoothing / words
        cost.masked_fill_(~real, 0)
        excess.scatter_(1, label, excess.gather(1, label) - (1 - smoothing))
        torch.mul(excess, real.to(costs.dtype)[:, None] * weight, out=rows)

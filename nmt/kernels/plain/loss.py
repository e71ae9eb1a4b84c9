"""The output layer, the loss and its gradient."""

import torch
from torch import Tensor

from nmt.kernels.plain.matmul import column_sums, matmul

CHUNK_ELEMENTS = 2**20  # what a CPU keeps in its cache between sweeps


def predict(
    hidden: Tensor,  # [tokens, E]
    weight: Tensor,  # [V, E]; rows from `words` on are padding
    bias: Tensor,
    labels: Tensor,  # -1 for padding
    costs: Tensor,  # [tokens], written
    d_logits: Tensor,  # [tokens, V], written: gradient of loss_scale * cost / sentences
    d_bias: Tensor,  # written
    words: int,
    smoothing: float,
    loss_scale: Tensor,
    sentences: Tensor,
) -> None:
    matmul(hidden, weight.T, logits := d_logits, bias)
    factor, size = float(loss_scale) / int(sentences), max(CHUNK_ELEMENTS // words, 1)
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
        torch.mul(excess, real.to(costs.dtype)[:, None] * factor, out=rows)
    column_sums(d_logits, d_bias)

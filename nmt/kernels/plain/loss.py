"""The output layer, the loss and its gradient."""

import torch
from torch import Tensor

from nmt.kernels.plain.matmul import repeated_product

CHUNK_ROWS = 64  # their logits stay in a CPU's cache between sweeps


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
    factor, sums = float(loss_scale) / int(sentences), costs.new_zeros(words)
    logits_of = repeated_product(weight[:words].T, CHUNK_ROWS, bias[:words])
    chunks = (by_token.split(CHUNK_ROWS) for by_token in (hidden, labels, costs, d_logits[:, :words]))
    for x, label, cost, out in zip(*chunks, strict=True):
        real, label = label >= 0, label.clamp(min=0).long()[:, None]
        logits = logits_of(x).to(costs.dtype)
        excess = logits.softmax(1)
        normalizer = logits.amax(1) - excess.amax(1).log()  # from the likeliest word, whose share cannot underflow
        cost[:] = normalizer - logits.gather(1, label)[:, 0] * (1 - smoothing)
        if smoothing:
            cost -= smoothing * logits.mean(1)
            excess -= smoothing / words
        cost.masked_fill_(~real, 0)
        excess.scatter_(1, label, excess.gather(1, label) - (1 - smoothing))
        sums += torch.mul(excess, real.to(costs.dtype)[:, None] * factor, out=out).sum(0)
    d_bias[:words] = sums

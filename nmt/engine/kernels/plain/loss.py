"""The output layer, the loss and its gradient."""

import torch
from torch import Tensor

from nmt.engine.kernels.layout import Objective, OutputLayer
from nmt.engine.kernels.plain import host
from nmt.engine.kernels.plain.matmul import product_in_chunks

CPU_CHUNK_ROWS = 64  # their logits stay in the cache between sweeps
GPU_CHUNK_ROWS = 2048  # few launches, and yet no second copy of all logits
SMALLEST_SHARE = 1e-30  # a probability below this is too close to underflow to take its logarithm


def predict(
    hidden: Tensor, labels: Tensor, layer: OutputLayer, objective: Objective, costs: Tensor, d_logits: Tensor
) -> None:
    """From `hidden` [tokens, E] and `labels`, -1 for padding, write `costs` [tokens] and `d_logits` [tokens, V]."""
    (weight, bias, d_bias, words), (smoothing, loss_scale, sentences) = layer, objective
    factor, sums = (loss_scale / sentences).to(costs.dtype), costs.new_zeros(words)
    rows = CPU_CHUNK_ROWS if hidden.is_cpu else GPU_CHUNK_ROWS
    products = product_in_chunks(hidden, weight[:words].T, bias[:words], rows, d_logits[:, :words])
    chunks = (by_token.split(rows) for by_token in (labels, costs, d_logits[:, :words]))
    for product, label, cost, out in zip(products, *chunks, strict=True):
        logits, real, label = product.to(costs.dtype), label >= 0, label.clamp(min=0).long()[:, None]
        excess = logits.softmax(1)
        logit, share = logits.gather(1, label)[:, 0], excess.gather(1, label)[:, 0]
        if host.can_see(share) and share.amin() > SMALLEST_SHARE:
            cost[:] = -share.log()
        else:  # the likeliest word's probability cannot underflow
            cost[:] = logits.amax(1) - excess.amax(1).log() - logit
        if smoothing:
            cost += smoothing * (logit - logits.mean(1))
            excess -= smoothing / words
        cost.masked_fill_(~real, 0)
        excess.scatter_(1, label, share[:, None] - smoothing / words - (1 - smoothing))
        sums += torch.mul(excess, real.to(costs.dtype)[:, None] * factor, out=out).sum(0)
    d_bias[:words] = sums

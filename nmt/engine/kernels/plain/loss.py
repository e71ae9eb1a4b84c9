"""The output layer, the loss and its gradient."""

import math

import torch
from torch import Tensor

from nmt.engine.kernels import Loss
from nmt.engine.kernels.layout import Objective, OutputLayer
from nmt.engine.kernels.plain.matmul import matmul, product_in_chunks

CPU_CHUNK_ROWS = 64  # their logits stay in the cache between sweeps
GPU_CHUNK_ROWS = 2048  # few launches, and yet no second copy of all logits
LN_2 = math.log(2)  # the softmax is taken in base 2, because a CPU's exp2 takes half the time of its exp


def predict(
    hidden: Tensor, labels: Tensor, layer: OutputLayer, objective: Objective, costs: Tensor, d_logits: Tensor
) -> None:
    """From `hidden` [tokens, E] and `labels`, -1 for padding, write `costs` [tokens] and `d_logits` [tokens, V]."""
    (weight, bias, _, d_bias, words), (smoothing, loss_scale, sentences) = layer, objective
    wide, real = costs.dtype, labels[:, None] >= 0
    factors, bias, sums = real * (loss_scale / sentences).to(wide), bias[:words].to(wide) / LN_2, costs.new_zeros(words)
    rows = CPU_CHUNK_ROWS if hidden.is_cpu else GPU_CHUNK_ROWS
    products = product_in_chunks(hidden, weight[:words].T, rows, d_logits[:, :words])
    by_token = labels.clamp(min=0).long()[:, None], factors, costs[:, None], d_logits[:, :words]
    for product, label, factor, cost, out in zip(products, *(each.split(rows) for each in by_token), strict=True):
        logits = product.to(wide)
        torch.add(bias, logits, alpha=1 / LN_2, out=logits)
        logits -= logits.amax(1, keepdim=True)
        wanted = logits.gather(1, label)
        if smoothing:
            wanted.lerp_(logits.mean(1, keepdim=True), smoothing)
        powers = logits.exp2_()
        total = powers.sum(1, keepdim=True)
        torch.sub(total.log(), wanted, alpha=LN_2, out=cost)
        excess = powers.scatter_add_(1, label, total * (smoothing - 1))  # over the wanted distribution, times `total`
        if smoothing:
            excess.sub_(total, alpha=smoothing / words)
        sums += excess.mul_(factor / total).sum(0)
        out.copy_(excess)  # unless it is there already
    costs.masked_fill_(~real[:, 0], 0)
    d_bias[:words] = sums


class StoredLogits:
    """After `forward`, the other two may run side by side. Only then are all gradients written."""

    predict, matmul = staticmethod(predict), staticmethod(matmul)

    def __init__(self, layer: OutputLayer, objective: Objective, most_tokens: int) -> None:
        self.layer, self.objective = layer, objective
        self.d_logits = layer.weight.new_zeros(most_tokens, len(layer.weight))

    def forward(self, hidden: Tensor, labels: Tensor, costs: Tensor) -> None:
        self.predict(hidden, labels, self.layer, self.objective, costs, self.d_logits[: len(labels)])

    def hidden_gradient(self, labels: Tensor, d_hidden: Tensor) -> None:
        self.matmul(self.d_logits[: len(labels)], self.layer.weight, d_hidden)

    def layer_gradients(self, hidden: Tensor, labels: Tensor) -> None:
        self.matmul(self.d_logits[: len(labels)].T, hidden, self.layer.d_weight)


def make_loss(layer: OutputLayer, objective: Objective, most_tokens: int) -> Loss:
    return StoredLogits(layer, objective, most_tokens)

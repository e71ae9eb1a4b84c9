"""The first half of a feed-forward block: the product that widens, and the activation."""

import torch
from torch import Tensor

from nmt.engine.kernels.plain.matmul import matmul, product
from nmt.model.transformer.kernels.layout import Expansion, Sums
from nmt.model.transformer.layers import ACTIVATIONS

_aten = torch.ops.aten


def expand(x: Tensor, weight: Tensor, bias: Tensor, expansion: Expansion) -> None:
    """hidden = activation(x weight' + bias)"""
    activation, hidden, kept = expansion
    if activation == "relu":
        matmul(x, weight.T, hidden, bias)
        hidden.relu_()
    else:
        matmul(x, weight.T, kept, bias)
        hidden.copy_(ACTIVATIONS[activation](kept))


def expand_backward(d_output: Tensor, weight: Tensor, expansion: Expansion, d_bias: Sums) -> None:
    """Back from the block's output, through its `weight` [W, F] and the activation. Add the column sums to `d_bias`."""
    activation, hidden, d_hidden = expansion
    d = product(d_output, weight)
    if activation == "relu":
        _aten.threshold_backward(d, hidden, 0, grad_input=d_hidden)
    else:
        (_aten.gelu_backward if activation == "gelu" else _aten.silu_backward)(d, d_hidden, grad_input=d_hidden)
    d_bias[0] += d_hidden.sum(0, dtype=d_bias.dtype)

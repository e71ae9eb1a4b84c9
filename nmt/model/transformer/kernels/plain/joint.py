"""Dropout, the residual sum and the norm that follows."""

import torch
import torch.nn.functional as F
from torch import Tensor

from nmt.engine.kernels.layout import accumulator
from nmt.engine.kernels.plain.words import add_dropped
from nmt.model.transformer.kernels.layout import Joint, Positions, Sums
from nmt.model.transformer.layers import NORM_EPSILON


def join(joint: Joint, residual: Tensor | None, positions: Positions | None) -> None:
    """A stack's first joint has no residual. It adds `positions` to the words, before the dropout."""
    total, norm = joint.total, joint.norm
    if positions:
        total += positions.table[positions.of_token]
    add_dropped(residual, total, *joint.dropout, out=total)
    joint.normed[:] = F.layer_norm(total, (joint.dim,), norm.gain, norm.shift, NORM_EPSILON) if norm else total


def join_backward(
    joint: Joint, d_normed: Tensor, carry: Tensor, is_last: bool, d_output: Tensor, d_bias: Sums | None
) -> None:
    """`carry` is the gradient of the next joint's residual, unless this `is_last`, and becomes that of this one's.

    Write the gradient of the block's output, and add its column sums to `d_bias`.
    """
    d, norm, shape = d_normed.to(accumulator(d_normed.dtype)), joint.norm, [joint.dim]
    if joint.normed_goes_on and not is_last:
        d = d + carry
    if norm:
        total = joint.total.to(d.dtype)
        _, mean, scale = torch.native_layer_norm(total, shape, None, None, NORM_EPSILON)
        backward = torch.ops.aten.native_layer_norm_backward
        d, d_gain, d_shift = backward(d, total, shape, mean, scale, norm.gain, norm.shift, [True] * 3)
        norm.d_gain[0] += d_gain
        norm.d_shift[0] += d_shift
    carry.copy_(d) if joint.normed_goes_on or is_last else carry.add_(d.to(carry.dtype))
    add_dropped(None, carry, *joint.dropout, out=d_output)
    if d_bias is not None:
        d_bias[0] += d_output.sum(0, dtype=d.dtype)

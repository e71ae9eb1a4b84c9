"""Dropout, the residual sum and the norm that follows, in one kernel each way."""

import triton
import triton.language as tl
from torch import Tensor

from nmt.engine.kernels.fused.common import await_previous_kernel, load, widen, zeros_for
from nmt.model.transformer.kernels.fused import tiles
from nmt.model.transformer.kernels.fused.sums import add_column_sums
from nmt.model.transformer.kernels.layout import Joint, Positions, Sums
from nmt.model.transformer.layers import NORM_EPSILON

EPSILON = tl.constexpr(NORM_EPSILON)


@triton.jit
def _mixed(bits):
    """A 32-bit hash. Philox would cost more than reading the values does."""
    bits = (bits ^ (bits >> 16)) * 0x7FEB352D
    return (bits ^ (bits >> 15)) * 0x5BD1E995


@triton.jit
def _mask_key(SEED, site):
    return _mixed(tl.load(SEED).to(tl.uint32) + tl.cast(site, tl.uint32) * 0x297A2D39)


@triton.jit
def _dropped(x, index, key, RATE: tl.constexpr):
    if RATE > 0:
        kept = _mixed(index.to(tl.uint32) * 0x2C1B3C6D + key) >> 8 >= int(RATE * 2**24)
        x = tl.where(kept, x * (1 / (1 - RATE)), 0.0)
    return x


@triton.jit
def _standardized(x, real, DIM: tl.constexpr):
    """Rows of mean 0 and variance 1 over their `real` columns, and the factor that gave that variance."""
    x = tl.where(real, x - tl.sum(x, 1)[:, None] * (1 / DIM), 0.0)
    scale = 1 / tl.sqrt(tl.sum(x * x, 1)[:, None] * (1 / DIM) + EPSILON)
    return x * scale, scale


@triton.jit(do_not_specialize=["site", "tokens"])
def join_kernel(
    TOTAL, NORMED, RESIDUAL, TABLE, POSITIONS, GAIN, SHIFT, SEED, site, tokens,
    DIM: tl.constexpr, WIDTH: tl.constexpr, RATE: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    row, n = tl.program_id(0) * BM + tl.arange(0, BM)[:, None], tl.arange(0, BN)[None, :]
    i, inside, key = row.to(tl.int64) * WIDTH + n, (row < tokens) & (n < WIDTH), _mask_key(SEED, site)
    if GAIN is not None:
        gain, shift = load(GAIN + n, n < WIDTH), load(SHIFT + n, n < WIDTH)
    await_previous_kernel(EARLY)
    x = load(TOTAL + i, inside)
    if RESIDUAL is not None:
        residual = load(RESIDUAL + i, inside)
    if TABLE is not None:
        x += load(TABLE + tl.maximum(tl.load(POSITIONS + row, row < tokens, 0), 0) * WIDTH + n, inside)
    x = _dropped(x, i, key, RATE)
    if RESIDUAL is not None:
        x += residual
    stored = x.to(TOTAL.dtype.element_ty)  # the norm is of what the backward pass will read
    tl.store(TOTAL + i, stored, inside)
    if GAIN is not None:
        x = _standardized(widen(stored), n < DIM, DIM)[0] * gain + shift
    tl.store(NORMED + i, x, inside)


@triton.jit(do_not_specialize=["site", "tokens"])
def join_backward_kernel(
    TOTAL, D_NORMED, CARRY, D_OUTPUT, GAIN, D_GAIN, D_SHIFT, D_BIAS, SEED, site, tokens, sums_stride,
    LAST: tl.constexpr, NORMED_GOES_ON: tl.constexpr, STAGES: tl.constexpr,
    DIM: tl.constexpr, WIDTH: tl.constexpr, RATE: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    """Each block takes many tiles of rows, so that there are few sums to add up."""
    block, columns, key = tl.program_id(0), tl.arange(0, BN), _mask_key(SEED, site)
    n, zero = columns[None, :], zeros_for(TOTAL, (BM, BN))
    d_gain, d_shift, d_bias = zero, zero, zero
    await_previous_kernel(EARLY)
    if GAIN is not None:
        gain = load(GAIN + n, n < WIDTH)
    for first in tl.range(block * BM, tokens, tl.num_programs(0) * BM, num_stages=STAGES):
        row = first + tl.arange(0, BM)[:, None]
        i, inside = row.to(tl.int64) * WIDTH + n, (row < tokens) & (n < WIDTH)
        d, carry = load(D_NORMED + i, inside), zero if LAST else load(CARRY + i, inside)
        if NORMED_GOES_ON:
            d += carry
        if GAIN is not None:
            x, scale = _standardized(load(TOTAL + i, inside), n < DIM, DIM)
            d_gain, d_shift, d = d_gain + d * x, d_shift + d, d * gain
            d -= (tl.sum(d, 1)[:, None] + x * tl.sum(d * x, 1)[:, None]) * (1 / DIM)
            d = tl.where(n < DIM, d * scale, 0.0)
        if not NORMED_GOES_ON:
            d += carry
        tl.store(CARRY + i, d, inside)
        d = _dropped(d, i, key, RATE)
        tl.store(D_OUTPUT + i, d, inside)
        d_bias += d
    if GAIN is not None:
        add_column_sums(D_GAIN, sums_stride, block, columns, d_gain, columns < WIDTH)
        add_column_sums(D_SHIFT, sums_stride, block, columns, d_shift, columns < WIDTH)
    if D_BIAS is not None:
        add_column_sums(D_BIAS, sums_stride, block, columns, d_bias, columns < WIDTH)


def join(joint: Joint, residual: Tensor | None, positions: Positions | None) -> None:
    (tokens, width), (rate, seed, site) = joint.total.shape, joint.dropout
    gain, shift = joint.norm[:2] if joint.norm else (None, None)
    tile = tiles.join(width)
    join_kernel[(triton.cdiv(tokens, tile.rows),)](
        joint.total, joint.normed, residual, *(positions or (None, None)), gain, shift, seed, site, tokens,
        joint.dim, width, rate, **tile.options(),
    )  # fmt: skip


def join_backward(
    joint: Joint, d_normed: Tensor, carry: Tensor, is_last: bool, d_output: Tensor, d_bias: Sums | None
) -> None:
    (tokens, width), (rate, seed, site) = joint.total.shape, joint.dropout
    gain, _, d_gain, d_shift = joint.norm or (None, None, None, None)
    sums_stride = next((sums.stride(0) for sums in (d_gain, d_bias) if sums is not None), 0)
    tile, blocks = tiles.join_backward(tokens, width, carry.dtype)
    join_backward_kernel[(blocks,)](
        joint.total, d_normed, carry, d_output, gain, d_gain, d_shift, d_bias, seed, site, tokens, sums_stride,
        is_last, joint.normed_goes_on, tile.stages, joint.dim, width, rate, **tile.options(),
    )  # fmt: skip

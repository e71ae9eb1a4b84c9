"""The first half of a feed-forward block. Backward, the activation's slope is applied inside the product before it."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from nmt.engine.kernels.fused import card, matmul
from nmt.engine.kernels.fused.common import await_previous_kernel, load, widen
from nmt.model.transformer.kernels.fused import tiles
from nmt.model.transformer.kernels.fused.sums import add_column_sums
from nmt.model.transformer.kernels.layout import Expansion, Sums

ROOT_HALF, NORMAL_PEAK = tl.constexpr(0.7071067811865476), tl.constexpr(0.3989422804014327)


@triton.jit
def _gate(x, ACTIVATION: tl.constexpr):
    """GELU and swish both multiply their input by this."""
    return 0.5 + 0.5 * tl.erf(x * ROOT_HALF) if ACTIVATION == "gelu" else 1 / (1 + tl.exp(-x))


@triton.jit
def _through_activation(d, kept, ACTIVATION: tl.constexpr):
    """`kept` is a ReLU's output, or another activation's input."""
    if ACTIVATION == "relu":
        d = tl.where(kept > 0, d, 0.0)
    else:
        x = widen(kept)
        gate = _gate(x, ACTIVATION)
        d *= gate + x * (tl.exp(-0.5 * x * x) * NORMAL_PEAK if ACTIVATION == "gelu" else gate * (1 - gate))
    return d


@triton.jit
def activation_kernel(X, HIDDEN, size, ACTIVATION: tl.constexpr, BLOCK: tl.constexpr, EARLY: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    await_previous_kernel(EARLY)
    x = load(X + i, i < size)
    tl.store(HIDDEN + i, x * _gate(x, ACTIVATION), i < size)


@triton.jit(do_not_specialize=["tokens"])
def expand_backward_kernel(
    D_OUTPUT, WEIGHT, PRODUCT, KEPT, D_HIDDEN, D_BIAS, tokens, sums_stride,
    DEPTH: tl.constexpr, WIDTH: tl.constexpr, ACTIVATION: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    """With `PRODUCT`, cuBLAS has done the product."""
    block, n = tl.program_id(0) // (WIDTH // BN), tl.program_id(0) % (WIDTH // BN) * BN + tl.arange(0, BN)
    first, m = block.to(tl.int64) * BM, tl.arange(0, BM)[:, None]
    live, i = m < tokens - block * BM, m * WIDTH + n[None, :]
    await_previous_kernel(EARLY)
    if PRODUCT is None:
        k, d = tl.arange(0, BK), tl.zeros((BM, BN), tl.float32)
        left, right = D_OUTPUT + first * DEPTH + m * DEPTH + k[None, :], WEIGHT + k[:, None] * WIDTH + n[None, :]
        for step in range(DEPTH // BK):
            d = tl.dot(tl.load(left + step * BK, live, 0.0), tl.load(right + step * (BK * WIDTH)), d)
    else:
        d = load(PRODUCT + first * WIDTH + i, live)
    d = _through_activation(d, tl.load(KEPT + first * WIDTH + i, live, 0.0), ACTIVATION)
    tl.store(D_HIDDEN + first * WIDTH + i, d, live)
    add_column_sums(D_BIAS, sums_stride, block, n, d, n < WIDTH)


def expand(x: Tensor, weight: Tensor, bias: Tensor, expansion: Expansion) -> None:
    activation, hidden, kept = expansion
    if activation == "relu":
        torch.ops.aten._addmm_activation.out(bias, x, weight.T, out=hidden)  # in cuBLAS's epilogue
    else:
        matmul(x, weight.T, kept, bias)
        size = hidden.numel()
        activation_kernel[(triton.cdiv(size, 2048),)](kept, hidden, size, activation, 2048, **card.early())


def expand_backward(d_output: Tensor, weight: Tensor, expansion: Expansion, d_bias: Sums) -> None:
    (activation, hidden, d_hidden), (depth, width), tokens = expansion, weight.shape, len(d_output)
    tile = tiles.expand_backward(depth, width, d_output.dtype)
    expand_backward_kernel[(triton.cdiv(tokens, tile.rows) * (width // tile.columns),)](
        d_output, weight, None if tile.depth else d_output @ weight, hidden if activation == "relu" else d_hidden,
        d_hidden, d_bias, tokens, d_bias.stride(0), depth, width, activation, BK=tile.depth, **tile.options(),
    )  # fmt: skip

"""The first half of a feed-forward block. Backward, the activation's slope is applied inside the product before it."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from nmt.engine.kernels.fused import card, matmul
from nmt.engine.kernels.fused.common import await_previous_kernel, load, widen
from nmt.engine.kernels.fused.matmul import has_quick_epilogue
from nmt.model.transformer.kernels.fused import tiles
from nmt.model.transformer.kernels.fused.sums import add_column_sums
from nmt.model.transformer.kernels.layout import Expansion, Sums

BLOCK = 2048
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


@triton.jit
def biased_relu_kernel(HIDDEN, BIAS, size, WIDTH: tl.constexpr, BLOCK: tl.constexpr, EARLY: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    await_previous_kernel(EARLY)
    x = load(HIDDEN + i, i < size) + load(BIAS + i % WIDTH, i < size)
    tl.store(HIDDEN + i, tl.where(x < 0, 0.0, x), i < size)  # NaN stays


@triton.jit(do_not_specialize=["tokens"])
def activation_backward_kernel(
    PRODUCT, KEPT, D_HIDDEN, D_BIAS, tokens, sums_stride,
    WIDTH: tl.constexpr, ACTIVATION: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    block, n = tl.program_id(0) // (WIDTH // BN), tl.program_id(0) % (WIDTH // BN) * BN + tl.arange(0, BN)
    first, m = block.to(tl.int64) * BM * WIDTH, tl.arange(0, BM)[:, None]
    live, i = m < tokens - block * BM, m * WIDTH + n[None, :]
    await_previous_kernel(EARLY)
    d = _through_activation(load(PRODUCT + first + i, live), tl.load(KEPT + first + i, live, 0.0), ACTIVATION)
    tl.store(D_HIDDEN + first + i, d, live)
    add_column_sums(D_BIAS, sums_stride, block, n, d, n < WIDTH)


@triton.jit
def expand_backward_kernel(
    D_OUTPUT, WEIGHT, KEPT, D_HIDDEN, D_BIAS, sums_stride,
    DEPTH: tl.constexpr, WIDTH: tl.constexpr, ACTIVATION: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    """The same, with the product. The matrices are descriptors, which read zeros beyond the last token."""
    block, column = tl.program_id(0) // (WIDTH // BN), tl.program_id(0) % (WIDTH // BN) * BN
    row, n = block * BM, column + tl.arange(0, BN)
    await_previous_kernel(EARLY)
    d = tl.zeros((BN, BM), tl.float32)  # transposed, so that its sum over the tokens stays within a warp
    for step in range(DEPTH // BK):
        d = tl.dot(WEIGHT.load([step * BK, column]).T, D_OUTPUT.load([row, step * BK]).T, d)
    d = _through_activation(d.T, KEPT.load([row, column]), ACTIVATION)
    D_HIDDEN.store([row, column], d.to(D_HIDDEN.dtype))
    add_column_sums(D_BIAS, sums_stride, block, n, d, n < WIDTH)


def expand(x: Tensor, weight: Tensor, bias: Tensor, expansion: Expansion) -> None:
    (activation, hidden, kept), size = expansion, expansion.hidden.numel()
    grid = (triton.cdiv(size, BLOCK),)
    if activation == "relu" and has_quick_epilogue(x.dtype):
        torch.ops.aten._addmm_activation.out(bias, x, weight.T, out=hidden)
    elif activation == "relu":
        matmul(x, weight.T, hidden)
        biased_relu_kernel[grid](hidden, bias, size, len(bias), BLOCK, **card.early())
    else:
        matmul(x, weight.T, kept, bias)
        activation_kernel[grid](kept, hidden, size, activation, BLOCK, **card.early())


def expand_backward(d_output: Tensor, weight: Tensor, expansion: Expansion, d_bias: Sums) -> None:
    (activation, hidden, d_hidden), (depth, width), tokens = expansion, weight.shape, len(d_output)
    tile = tiles.expand_backward(depth, width, d_output.dtype)
    grid = (triton.cdiv(tokens, tile.rows) * (width // tile.columns),)
    kept = hidden if activation == "relu" else d_hidden
    if tile.depth:
        left = TensorDescriptor.from_tensor(d_output, [tile.rows, tile.depth])
        right = TensorDescriptor.from_tensor(weight, [tile.depth, tile.columns])
        wide = (TensorDescriptor.from_tensor(matrix, [tile.rows, tile.columns]) for matrix in (kept, d_hidden))
        expand_backward_kernel[grid](
            left, right, *wide, d_bias, d_bias.stride(0), depth, width, activation, BK=tile.depth, **tile.options()
        )
    else:
        product = torch.mm(d_output, weight, out=None if kept is d_hidden else d_hidden)
        activation_backward_kernel[grid](
            product, kept, d_hidden, d_bias, tokens, d_bias.stride(0), width, activation, **tile.options()
        )

"""The first half of a feed-forward block. Backward, the activation's slope is applied inside the product before it."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from nmt.engine.kernels.fused import card, matmul
from nmt.engine.kernels.fused.common import await_previous_kernel, load
from nmt.engine.kernels.fused.matmul import has_quick_epilogue
from nmt.model.transformer.kernels.fused import tiles
from nmt.model.transformer.kernels.fused.activation import activated, through_activation
from nmt.model.transformer.kernels.fused.projection import launch_projection, send_for_weight
from nmt.model.transformer.kernels.fused.sums import add_column_sums
from nmt.model.transformer.kernels.layout import Expansion, Sums

BLOCK = 2048


@triton.jit
def activation_kernel(
    X, BIAS, HIDDEN, size, WIDTH: tl.constexpr, ACTIVATION: tl.constexpr, BLOCK: tl.constexpr, EARLY: tl.constexpr
):
    """`BIAS` is None if `X` includes it."""
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    await_previous_kernel(EARLY)
    x = load(X + i, i < size)
    if BIAS is not None:
        x += load(BIAS + i % WIDTH, i < size)
    tl.store(HIDDEN + i, activated(x, ACTIVATION), i < size)


@triton.jit(do_not_specialize=["tokens"])
def activation_backward_kernel(
    PRODUCT, KEPT, D_HIDDEN, D_BIAS, tokens, sums_stride,
    WIDTH: tl.constexpr, ACTIVATION: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    block, n = tl.program_id(0) // (WIDTH // BN), tl.program_id(0) % (WIDTH // BN) * BN + tl.arange(0, BN)
    first, m = block.to(tl.int64) * BM * WIDTH, tl.arange(0, BM)[:, None]
    live, i = m < tokens - block * BM, m * WIDTH + n[None, :]
    await_previous_kernel(EARLY)
    d = through_activation(load(PRODUCT + first + i, live), tl.load(KEPT + first + i, live, 0.0), ACTIVATION)
    tl.store(D_HIDDEN + first + i, d, live)
    add_column_sums(D_BIAS, sums_stride, block, n, d, n < WIDTH)


@triton.jit
def expand_backward_kernel(
    D_OUTPUT, WEIGHT, KEPT, D_HIDDEN, D_BIAS, sums_stride, WEIGHT_START,
    DEPTH: tl.constexpr, WIDTH: tl.constexpr, ACTIVATION: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    """The same, with the product. The matrices are descriptors, which read zeros beyond the last token."""
    block, column = tl.program_id(0) // (WIDTH // BN), tl.program_id(0) % (WIDTH // BN) * BN
    row, n = block * BM, column + tl.arange(0, BN)
    send_for_weight(WEIGHT_START, DEPTH * WIDTH)
    await_previous_kernel(EARLY)
    d = tl.zeros((BN, BM), tl.float32)  # transposed, so that its sum over the tokens stays within a warp
    for step in range(DEPTH // BK):
        d = tl.dot(WEIGHT.load([step * BK, column]).T, D_OUTPUT.load([row, step * BK]).T, d)
    d = through_activation(d.T, KEPT.load([row, column]), ACTIVATION)
    D_HIDDEN.store([row, column], d.to(D_HIDDEN.dtype))
    add_column_sums(D_BIAS, sums_stride, block, n, d, n < WIDTH)


def expand(x: Tensor, weight: Tensor, bias: Tensor, expansion: Expansion) -> None:
    activation, hidden, kept = expansion
    if tile := tiles.projection(len(x), weight.T.shape, x.dtype):
        launch_projection(tile, x, weight.T, hidden, bias, activation, None if activation == "relu" else kept)
    elif activation != "relu":
        matmul(x, weight.T, kept, bias)
        _activate(kept, None, expansion)
    elif has_quick_epilogue(x.dtype):
        torch.ops.aten._addmm_activation.out(bias, x, weight.T, out=hidden)
    else:
        matmul(x, weight.T, hidden)
        _activate(hidden, bias, expansion)


def _activate(x: Tensor, bias: Tensor | None, expansion: Expansion) -> None:
    activation_kernel[(triton.cdiv(x.numel(), BLOCK),)](
        x, bias, expansion.hidden, x.numel(), x.shape[1], expansion.activation, BLOCK, **card.early()
    )


def expand_backward(d_output: Tensor, weight: Tensor, expansion: Expansion, d_bias: Sums) -> None:
    (activation, hidden, d_hidden), (depth, width), tokens = expansion, weight.shape, len(d_output)
    tile = tiles.expand_backward(depth, width, activation, d_output.dtype)
    grid = (triton.cdiv(tokens, tile.rows) * (width // tile.columns),)
    kept = hidden if activation == "relu" else d_hidden
    if tile.depth:
        left = TensorDescriptor.from_tensor(d_output, [tile.rows, tile.depth])
        right = TensorDescriptor.from_tensor(weight, [tile.depth, tile.columns])
        wide = (TensorDescriptor.from_tensor(matrix, [tile.rows, tile.columns]) for matrix in (kept, d_hidden))
        expand_backward_kernel[grid](
            left, right, *wide, d_bias, d_bias.stride(0), weight, depth, width, activation,
            BK=tile.depth, **tile.options(),
        )  # fmt: skip
    else:
        product = torch.mm(d_output, weight, out=None if kept is d_hidden else d_hidden)
        activation_backward_kernel[grid](
            product, kept, d_hidden, d_bias, tokens, d_bias.stride(0), width, activation, **tile.options()
        )

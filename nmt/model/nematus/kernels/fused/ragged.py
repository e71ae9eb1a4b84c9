"""Per-sentence products between [T, B, ...] tensors and the packed source tokens."""

import triton
import triton.language as tl
from torch import Tensor

from nmt.engine.kernels.fused.common import dot, dot_precision, load, zeros_for
from nmt.model.nematus.kernels.layout import Sentences


@triton.jit(do_not_specialize=["steps"])
def ragged_kernel(
    LEFT, RIGHT, OUT, STARTS, LENGTHS, steps, left_strides, right_strides, out_strides,
    WIDTH: tl.constexpr, KIND: tl.constexpr, AVERAGE: tl.constexpr, ADD: tl.constexpr, PRECISION: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    """out = left @ right for one sentence. Strides are (sentence or its first token, row, column)."""
    b = tl.program_id(0).to(tl.int64)
    start, length = tl.load(STARTS + b).to(tl.int64), tl.load(LENGTHS + b)
    if KIND == "gather":
        rows, depth, columns, right_index, out_index = steps, length, WIDTH, start, b
    elif KIND == "dot_tokens":
        rows, depth, columns, right_index, out_index = steps, WIDTH, length, start, b
    else:
        rows, depth, columns, right_index, out_index = length, steps, WIDTH, b, start
    if (tl.program_id(1) * BM < rows) & (tl.program_id(2) * BN < columns):
        m = (tl.program_id(1) * BM + tl.arange(0, BM)[:, None]).to(tl.int64)
        n = tl.program_id(2) * BN + tl.arange(0, BN)[None, :]
        left = LEFT + b * left_strides[0] + m * left_strides[1]
        right = RIGHT + right_index * right_strides[0] + n * right_strides[2]
        total = zeros_for(RIGHT, (BM, BN))
        for first in tl.range(0, depth, BK, num_stages=2):
            k = first + tl.arange(0, BK)
            wide = k.to(tl.int64)
            x = tl.load(left + wide[None, :] * left_strides[2], (m < rows) & (k[None, :] < depth), 0.0)
            y = tl.load(right + wide[:, None] * right_strides[1], (k[:, None] < depth) & (n < columns), 0.0)
            total = dot(x, y, total, PRECISION)
        if AVERAGE:
            total /= tl.maximum(length, 1)
        out, inside = OUT + out_index * out_strides[0] + m * out_strides[1] + n, (m < rows) & (n < columns)
        if ADD:
            total += load(out, inside)
        tl.store(out, total, inside)


def _packed(tokens: Tensor) -> Tensor:
    """[N, W] seen as [sentence start, position, W]."""
    return tokens.as_strided((1, 1, tokens.shape[1]), (tokens.stride(0), tokens.stride(0), 1))


def _launch(
    kind: str, left: Tensor, right: Tensor, out: Tensor, sentences: Sentences, steps: int, width: int,
    average: bool = False, add: bool = False,
) -> None:  # fmt: skip
    wide = 256 // right.element_size()
    columns, depth = (32, wide) if kind == "dot_tokens" else (wide, 32)
    grid = len(left), triton.cdiv(left.shape[1], 32), triton.cdiv(out.shape[2], columns)
    ragged_kernel[grid](
        left, right, out, *sentences.bounds, steps, left.stride(), right.stride(), out.stride(),
        width, kind, average, add, dot_precision(right.dtype), 32, columns, depth,
    )  # fmt: skip


def gather(
    weights: Tensor, tokens: Tensor, out: Tensor, sentences: Sentences, average: bool = False, add: bool = False
) -> None:
    steps, _, width = out.shape
    left, right = weights.transpose(0, 1), _packed(tokens)
    _launch("gather", left, right, out.transpose(0, 1), sentences, steps, width, average, add)


def dot_tokens(vectors: Tensor, tokens: Tensor, out: Tensor, sentences: Sentences) -> None:
    steps, _, width = vectors.shape
    _launch("dot_tokens", vectors.transpose(0, 1), _packed(tokens).mT, out.transpose(0, 1), sentences, steps, width)


def scatter(weights: Tensor, vectors: Tensor, out: Tensor, sentences: Sentences, average: bool = False) -> None:
    steps, _, width = vectors.shape
    left, right = weights.permute(1, 2, 0), vectors.transpose(0, 1)
    _launch("scatter", left, right, _packed(out), sentences, steps, width, average)


@triton.jit(do_not_specialize=["last", "tokens"])
def clear_tail_kernel(X, STARTS, LENGTHS, last, tokens, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    n = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    end = tl.load(STARTS + last) + tl.load(LENGTHS + last)
    for token in range(end + tl.program_id(0), tokens, tl.num_programs(0)):
        tl.store(X + tl.cast(token, tl.int64) * WIDTH + n, 0.0, n < WIDTH)


def clear_tail_(x: Tensor, sentences: Sentences) -> None:
    tokens, width = x.shape
    clear_tail_kernel[32, triton.cdiv(width, 1024)](
        x, *sentences.bounds, len(sentences.starts) - 1, tokens, width, 1024
    )

"""Attention over packed tokens. A tile holds several short sentences, and a mask keeps them apart.

If every sentence fits a tile, one block does a tile's whole work each way. Otherwise blocks sweep over tiles, as in
FlashAttention. A block takes `BN` columns of one head. If the head is wider, scores are summed over all its parts.
With `AHEAD`, a block fetches what earlier stages left while the product before it still runs.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from nmt.engine.kernels.fused.common import await_previous_kernel, dot, load, widen, zeros_for
from nmt.model.transformer.kernels.fused import tiles
from nmt.model.transformer.kernels.fused.sums import add_column_sums
from nmt.model.transformer.kernels.layout import Attended, BiasSums, Pairing, Projections

UNSEEN = tl.constexpr(-1e30)  # a score. Minus infinity would give NaN for a token that sees nothing.
# How full a tile of short sentences is. This sizes the grid, and blocks take any further tiles in turn. A kernel that
# fetches ahead is so brief that a second turn would nearly double it.
USUAL_FILL, LOW_FILL = 0.7, 0.48


@triton.jit
def _place(HEADS: tl.constexpr, HEAD: tl.constexpr, BN: tl.constexpr):
    """This block's first tile, the distance to its next, its head, and its columns within that head."""
    PARTS: tl.constexpr = (HEAD + BN - 1) // BN
    block = tl.program_id(0)
    n = block % PARTS * BN + tl.arange(0, BN)
    return block // (HEADS * PARTS), tl.num_programs(0) // (HEADS * PARTS), block // PARTS % HEADS, n


@triton.jit
def _tokens(SENTENCES, first, end, BM: tl.constexpr):
    """A run of tokens: where it starts, which of its rows exist, and their sentences."""
    live = tl.arange(0, BM) < end - first
    return tl.cast(first, tl.int64), live, tl.load(SENTENCES[0] + first + tl.arange(0, BM), live, -1)


@triton.jit
def _tile(SENTENCES, tile, BM: tl.constexpr):
    return _tokens(SENTENCES, tl.load(SENTENCES[2] + tile), tl.load(SENTENCES[2] + tile + 1), BM)


@triton.jit
def _span(SENTENCES, tokens):
    """The first and the end of this side's tokens in the sentences that `tokens` belong to."""
    last = tl.max(tokens[2])
    first = tl.min(tl.where(tokens[2] >= 0, tokens[2], last + 1))
    return tl.load(SENTENCES[1] + first), tl.load(SENTENCES[1] + last + 1)


@triton.jit
def _at(X, stride, tokens, n, HEAD: tl.constexpr):
    """Pointers to the tokens' columns `n`, and their mask. `X` points to the head's first column."""
    rows = tl.arange(0, tokens[1].shape[0])[:, None]
    return X + tokens[0] * stride + (rows * stride + n[None, :]), tokens[1][:, None] & (n[None, :] < HEAD)


@triton.jit
def _read(X, stride, tokens, n, HEAD: tl.constexpr):
    pointers, inside = _at(X, stride, tokens, n, HEAD)
    return tl.load(pointers, inside, 0.0)


@triton.jit
def _write(X, stride, tokens, n, HEAD: tl.constexpr, values):
    pointers, inside = _at(X, stride, tokens, n, HEAD)
    tl.store(pointers, values, inside)


@triton.jit
def _products(a, b, A, a_stride, a_tokens, B, b_stride, b_tokens, n, HEAD: tl.constexpr, PRECISION: tl.constexpr):
    """Each row of A with each row of B, over the whole head. `a` and `b` are their columns `n`."""
    BN: tl.constexpr = n.shape[0]
    PARTS: tl.constexpr = (HEAD + BN - 1) // BN
    total = dot(a, tl.trans(b), None, PRECISION)
    if PARTS > 1:
        for part in tl.range(1, PARTS, num_stages=1):
            other = (n + part * BN) % (PARTS * BN)
            left, right = _read(A, a_stride, a_tokens, other, HEAD), _read(B, b_stride, b_tokens, other, HEAD)
            total = dot(left, tl.trans(right), total, PRECISION)
    return total


@triton.jit
def _seen(asking, asked, CAUSAL: tl.constexpr):
    """[queries, keys]"""
    seen = asking[2][:, None] == tl.where(asked[2] >= 0, asked[2], -2)[None, :]
    if CAUSAL:
        rows = tl.arange(0, asking[2].shape[0])
        seen &= (rows + (asking[0] - asked[0]).to(tl.int32))[:, None] >= rows[None, :]
    return seen


@triton.jit
def _softmax(products, seen, HEAD: tl.constexpr):
    scores = tl.where(seen, products * HEAD**-0.5, UNSEEN)
    odds = tl.exp(scores - tl.maximum(tl.max(scores, 1), 0.5 * UNSEEN)[:, None])
    return odds * (1 / tl.maximum(tl.sum(odds, 1), 1.0))[:, None]  # the sum is at least 1, unless nothing is seen


@triton.jit
def attend_kernel(
    Q, K, V, OUT, NORMALIZERS, ASKING, ASKED, q_stride: tl.constexpr, k_stride: tl.constexpr, WIDTH: tl.constexpr,
    HEADS: tl.constexpr, HEAD: tl.constexpr, CAUSAL: tl.constexpr, SHORT: tl.constexpr, AHEAD: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, PRECISION: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    first_tile, step, head, n = _place(HEADS, HEAD, BN)
    Q, K, V, OUT = Q + head * HEAD, K + head * HEAD, V + head * HEAD, OUT + head * HEAD
    count = tl.load(ASKING[3])
    await_previous_kernel(EARLY and not AHEAD)
    for tile in range(first_tile, count, step):
        asking = _tile(ASKING, tile, BM)
        if AHEAD:
            asked = _tile(ASKED, tile, BM)
            await_previous_kernel(EARLY)
        q = _read(Q, q_stride, asking, n, HEAD)
        if SHORT:
            asked = asked if AHEAD else _tile(ASKED, tile, BM)
            k, v = _read(K, k_stride, asked, n, HEAD), _read(V, k_stride, asked, n, HEAD)
            products = _products(q, k, Q, q_stride, asking, K, k_stride, asked, n, HEAD, PRECISION)
            mixed = dot(_softmax(products, _seen(asking, asked, CAUSAL), HEAD).to(v.dtype), v, None, PRECISION)
        else:
            mixed, total = zeros_for(Q, (BM, BN)), zeros_for(Q, (BM,))
            top = total + 0.5 * UNSEEN
            start, end = _span(ASKED, asking)
            for first in range(start, tl.minimum(end, asking[0].to(tl.int32) + BM) if CAUSAL else end, BM):
                asked = _tokens(ASKED, first, end, BM)
                k, v = _read(K, k_stride, asked, n, HEAD), _read(V, k_stride, asked, n, HEAD)
                products = _products(q, k, Q, q_stride, asking, K, k_stride, asked, n, HEAD, PRECISION)
                scores = tl.where(_seen(asking, asked, CAUSAL), products * HEAD**-0.5, UNSEEN)
                new_top = tl.maximum(top, tl.max(scores, 1))
                odds, shrink = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
                mixed = dot(odds.to(v.dtype), v, mixed * shrink[:, None], PRECISION)
                total, top = total * shrink + tl.sum(odds, 1), new_top
            total = tl.maximum(total, 1.0)
            mixed *= (1 / total)[:, None]
            tl.store(NORMALIZERS + _by_head(asking, head, HEADS), top + tl.log(total), asking[1])
        _write(OUT, WIDTH, asking, n, HEAD, mixed)


@triton.jit
def _by_head(tokens, head, HEADS: tl.constexpr):
    return (tokens[0] + tl.arange(0, tokens[1].shape[0])) * HEADS + head


@triton.jit
def short_backward_kernel(
    Q, K, V, D_OUT, D_Q, D_K, D_V, Q_SUMS, V_SUMS, sums_stride, ASKING, ASKED,
    q_stride: tl.constexpr, k_stride: tl.constexpr, WIDTH: tl.constexpr,
    HEADS: tl.constexpr, HEAD: tl.constexpr, CAUSAL: tl.constexpr, AHEAD: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, PRECISION: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    """The softmax is computed again, which is cheaper than reading it."""
    first_tile, step, head, n = _place(HEADS, HEAD, BN)
    column, count = head * HEAD, tl.load(ASKING[3])
    Q, K, V, D_OUT = Q + column, K + column, V + column, D_OUT + column
    await_previous_kernel(EARLY and not AHEAD)
    for tile in range(first_tile, count, step):
        asking, asked = _tile(ASKING, tile, BM), _tile(ASKED, tile, BM)
        q = _read(Q, q_stride, asking, n, HEAD)
        k, v = _read(K, k_stride, asked, n, HEAD), _read(V, k_stride, asked, n, HEAD)
        await_previous_kernel(EARLY and AHEAD)
        d_out = _read(D_OUT, WIDTH, asking, n, HEAD)
        products = _products(q, k, Q, q_stride, asking, K, k_stride, asked, n, HEAD, PRECISION)
        weights = _softmax(products, _seen(asking, asked, CAUSAL), HEAD)
        d_weights = _products(d_out, v, D_OUT, WIDTH, asking, V, k_stride, asked, n, HEAD, PRECISION)
        d_scores = (weights * (d_weights - tl.sum(weights * d_weights, 1)[:, None]) * HEAD**-0.5).to(q.dtype)
        # Each product is computed transposed. Its sum over the tokens then stays within a warp.
        d_v = tl.trans(dot(tl.trans(d_out), weights.to(q.dtype), None, PRECISION))
        _write(D_V + column, k_stride, asked, n, HEAD, d_v)
        add_column_sums(V_SUMS + column, sums_stride, tile, n, d_v, n < HEAD)
        d_q = tl.trans(dot(tl.trans(k), tl.trans(d_scores), None, PRECISION))
        _write(D_Q + column, q_stride, asking, n, HEAD, d_q)
        add_column_sums(Q_SUMS + column, sums_stride, tile, n, d_q, n < HEAD)
        _write(D_K + column, k_stride, asked, n, HEAD, tl.trans(dot(tl.trans(q), d_scores, None, PRECISION)))


@triton.jit
def _score_gradients(products, d_weights, seen, normalizers, means, HEAD: tl.constexpr):
    """The weights and the scores' gradient. `means` is each query's weighted mean of `d_weights`."""
    weights = tl.exp(tl.where(seen, products * HEAD**-0.5, UNSEEN) - normalizers[:, None])
    return weights, weights * (d_weights - means[:, None]) * HEAD**-0.5


@triton.jit
def long_queries_backward_kernel(
    Q, K, V, OUT, D_OUT, NORMALIZERS, MEANS, D_Q, Q_SUMS, sums_stride, ASKING, ASKED,
    q_stride: tl.constexpr, k_stride: tl.constexpr, WIDTH: tl.constexpr,
    HEADS: tl.constexpr, HEAD: tl.constexpr, CAUSAL: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, PRECISION: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    """Also writes the `MEANS` that the next kernel needs."""
    first_tile, step, head, n = _place(HEADS, HEAD, BN)
    column, count = head * HEAD, tl.load(ASKING[3])
    Q, K, V, OUT, D_OUT = Q + column, K + column, V + column, OUT + column, D_OUT + column
    await_previous_kernel(EARLY)
    for tile in range(first_tile, count, step):
        asking, means, d_q = _tile(ASKING, tile, BM), zeros_for(Q, (BM,)), zeros_for(Q, (BM, BN))
        for part in tl.range(0, HEAD, BN, num_stages=1):
            other = part + tl.arange(0, BN)
            out = widen(_read(OUT, WIDTH, asking, other, HEAD))
            means += tl.sum(out * widen(_read(D_OUT, WIDTH, asking, other, HEAD)), 1)
        tl.store(MEANS + _by_head(asking, head, HEADS), means, asking[1])
        normalizers = load(NORMALIZERS + _by_head(asking, head, HEADS), asking[1])
        q, d_out = _read(Q, q_stride, asking, n, HEAD), _read(D_OUT, WIDTH, asking, n, HEAD)
        start, end = _span(ASKED, asking)
        for first in range(start, tl.minimum(end, asking[0].to(tl.int32) + BM) if CAUSAL else end, BM):
            asked = _tokens(ASKED, first, end, BM)
            k, v = _read(K, k_stride, asked, n, HEAD), _read(V, k_stride, asked, n, HEAD)
            products = _products(q, k, Q, q_stride, asking, K, k_stride, asked, n, HEAD, PRECISION)
            d_weights = _products(d_out, v, D_OUT, WIDTH, asking, V, k_stride, asked, n, HEAD, PRECISION)
            _, d_scores = _score_gradients(products, d_weights, _seen(asking, asked, CAUSAL), normalizers, means, HEAD)
            d_q = dot(d_scores.to(k.dtype), k, d_q, PRECISION)
        _write(D_Q + column, q_stride, asking, n, HEAD, d_q)
        add_column_sums(Q_SUMS + column, sums_stride, tile, n, d_q, n < HEAD)


@triton.jit
def long_keys_backward_kernel(
    Q, K, V, D_OUT, NORMALIZERS, MEANS, D_K, D_V, V_SUMS, sums_stride, ASKING, ASKED,
    q_stride: tl.constexpr, k_stride: tl.constexpr, WIDTH: tl.constexpr,
    HEADS: tl.constexpr, HEAD: tl.constexpr, CAUSAL: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, PRECISION: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    first_tile, step, head, n = _place(HEADS, HEAD, BN)
    column, count = head * HEAD, tl.load(ASKED[3])
    Q, K, V, D_OUT = Q + column, K + column, V + column, D_OUT + column
    await_previous_kernel(EARLY)
    for tile in range(first_tile, count, step):
        asked, d_k, d_v = _tile(ASKED, tile, BM), zeros_for(Q, (BM, BN)), zeros_for(Q, (BM, BN))
        k, v = _read(K, k_stride, asked, n, HEAD), _read(V, k_stride, asked, n, HEAD)
        start, end = _span(ASKING, asked)
        for first in range(tl.maximum(start, asked[0].to(tl.int32)) if CAUSAL else start, end, BM):
            asking = _tokens(ASKING, first, end, BM)
            q, d_out = _read(Q, q_stride, asking, n, HEAD), _read(D_OUT, WIDTH, asking, n, HEAD)
            at = _by_head(asking, head, HEADS)
            normalizers, means = load(NORMALIZERS + at, asking[1]), load(MEANS + at, asking[1])
            products = _products(q, k, Q, q_stride, asking, K, k_stride, asked, n, HEAD, PRECISION)
            d_weights = _products(d_out, v, D_OUT, WIDTH, asking, V, k_stride, asked, n, HEAD, PRECISION)
            seen = _seen(asking, asked, CAUSAL)
            weights, d_scores = _score_gradients(products, d_weights, seen, normalizers, means, HEAD)
            d_v = dot(tl.trans(weights.to(q.dtype)), d_out, d_v, PRECISION)
            d_k = dot(tl.trans(d_scores.to(q.dtype)), q, d_k, PRECISION)
        _write(D_K + column, k_stride, asked, n, HEAD, d_k)
        _write(D_V + column, k_stride, asked, n, HEAD, d_v)
        add_column_sums(V_SUMS + column, sums_stride, tile, n, d_v, n < HEAD)


def tile_tokens(dtype: torch.dtype) -> int:
    return tiles.attention(1, dtype).rows


def _launch(kernel: Any, pairing: Pairing, inputs: Projections, *tensors: object, **options: object) -> None:
    (tokens, width), dtype = inputs.queries.shape, inputs.queries.dtype
    ahead = bool(options.get("AHEAD"))
    tile = tiles.attention(pairing.head_width, dtype, pairing.short, is_roomy=ahead or kernel is not attend_kernel)
    fill = LOW_FILL if ahead else USUAL_FILL if pairing.short else 1
    count = triton.cdiv(tokens, int(tile.rows * fill))
    kernel[(count * pairing.heads * triton.cdiv(pairing.head_width, tile.columns),)](
        *inputs, *tensors, tuple(pairing.queries), tuple(pairing.keys), inputs.queries.stride(0), inputs.keys.stride(0),
        width, pairing.heads, pairing.head_width, pairing.causal, PRECISION=tiles.attention_precision(dtype),
        **tile.options(), **options,
    )  # fmt: skip


def _fetches_ahead(pairing: Pairing, queries: Tensor) -> bool:
    """Only after a product of ours, since cuBLAS's kernels let none start early."""
    tokens, width = queries.shape
    return pairing.short and tiles.projection(tokens, (width, width), queries.dtype) is not None


def attend(pairing: Pairing, inputs: Projections, out: Attended) -> None:
    _launch(attend_kernel, pairing, inputs, *out, SHORT=pairing.short, AHEAD=_fetches_ahead(pairing, inputs.queries))


def attend_backward(
    pairing: Pairing, inputs: Projections, out: Attended, d_mixed: Tensor, d: Projections, sums: BiasSums
) -> None:
    stride = sums.queries.stride(0)
    if pairing.short:
        ahead = _fetches_ahead(pairing, inputs.queries)
        _launch(short_backward_kernel, pairing, inputs, d_mixed, *d, *sums, stride, AHEAD=ahead)
    else:
        kept = d_mixed, out.normalizers, torch.empty_like(out.normalizers)
        _launch(long_queries_backward_kernel, pairing, inputs, out.mixed, *kept, d.queries, sums.queries, stride)
        _launch(long_keys_backward_kernel, pairing, inputs, *kept, d.keys, d.values, sums.values, stride)

"""Embeddings and dropout."""

import triton
import triton.language as tl
from torch import Tensor

from nmt.engine.kernels.fused.common import load, widen

TILE = 32, 64  # rows and columns


@triton.jit
def _words(IDS, tokens, BM: tl.constexpr, BN: tl.constexpr):
    """This program's tokens and their words [BM, 1], and its columns [1, BN]."""
    token = (tl.program_id(0) * BM + tl.arange(0, BM)[:, None]).to(tl.int64)
    word = tl.load(IDS + token, token < tokens, -1).to(tl.int64)
    return token, word, tl.program_id(1) * BN + tl.arange(0, BN)[None, :]


@triton.jit(do_not_specialize=["tokens"])
def embed_kernel(IDS, TABLE, OUT, tokens, stride, out_stride, SCALE: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    token, word, n = _words(IDS, tokens, BM, BN)
    tl.store(OUT + token * out_stride + n, load(TABLE + word * stride + n, word >= 0) * SCALE, token < tokens)


@triton.jit(do_not_specialize=["tokens"])
def embed_backward_kernel(
    IDS, D_OUT, D_TABLE, TOUCHED, tokens, WIDTH: tl.constexpr, SCALE: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr
):
    token, word, n = _words(IDS, tokens, BM, BN)
    tl.atomic_add(D_TABLE + word * WIDTH + n, load(D_OUT + token * WIDTH + n, word >= 0) * SCALE, word >= 0, "relaxed")
    if TOUCHED is not None:
        tl.store(TOUCHED + word, 1, word >= 0)


@triton.jit
def clear_touched_kernel(D_TABLE, TOUCHED, WIDTH: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    m = tl.program_id(0).to(tl.int64) * BM + tl.arange(0, BM)
    touched = tl.load(TOUCHED + m) != 0
    for first in range(0, WIDTH, BN):
        tl.store(D_TABLE + m[:, None] * WIDTH + first + tl.arange(0, BN)[None, :], 0.0, touched[:, None])
    tl.debug_barrier()
    tl.store(TOUCHED + m, 0)


def _grid(by_token: Tensor) -> tuple[int, int]:
    return triton.cdiv(len(by_token), TILE[0]), by_token.shape[1] // TILE[1]


def embed(ids: Tensor, table: Tensor, out: Tensor, scale: float) -> None:
    embed_kernel[_grid(out)](ids, table, out, len(ids), table.stride(0), out.stride(0), scale, *TILE)


def embed_backward_(ids: Tensor, d_out: Tensor, d_table: Tensor, touched: Tensor | None, scale: float) -> None:
    embed_backward_kernel[_grid(d_out)](ids, d_out, d_table, touched, len(ids), d_table.shape[1], scale, *TILE)


def clear_touched_(d_table: Tensor, touched: Tensor) -> None:
    rows, width = d_table.shape
    clear_touched_kernel[(rows // TILE[0],)](d_table, touched, width, *TILE)


@triton.jit(do_not_specialize=["site"])
def dropout_kernel(X, SEED, site, size, RATE: tl.constexpr, BLOCK: tl.constexpr):
    first = tl.program_id(0).to(tl.int64) * BLOCK
    seed = (tl.load(SEED).to(tl.int64) << 8) + site
    a, b, c, d = tl.rand4x(seed, first // 4 + tl.arange(0, BLOCK // 4))
    kept = tl.interleave(tl.interleave(a, b), tl.interleave(c, d)) >= RATE
    i = first + tl.arange(0, BLOCK)
    tl.store(X + i, tl.where(kept, widen(tl.load(X + i, i < size)) * (1 / (1 - RATE)), 0.0), i < size)


def dropout_(x: Tensor, rate: float, seed: Tensor, site: int) -> None:
    dropout_kernel[(triton.cdiv(x.numel(), 1024),)](x, seed, site, x.numel(), rate, 1024)

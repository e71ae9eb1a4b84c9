"""Embeddings and dropout."""

import triton
import triton.language as tl
from torch import Tensor

from nmt.kernels.fused.common import load, widen


@triton.jit
def _word(IDS, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """Offsets of this program's token and of its word's row, then the masks of each."""
    token, n = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    word = tl.load(IDS + token).to(tl.int64)
    return token * WIDTH + n, word * WIDTH + n, n < WIDTH, n < tl.where(word >= 0, WIDTH, 0)


@triton.jit
def embed_kernel(IDS, TABLE, OUT, SCALE: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    token, word, inside, real = _word(IDS, WIDTH, BLOCK)
    tl.store(OUT + token, load(TABLE + word, real) * SCALE, inside)


@triton.jit
def embed_backward_kernel(IDS, D_OUT, D_TABLE, SCALE: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    token, word, inside, real = _word(IDS, WIDTH, BLOCK)
    tl.atomic_add(D_TABLE + word, load(D_OUT + token, inside) * SCALE, real, sem="relaxed")


def embed(ids: Tensor, table: Tensor, out: Tensor, scale: float) -> None:
    width = table.shape[1]
    embed_kernel[len(ids), triton.cdiv(width, 256)](ids, table, out, scale, width, 256, num_warps=2)


def embed_backward_(ids: Tensor, d_out: Tensor, d_table: Tensor, scale: float) -> None:
    width = d_table.shape[1]
    embed_backward_kernel[len(ids), triton.cdiv(width, 256)](ids, d_out, d_table, scale, width, 256, num_warps=2)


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

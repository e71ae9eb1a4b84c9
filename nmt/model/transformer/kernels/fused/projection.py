"""A block's products. Large ones are cuBLAS's work, but its kernels neither start early nor let the next one.

Where a product takes only microseconds, that costs more than its better inner loop gains.
"""

import triton
import triton.language as tl
from torch import Tensor

from nmt.engine.kernels.fused import matmul
from nmt.engine.kernels.fused.common import await_previous_kernel, prefetch, widen
from nmt.model.transformer.kernels.fused import tiles
from nmt.model.transformer.kernels.fused.activation import activated

SECTOR, SECTORS_A_BLOCK = tl.constexpr(16), tl.constexpr(512)  # a sector is the values that one prefetch brings


@triton.jit
def send_for_weight(WEIGHT, SIZE: tl.constexpr):
    """The first blocks share out the whole matrix, whichever columns they will need."""
    if tl.program_id(0) < tl.cdiv(SIZE, SECTOR * SECTORS_A_BLOCK):
        sector = tl.program_id(0) * SECTORS_A_BLOCK + tl.arange(0, SECTORS_A_BLOCK)
        prefetch(WEIGHT + tl.minimum(sector * SECTOR, SIZE - 1))


@triton.jit(do_not_specialize=["tokens"])
def projection_kernel(
    X, WEIGHT, OUT, BIAS, KEPT, tokens, ACTIVATION: tl.constexpr,
    DEPTH: tl.constexpr, WIDTH: tl.constexpr, WK: tl.constexpr, WN: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    m = tl.program_id(0) // (WIDTH // BN) * BM + tl.arange(0, BM)[:, None]
    n, k = tl.program_id(0) % (WIDTH // BN) * BN + tl.arange(0, BN)[None, :], tl.arange(0, BK)
    left, right = X + tl.minimum(m, tokens - 1) * DEPTH + k[None, :], WEIGHT + k[:, None] * WK + n * WN
    bias = 0.0 if BIAS is None else widen(tl.load(BIAS + n))
    send_for_weight(WEIGHT, DEPTH * WIDTH)
    await_previous_kernel(EARLY)
    y = tl.zeros((BM, BN), tl.float32)
    for step in range(DEPTH // BK):
        y = tl.dot(tl.load(left + step * BK), tl.load(right + step * (BK * WK)), y)
    y += bias
    if KEPT is not None:
        tl.store(KEPT + m * WIDTH + n, y, m < tokens)
    tl.store(OUT + m * WIDTH + n, y if ACTIVATION is None else activated(y, ACTIVATION), m < tokens)


def launch_projection(
    tile: tiles.Tile, x: Tensor, weight: Tensor, out: Tensor, bias: Tensor | None,
    activation: str | None = None, kept: Tensor | None = None,
) -> None:  # fmt: skip
    """`kept` gets the activation's input."""
    grid = (triton.cdiv(len(x), tile.rows) * (weight.shape[1] // tile.columns),)
    projection_kernel[grid](
        x, weight, out, bias, kept, len(x), activation, *weight.shape, *weight.stride(), BK=tile.depth, **tile.options()
    )


def project(x: Tensor, weight: Tensor, out: Tensor, bias: Tensor | None = None) -> None:
    if tile := tiles.projection(len(x), weight.shape, x.dtype):
        launch_projection(tile, x, weight, out, bias)
    else:
        matmul(x, weight, out, bias)

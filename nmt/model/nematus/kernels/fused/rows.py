"""Which token each row of a step works on. In the decoder row b has token b; in the encoder, rows run out."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor


class Reading(NamedTuple):
    """One step of the encoder. With no sentences, one of the decoder."""

    starts: Tensor | None = None
    lengths: Tensor | None = None
    step: int = 0


DECODING = Reading()


@triton.jit
def block_tile(tile, BM: tl.constexpr, BN: tl.constexpr):
    """Rows [BM, 1] and columns [1, BN]. Rows are a grid's slowest axis, so the longest sentences are placed first."""
    return tile * BM + tl.arange(0, BM)[:, None], tl.program_id(0) * BN + tl.arange(0, BN)[None, :]


@triton.jit
def find_slots(STARTS, LENGTHS, m, direction, step, rows):
    """Each row's slot, which in the encoder is 2 token + direction; whether it has one; and whether any has."""
    if LENGTHS is None:
        slot, live, busy = m, m < rows, 1
    else:
        length = tl.load(LENGTHS + m, m < rows, 0)
        slot = 2 * (tl.load(STARTS + m, m < rows, 0) + step + direction * (length - 1 - 2 * step)) + direction
        live, busy = step < length, (step < tl.max(length)).to(tl.int32)
    return slot.to(tl.int64), live, busy


@triton.jit
def annotation(ANNOTATIONS, slot, direction, DIM: tl.constexpr, C: tl.constexpr):
    return ANNOTATIONS + slot // 2 * C + direction * DIM


@triton.jit
def live_tiles(LENGTHS, step, rows, BM: tl.constexpr, TILES: tl.constexpr):
    """How many of the first tiles of rows hold all that are still reading. The longest sentences come first."""
    m = tl.arange(0, BM * TILES)
    return tl.max(tl.where(tl.load(LENGTHS + m, m < rows, 0) > step, m, 0)) // BM + 1

"""Tile sizes of the shared kernels, fitted to searches on an H100."""

import torch
import triton

from nmt.engine.kernels.fused import card
from nmt.engine.kernels.fused.common import INTERPRETED, dot_precision

SWEEP_TILE = 64  # tokens and words. Padded vocabularies are multiples of it.


def recomputes_logits(width: int, dtype: torch.dtype) -> bool:
    """A fourth product takes the place of five sweeps over the logits, which pays only where products are quick."""
    return dtype.itemsize == 2 and width <= 256 and (card.current().is_full_hopper or bool(INTERPRETED))


def sweep(width: int) -> tuple[int, int, int]:
    """A tile's depth, the blocks that the card holds, and their stages. One's softmax overlaps another's products."""
    depth = triton.next_power_of_2(width)
    sharing, stages = {64: (4, 3), 128: (3, 3), 256: (2, 2)}[depth]
    return depth, sharing * card.current().multiprocessors, stages


def word_span(steps: int, blocks: int) -> int:
    """With fewer than four steps, a block would spend longer on writing its sums."""
    return max(triton.cdiv(steps, blocks), 4)


def token_span(steps: int, word_tiles: int, blocks: int) -> int:
    """Splitting the tokens fills the card. But storing a block's sums takes about four steps, and adding them eight."""

    def duration(parts: int) -> int:
        return triton.cdiv(word_tiles * parts, blocks) * (triton.cdiv(steps, parts) + (8 if parts > 1 else 4))

    return triton.cdiv(steps, min(range(1, min(triton.cdiv(4 * blocks, word_tiles), steps) + 1), key=duration))


def loss(width: int, dtype: torch.dtype) -> tuple[int, int, int]:
    """Columns a sweep, warps and, if rows are short enough for `short_rows_kernel`, its blocks."""
    block = triton.next_power_of_2(width)
    if dtype.itemsize == 2 and block <= 32768:
        return block, min(max(block // 1024, 4), 16), max(min(16384 // block, 4), 1) * card.current().multiprocessors
    block = min(block, 32768 // max(dtype.itemsize, 2))
    return block, min(max(block * dtype.itemsize // 2048, 4), 16), 0


def multiplies_in_turn(dtype: torch.dtype, outputs: int) -> bool:
    """For stacked matrices. In fp32, cuBLAS's batched kernel has smaller tiles than large ones deserve."""
    return dtype == torch.float32 and dot_precision(dtype) == "ieee" and outputs >= 512 * 512


def column_sums(width: int, dtype: torch.dtype) -> tuple[int, int]:
    """Rows and columns of a tile."""
    columns = 64 if width >= 8192 else 32 if width >= 3072 else 16
    return 16384 // dtype.itemsize // columns, columns

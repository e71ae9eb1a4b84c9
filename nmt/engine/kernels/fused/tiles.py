"""Tile sizes of the shared kernels, fitted to searches on an H100."""

import torch
import triton

from nmt.engine.kernels.fused import card
from nmt.engine.kernels.fused.common import dot_precision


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

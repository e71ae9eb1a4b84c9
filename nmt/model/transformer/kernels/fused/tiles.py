"""Tile sizes, chosen by rule from the problem and the card. The rules are fitted to searches on an H100."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton

from nmt.engine.kernels.fused import card
from nmt.engine.kernels.fused.common import dot_precision


class Tile(NamedTuple):
    rows: int
    columns: int
    warps: int
    depth: int = 0
    stages: int = 1
    registers: int | None = None  # a cap for each thread, so that one more block fits a multiprocessor

    def options(self) -> dict[str, Any]:
        sizes = {"BM": self.rows, "BN": self.columns, "num_warps": self.warps, "num_stages": self.stages}
        return sizes | {"maxnreg": self.registers} | card.early()


def projection(tokens: int, sizes: Sequence[int], dtype: torch.dtype) -> Tile | None:
    """The smallest tile that leaves each block a multiprocessor, or else two that share one. None means cuBLAS."""
    depth, width = sizes
    is_brief = tokens <= 6144 and depth <= 1536 and depth * width * max(tokens, 4096) <= 2**32
    if not (is_brief and dtype.itemsize == 2 and card.current().has_early_products):
        return None
    columns = min(width & -width, 128)
    tiles = [Tile(64, 64, 4, depth=min(depth & -depth, 128), stages=4), Tile(128, columns, 8, depth=64, stages=4)]
    if depth > width:  # otherwise it is better to leave half of the card to the next kernel's start
        tiles.insert(1, Tile(8192 // columns, columns, 8, depth=64, stages=6))
    for tile in tiles:
        if triton.cdiv(tokens, tile.rows) * width // tile.columns <= card.current().multiprocessors:
            return tile
    return Tile(128, columns, 4, depth=64, stages=3)


def join(width: int) -> Tile:
    columns = triton.next_power_of_2(width)
    return Tile(max(2048 // columns, 1), columns, min(max(columns // 512, 4), 16))


def join_backward(tokens: int, width: int, dtype: torch.dtype) -> tuple[Tile, int]:
    """With the number of blocks. No two warps hold different rows: summing across them would double the time."""
    columns = triton.next_power_of_2(width)
    values = 1024 if dtype.itemsize <= 4 else 256  # a warp's
    stages = 3 if columns * dtype.itemsize <= 8192 else 1
    tile = Tile(max(values // columns, 1), columns, min(max(columns // values, 1), 16), stages=stages)
    return tile, min(triton.cdiv(tokens, tile.rows), card.current().multiprocessors * max(4 // tile.warps, 2))


def expand_backward(depth: int, width: int, activation: str, dtype: torch.dtype) -> Tile:
    """With no depth, the product is left to cuBLAS."""
    columns = min(width & -width, 128)
    if dtype.itemsize == 8:
        return Tile(16, 64, 4)
    if dtype.itemsize > 2 or depth > 2048 or not card.current().copies_tiles:
        return Tile(32, columns, 4)
    return Tile(128, columns, 8 if activation == "gelu" else 4, depth=64, stages=3)  # its slope needs more registers


def attention(head_width: int, dtype: torch.dtype, short: bool = True, is_roomy: bool = False) -> Tile:
    """Tokens, and the columns of a head that one block takes. A wider head is shared between blocks.

    A kernel `is_roomy` if it holds more values at once than the plain forward one.
    """
    columns = max(triton.next_power_of_2(head_width), 16)
    if dtype.itemsize > 2:
        return Tile(32, min(columns, 64), 4)
    registers = (128 if is_roomy else 96) if short and columns <= 64 else None
    most = 128 if card.current().shared_bytes >= 128 * 1024 else 64
    return Tile(64, min(columns, most), 4, registers=registers)


def attention_precision(dtype: torch.dtype) -> str:
    """Tensor cores have no fp32. Where their fp64 is quick, it is both twice as fast here and more exact."""
    is_fp32 = dtype == torch.float32 and dot_precision(dtype) == "ieee"
    return "fp64" if is_fp32 and card.current().is_full_hopper else dot_precision(dtype)

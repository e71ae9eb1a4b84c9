"""Tile sizes, chosen by rule from the problem and the card. The rules are fitted to searches on an H100."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import triton

from nmt.engine.kernels.fused import card
from nmt.engine.kernels.fused.common import dot_precision


def batch_parts(rows: int, dtype: torch.dtype) -> list[range]:
    """In half precision, the halves of a large batch fill each other's gaps."""
    cut = (rows + 64) // 128 * 64  # whole tiles
    return [range(cut), range(cut, rows)] if rows >= 256 and dtype.itemsize == 2 else [range(rows)]


@dataclass(frozen=True)
class StepTile:
    rows: int
    columns: int
    depth: int
    stages: int
    warps: int = 4
    parts: int = 1  # blocks that share the depth
    transposes: bool = False  # the weight is copied, so that its other axis is contiguous
    holds_gates: bool = False  # forward, a block has all three gates of its columns, and applies them

    def grid(self, directions: int, rows: int, columns: int) -> tuple[int, int, int]:
        return columns // self.columns, directions * self.parts, math.ceil(rows / self.rows)

    def options(self, dtype: torch.dtype) -> dict[str, Any]:
        sizes = {"BM": self.rows, "BN": self.columns, "BK": self.depth, "PRECISION": dot_precision(dtype)}
        return sizes | {"num_warps": self.warps, "num_stages": self.stages} | card.early()


GATES_ONLY = StepTile(rows=8, columns=64, depth=0, stages=1, warps=2)


@dataclass(frozen=True)
class AttentionTile:
    positions: int
    columns: int
    warps: int = 1
    ahead: int = 0  # positions that are sent for before they are needed
    unroll: int = 1
    evict: str = ""

    def options(self) -> dict[str, Any]:
        return {"BS": self.positions, "BN": self.columns, "EVICT": self.evict, "num_warps": self.warps} | card.early()


def _divisor(size: int, most: int) -> int:
    """The largest power of two that divides `size`, up to `most`."""
    return min(size & -size, most)


@dataclass(frozen=True)
class _Product:
    """One recurrent step's product: for each direction, [rows, depth] by [depth, columns]."""

    directions: int
    rows: int
    columns: int
    depth: int
    itemsize: int

    @property
    def is_small(self) -> bool:
        return self.rows <= 48 and min(self.columns, self.depth) <= 5 * card.current().multiprocessors

    def blocks(self, rows: int, columns: int) -> int:
        return self.directions * triton.cdiv(self.rows, rows) * triton.cdiv(self.columns, columns)

    def first_fit(self, *sizes: tuple[int, int], gates: int = 1, blocks_each: int = 1) -> tuple[int, int] | None:
        """The first tile size that leaves each tile so many multiprocessors."""
        most = card.current().multiprocessors // blocks_each
        fitting = (size for size in sizes if self.blocks(size[0], gates * size[1]) <= most)
        return next((size for size in fitting if self.columns % (gates * size[1]) == 0), None)

    def tile(
        self, rows: int, columns: int, depth: int, most_stages: int, warps: int = 4,
        gates: int = 1, fill: float = 0, least_depth: int = 32, transposes: bool = False,
    ) -> StepTile:  # fmt: skip
        """With `fill`, the depth is shared until there are so many blocks for each multiprocessor.

        The pipeline is as deep as shared memory allows. Where steps are short, two must fit side by side.
        """
        rows = rows if self.rows > 64 else min(rows, 64)
        columns, depth = _divisor(self.columns // gates, columns), _divisor(self.depth, depth)
        parts = int(fill * card.current().multiprocessors) // self.blocks(rows, gates * columns)
        parts = max(min(parts, self.depth // max(least_depth, 2 * depth)), 1)
        room = min(card.current().shared_bytes, 102_400 if self.directions == 2 or self.is_small else 204_800)
        stage = (rows + gates * columns) * self.itemsize
        while 3 * stage * depth > room and depth > 16:
            depth //= 2
        stages = min(room // (stage * depth), triton.cdiv(self.depth, parts * depth) + 1, most_stages)
        return StepTile(rows, columns, depth, stages, 8 if rows > 64 else warps, parts, transposes, gates == 3)


def _half_precision(kind: str, product: _Product) -> StepTile | None:
    if kind == "backward":
        return _half_precision_backward(product)
    if kind == "linear":
        size = product.first_fit((64, 32), (64, 64), (128, 64), (128, 128))
        if size:
            return product.tile(*size, 128 if size[1] == 32 else 64, 8)
        return product.tile(128, 128, 64, 3) if product.depth <= 1024 else None
    narrow = [] if product.depth >= 1024 and product.rows > 64 else [(64, 16)]  # these read the state most often
    if size := product.first_fit(*narrow, (64, 32), (64, 64), gates=3):
        return product.tile(*size, 128 if size[1] == 16 else 64, 10, gates=3)
    return product.tile(64, 64, 64, 3, gates=3) if product.depth <= 1024 else None


def _half_precision_backward(product: _Product) -> StepTile | None:
    if product.directions == 2:
        if product.depth > 3072 and not product.first_fit((64, 128)):
            return product.tile(128, 128, 64, 3, fill=2)
        size = product.first_fit((64, 32), (64, 64), blocks_each=6) or (64, 128)
        return product.tile(*size, 64, 8, fill=1, least_depth=256)
    deep = product.depth >= 3072 and product.rows > 64
    short = None if deep else product.first_fit((64, 32), (64, 64), blocks_each=4)
    fitting = short or product.first_fit((128, 64), blocks_each=2)
    return fitting and product.tile(*fitting, 64, 8, fill=1.5 if deep and product.rows >= 256 else 1, least_depth=256)


def _tf32(kind: str, product: _Product) -> StepTile | None:
    """Tensor cores want 32-bit operands contiguous along the depth."""
    if kind == "linear":
        return product.tile(64, 32, 64, 4) if product.rows <= 64 else None
    if kind == "forward" and product.is_small:
        return product.tile(16, 32, 64, 4, gates=3)
    if kind == "forward":
        return product.tile(64, 32, 32, 5, gates=3) if product.directions == 2 else None
    columns, fill = (32, 2) if product.is_small else (64, 4)
    return product.tile(64, columns, 32, 3, fill=fill, transposes=True)


def _fp32(kind: str, product: _Product) -> StepTile | None:
    """Without tensor cores, a product wants wide tiles, contiguous along their columns."""
    if kind == "linear":
        return product.tile(16, 32, 32, 3, warps=2, transposes=True) if product.is_small else None
    if product.is_small:
        return product.tile(16, 128, 16, 3, fill=2, transposes=kind == "forward")
    if product.rows < 128 and triton.cdiv(product.rows, 16) % 2:
        return product.tile(16, 256, 16, 3, warps=2, fill=8, transposes=kind == "forward")
    if product.directions == 1 and product.blocks(32, 128) > card.current().multiprocessors:
        return None
    warps, fill = (4, 6 if kind == "forward" else 4) if product.directions == 2 else (2, 4)
    return product.tile(32, 128, 16, 3, warps, fill=fill, transposes=kind == "forward")


def _fp64(kind: str, product: _Product) -> StepTile | None:
    if kind == "forward":
        size = (16, 32) if product.is_small else (64, 16)
        return product.tile(*size, 32, 3, gates=3) if product.directions == 2 else None
    if product.is_small:
        return product.tile(16, 32, 32, 3, warps=2, fill=0 if kind == "linear" else 4)
    if kind == "linear":
        wide = product.blocks(32, 128) >= 2 * card.current().multiprocessors
        return product.tile(32, 128, 16, 3) if wide else product.tile(32, 64, 32, 3)
    return product.tile(32, 64, 16, 3, warps=2, fill=4) if product.directions == 2 or product.rows <= 128 else None


def step(kind: str, directions: int, rows: int, columns: int, depth: int, dtype: torch.dtype) -> StepTile | None:
    """For a "forward", "backward" or "linear" step. None, never given to the encoder's backward step, means cuBLAS."""
    rule = _tf32 if dot_precision(dtype) == "tf32" else {2: _half_precision, 4: _fp32, 8: _fp64}[dtype.itemsize]
    return rule(kind, _Product(directions, rows, columns, depth, dtype.itemsize))


@cache
def attention(kind: str, rows: int, units: int, width: int, dtype: torch.dtype) -> AttentionTile:
    """Blocks of one warp need no barriers. Small batches take narrow ones, to have enough of them."""
    load = rows * units / card.current().multiprocessors
    small, large, half = load <= 256, load > 1024, dtype.itemsize == 2
    evict = "" if small else "evict_first"  # the cache has no room for these beside the weights
    if kind == "score":
        row_bytes = triton.next_power_of_2(width) * dtype.itemsize
        positions = max(min(2 if small and not half else 4, 2**16 // row_bytes), 1)
        warps = min(max(positions * row_bytes // (1024 if small and not half else 2048), 4), 8)
        return AttentionTile(positions, triton.next_power_of_2(width), warps, evict=evict)
    if kind == "d_key" and half and small:
        return AttentionTile(8, _divisor(width, 128), unroll=4)
    if kind == "d_key":
        return AttentionTile(4, _divisor(width, 128), unroll=8) if half else AttentionTile(4, 64, unroll=2)
    if not half:
        return AttentionTile(4, 64, evict=evict) if load > 768 and kind != "d_cell" else AttentionTile(8, 32)
    if kind == "d_query":
        positions, columns = (8, 32) if small else (8, 256) if large else (16, 64)
        return AttentionTile(positions, _divisor(width, columns), evict=evict)
    if large:
        return AttentionTile(4, _divisor(width, 128), ahead=8, evict=evict)
    if kind == "d_cell":
        return AttentionTile(16, 64, warps=2)
    return AttentionTile(16, 32) if small else AttentionTile(8, _divisor(width, 128))

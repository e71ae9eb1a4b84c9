"""Tile sizes, chosen by rule from the problem and the card. Timing them at run time would make runs differ.

The rules are fitted to searches on an H100.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import triton

from nmt.kernels.fused.common import INTERPRETED, dot_precision


@dataclass(frozen=True)
class Card:
    multiprocessors: int
    shared_bytes: int  # the most that one block may use
    launches_early: bool  # programmatic dependent launch, from Hopper on


@cache
def card() -> Card:
    if INTERPRETED:
        return Card(2, 99 * 1024, False)
    facts: Any = torch.cuda.get_device_properties(torch.cuda.current_device())
    return Card(facts.multi_processor_count, facts.shared_memory_per_block_optin, facts.major >= 9)


def _early() -> dict[str, bool]:
    return {"EARLY": True, "launch_pdl": True} if card().launches_early else {"EARLY": False}


@dataclass(frozen=True)
class StepTile:
    rows: int
    columns: int
    depth: int  # for each warp with `split`, else for the block
    stages: int
    warps: int = 4
    split: int = 1  # warps that share the depth
    parts: int = 1  # blocks that share it

    def grid(self, directions: int, rows: int, columns: int) -> tuple[int, int, int]:
        return columns // self.columns, directions * self.parts, triton.cdiv(rows, self.rows)

    def options(self, dtype: torch.dtype) -> dict[str, Any]:
        sizes = {"BM": self.rows, "BN": self.columns, "BK": self.depth, "SPLIT": self.split}
        launch = {"num_warps": self.warps, "num_stages": self.stages}
        return sizes | launch | {"PRECISION": dot_precision(dtype)} | _early()


GATES_ONLY = StepTile(rows=8, columns=64, depth=0, stages=1, warps=2)


@dataclass(frozen=True)
class AttentionTile:
    positions: int
    columns: int
    warps: int
    evict: str = ""

    def options(self) -> dict[str, Any]:
        return {"BS": self.positions, "BN": self.columns, "EVICT": self.evict, "num_warps": self.warps} | _early()


def _divisor(size: int, most: int) -> int:
    """The largest power of two that divides `size`, up to `most`."""
    return min(size & -size, most)


@dataclass(frozen=True)
class _Product:
    """One recurrent step's product: for each direction, [rows, depth] by `gates` times [depth, columns]."""

    directions: int
    rows: int
    columns: int
    depth: int
    gates: int
    itemsize: int

    @property
    def is_small(self) -> bool:
        return self.rows <= 48 and self.columns <= 5 * card().multiprocessors

    def blocks(self, rows: int, columns: int) -> int:
        return self.directions * triton.cdiv(self.rows, rows) * triton.cdiv(self.columns, columns)

    def first_fit(self, *sizes: tuple[int, int], blocks_each: int = 1) -> tuple[int, int] | None:
        """The first tile size that leaves each tile so many multiprocessors."""
        fitting = (size for size in sizes if self.blocks(*size) * blocks_each <= card().multiprocessors)
        return next((size for size in fitting if self.columns % size[1] == 0), None)

    def parts(self, blocks: int) -> int:
        """As many as fill the card. The encoder does best with room left for its next step to start in."""
        room = card().multiprocessors * (3 if self.directions == 2 else 4) // 4
        return max(
            n
            for n in range(1, 9)
            if n == 1 or (n * blocks <= room and self.depth % (64 * n) == 0 and self.depth >= 256 * n)
        )

    def tile(
        self, rows: int, columns: int, depth: int, most_stages: int = 8, split: int = 1, parts: int = 1
    ) -> StepTile:
        """With as deep a pipeline as shared memory allows; in the encoder, two steps must fit side by side."""
        room = min(card().shared_bytes, 200_000 // self.directions)
        depth = _divisor(self.depth // parts, depth * split) // split
        stage = (rows + self.gates * columns) * split * self.itemsize
        while 3 * stage * depth > room and depth > 16:
            depth //= 2
        stages = min(room // (stage * depth), self.depth // (parts * split * depth) + 1, most_stages)
        return StepTile(rows, columns, depth, stages, 8 if rows > 64 else 4, split, parts)


def _half_precision(kind: str, product: _Product) -> StepTile | None:
    if kind == "forward":
        size = product.first_fit((64, 16), (64, 32), (64, 64))
        if size is None or (size[1] == 16 and product.depth >= 1024):  # narrow tiles would read the state too often
            return None
        return product.tile(*size, 128 if size[1] == 16 else 64)
    if kind == "linear":
        size = product.first_fit((64, 32), (64, 64), (128, 64), (128, 128))
        return size and product.tile(*size, 128 if size[1] == 32 else 64)
    if product.is_small and product.directions == 1 and product.depth <= 1536:
        return product.tile(16, 16, 64, 6, split=4)
    size = product.first_fit((64, 32), (64, 64), (128, 64), blocks_each=4)
    return size and product.tile(*size, 64, 12, parts=product.parts(product.blocks(*size)))


def _tf32(kind: str, product: _Product) -> StepTile | None:
    if kind == "linear":
        return product.tile(64, 32, 64, 4) if product.rows <= 64 else None
    if product.is_small:
        return product.tile(16, 32, 64, 4) if kind == "forward" else product.tile(16, 16, 64, 4, split=4)
    return product.tile(64, 32, 32, 5) if kind == "forward" and product.directions == 2 else None


def _full_precision(kind: str, product: _Product) -> StepTile | None:
    """Only the encoder gains, whose two directions cuBLAS would run as a batch, without splitting the depth."""
    if product.directions == 2 and kind == "backward":
        if product.is_small:
            return product.tile(16, 64, 32, 3, parts=_divisor(product.depth // 32, 8))
        if product.itemsize == 4 and product.first_fit((64, 64)):
            return product.tile(64, 64, 32, 3, parts=_divisor(product.depth // 32, 4))
    if product.directions == 2 and product.is_small and product.itemsize == 8:
        return product.tile(16, 32, 32, 3)
    return None


def step(kind: str, directions: int, rows: int, columns: int, depth: int, dtype: torch.dtype) -> StepTile | None:
    """For a "forward", "backward" or "linear" step. None leaves the product to cuBLAS."""
    rule = _half_precision if dtype.itemsize == 2 else _tf32 if dot_precision(dtype) == "tf32" else _full_precision
    return rule(kind, _Product(directions, rows, columns, depth, 3 if kind == "forward" else 1, dtype.itemsize))


def attention(kind: str, rows: int, units: int, width: int, dtype: torch.dtype) -> AttentionTile:
    """Blocks of one warp need no barriers. Small batches take narrow ones, to have enough of them."""
    load = rows * units / card().multiprocessors
    small, large, half = load <= 256, load > 1024, dtype.itemsize == 2
    evict = "" if small else "evict_first"  # keys and values would push the weights out of the cache
    if kind == "score":
        row_bytes = triton.next_power_of_2(width) * dtype.itemsize
        positions = max(min(4 if half else 2, 2**17 // row_bytes), 1)
        warps = min(max(positions * row_bytes // (8192 if half else 4096), 4), 16)
        return AttentionTile(positions, triton.next_power_of_2(width), warps, evict)
    if small:
        return AttentionTile(16 if half and kind == "attend" else 8, 32, 1)
    if not half:
        return AttentionTile(4, 64, 1)
    if kind == "attend":
        return AttentionTile(4, _divisor(width, 128), 1, evict) if large else AttentionTile(8, 64, 1)
    return AttentionTile(8, _divisor(width, 256 if kind == "d_query" else 128), 1, evict)


def loss(width: int, dtype: torch.dtype) -> tuple[int, int]:
    """Columns a sweep, and warps."""
    block = min(triton.next_power_of_2(width), 32768 // max(dtype.itemsize, 2))
    return block, min(max(block * dtype.itemsize // 2048, 4), 16)


def adam() -> tuple[int, int]:
    """Elements a block, and warps."""
    return 1024, 8

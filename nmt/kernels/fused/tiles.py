"""Tile sizes, chosen by rule from the problem and the card. Timing them at run time would make runs differ."""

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
    facts = torch.cuda.get_device_properties(torch.cuda.current_device())
    return Card(facts.multi_processor_count, facts.shared_memory_per_block_optin, facts.major >= 9)


def _early() -> dict[str, bool]:
    return {"EARLY": True, "launch_pdl": True} if card().launches_early else {"EARLY": False}


@dataclass(frozen=True)
class StepTile:
    mode: str  # resident, streamed, or library: cuBLAS does the product
    rows: int
    columns: int
    depth: int = 0
    split: int = 1
    warps: int = 4
    stages: int = 1

    def grid(self, directions: int, rows: int, columns: int) -> tuple[int, int, int]:
        return triton.cdiv(rows, self.rows), columns // self.columns, directions

    def options(self, dtype: torch.dtype) -> dict[str, Any]:
        sizes = {"BM": self.rows, "BN": self.columns, "BK": self.depth, "SPLIT": self.split, "MODE": self.mode}
        launch = {"num_warps": self.warps, "num_stages": self.stages}
        return sizes | launch | {"PRECISION": dot_precision(dtype)} | _early()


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


def step(kind: str, directions: int, rows: int, columns: int, depth: int, dtype: torch.dtype) -> StepTile:
    if dtype.itemsize > 2:
        return StepTile("library", 8, 64)
    if rows <= 48 and columns * directions <= 1024:
        return StepTile("streamed", 16, 16, _divisor(depth, 128), 1, 2, 4)
    return StepTile("streamed", 64, 64 if kind == "linear" else 32, 64, 1, 4, 4)


def attention(kind: str, rows: int, width: int, dtype: torch.dtype) -> AttentionTile:
    if kind in ("score", "d_score"):
        return AttentionTile(4, triton.next_power_of_2(width), 4)
    return AttentionTile(8, _divisor(width, 128), 2)


def loss(width: int, dtype: torch.dtype) -> tuple[int, int]:
    return min(triton.next_power_of_2(width), 8192), 8


def adam(urgent: bool) -> tuple[int, int, int]:
    return card().multiprocessors * (8 if urgent else 1), 2048, 8

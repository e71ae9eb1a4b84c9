"""What tile sizes depend on. They are chosen by rule: timing them at run time would make runs differ."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from nmt.engine.kernels.fused.common import INTERPRETED


@dataclass(frozen=True)
class Card:
    multiprocessors: int
    shared_bytes: int  # the most that one block may use
    launches_early: bool  # programmatic dependent launch, from Hopper on
    is_full_hopper: bool = False  # an H100 or H200, whose tensor cores are quick in fp64, and far outrun the memory

    @property
    def copies_tiles(self) -> bool:
        """Whether it has the tensor memory accelerator, which came with that. The interpreter imitates it."""
        return self.launches_early or bool(INTERPRETED)

    @property
    def has_early_products(self) -> bool:
        """Whether a product with a deep pipeline has room to start beside the kernel before it."""
        return (self.launches_early and self.shared_bytes >= 200 * 1024) or bool(INTERPRETED)


@cache
def current() -> Card:
    if INTERPRETED:
        return Card(2, 99 * 1024, False)
    facts: Any = torch.cuda.get_device_properties(torch.cuda.current_device())
    is_full_hopper = "H100" in facts.name or "H200" in facts.name  # by name, for the H20 and H800 are cut down
    return Card(facts.multi_processor_count, facts.shared_memory_per_block_optin, facts.major >= 9, is_full_hopper)


def early() -> dict[str, bool]:
    return {"EARLY": True, "launch_pdl": True} if current().launches_early else {"EARLY": False}

"""Where the plain operations take another route on a CPU than on a GPU."""

import torch
from torch import Tensor

CACHED_VALUES = 2**18  # for each thread


def can_see(tensor: Tensor) -> bool:
    """Whether an operation may look at values to save work. On a GPU that would wait, and no graph could replay it."""
    return tensor.is_cpu


def rows_at_once(tensor: Tensor, values_a_row: int) -> int:
    """A GPU takes them all. A CPU takes as many as keep a temporary in its cache, where it needs no fresh pages."""
    return torch.get_num_threads() * max(CACHED_VALUES // values_a_row, 1) if tensor.is_cpu else len(tensor)

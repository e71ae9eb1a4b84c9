"""On a CPU, an operation may look at values to save work. On a GPU that would wait, and no graph could replay it."""

from torch import Tensor


def can_see(tensor: Tensor) -> bool:
    return tensor.is_cpu

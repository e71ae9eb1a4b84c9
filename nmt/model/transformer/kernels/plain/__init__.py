"""A layer's operations in plain PyTorch: what each kernel must compute."""

from nmt.model.transformer.kernels.plain.attention import attend, attend_backward, tile_tokens
from nmt.model.transformer.kernels.plain.expansion import expand, expand_backward
from nmt.model.transformer.kernels.plain.joint import join, join_backward
from nmt.model.transformer.kernels.plain.projection import project

SUM_COPIES = 1

__all__ = [
    "SUM_COPIES",
    "attend",
    "attend_backward",
    "expand",
    "expand_backward",
    "join",
    "join_backward",
    "project",
    "tile_tokens",
]

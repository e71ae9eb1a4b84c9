"""A layer's operations in Triton."""

from nmt.model.transformer.kernels.fused.attention import attend, attend_backward, tile_tokens
from nmt.model.transformer.kernels.fused.expansion import expand, expand_backward
from nmt.model.transformer.kernels.fused.joint import join, join_backward
from nmt.model.transformer.kernels.fused.projection import project
from nmt.model.transformer.kernels.fused.sums import SUM_COPIES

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

"""The shared operations in Triton."""

from nmt.engine.kernels.fused.adam import adam_, catch_up_
from nmt.engine.kernels.fused.loss import make_loss
from nmt.engine.kernels.fused.matmul import column_sums, matmul
from nmt.engine.kernels.fused.optimizer import judge_update_, sum_squares
from nmt.engine.kernels.fused.words import clear_touched_, dropout_, embed, embed_backward_

WIDTH_MULTIPLE = 64  # so odd sizes keep aligned loads and tensor cores

__all__ = [
    "WIDTH_MULTIPLE",
    "adam_",
    "catch_up_",
    "clear_touched_",
    "column_sums",
    "dropout_",
    "embed",
    "embed_backward_",
    "judge_update_",
    "make_loss",
    "matmul",
    "sum_squares",
]

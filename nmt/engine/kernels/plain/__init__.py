"""The shared operations in plain PyTorch: what each kernel must compute."""

from nmt.engine.kernels.plain.loss import make_loss
from nmt.engine.kernels.plain.matmul import column_sums, matmul
from nmt.engine.kernels.plain.optimizer import adam_, catch_up_, judge_update_, sum_squares
from nmt.engine.kernels.plain.words import clear_touched_, dropout_, embed, embed_backward_

WIDTH_MULTIPLE = 1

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

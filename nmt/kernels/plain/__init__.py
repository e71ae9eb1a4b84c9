"""The operations in plain PyTorch: what each kernel must compute, and what a CPU runs."""

from nmt.kernels.plain.attention import Attention
from nmt.kernels.plain.encoder import read, read_backward
from nmt.kernels.plain.gru import StepWeight, add_product_, gru_step, gru_step_backward, step_linear
from nmt.kernels.plain.loss import predict
from nmt.kernels.plain.matmul import column_sums, matmul
from nmt.kernels.plain.optimizer import adam_, judge_update_, sum_squares
from nmt.kernels.plain.ragged import clear_tail_, compare, gather, spread
from nmt.kernels.plain.words import clear_touched_, dropout_, embed, embed_backward_

WIDTH_MULTIPLE = 1

__all__ = [
    "WIDTH_MULTIPLE",
    "Attention",
    "StepWeight",
    "adam_",
    "add_product_",
    "clear_tail_",
    "clear_touched_",
    "column_sums",
    "compare",
    "dropout_",
    "embed",
    "embed_backward_",
    "gather",
    "gru_step",
    "gru_step_backward",
    "judge_update_",
    "matmul",
    "predict",
    "read",
    "read_backward",
    "spread",
    "step_linear",
    "sum_squares",
]

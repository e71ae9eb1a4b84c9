"""The operations in plain PyTorch: what each kernel must compute, and what a CPU runs."""

from nmt.kernels.plain.attention import Attention
from nmt.kernels.plain.gru import gru_step, gru_step_backward, step_linear
from nmt.kernels.plain.loss import cross_entropy_
from nmt.kernels.plain.matmul import column_sums, matmul
from nmt.kernels.plain.optimizer import adam_, judge_update_
from nmt.kernels.plain.ragged import clear_tail_, compare, gather, spread
from nmt.kernels.plain.words import dropout_, embed, embed_backward_

WIDTH_MULTIPLE = 1

__all__ = [
    "WIDTH_MULTIPLE",
    "Attention",
    "adam_",
    "clear_tail_",
    "column_sums",
    "compare",
    "cross_entropy_",
    "dropout_",
    "embed",
    "embed_backward_",
    "gather",
    "gru_step",
    "gru_step_backward",
    "judge_update_",
    "matmul",
    "spread",
    "step_linear",
]

"""Triton versions of the operations in `nmt.kernels.plain`."""

from nmt.kernels.fused.attention import Attention
from nmt.kernels.fused.encoder import read, read_backward
from nmt.kernels.fused.gru import gru_step, gru_step_backward, step_linear
from nmt.kernels.fused.loss import predict
from nmt.kernels.fused.matmul import column_sums, matmul
from nmt.kernels.fused.optimizer import adam_, judge_update_, sum_squares
from nmt.kernels.fused.product import StepWeight, add_product_
from nmt.kernels.fused.ragged import clear_tail_, compare, gather, spread
from nmt.kernels.fused.words import clear_touched_, dropout_, embed, embed_backward_

WIDTH_MULTIPLE = 64  # every width is padded to this, so odd sizes keep aligned loads and tensor cores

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

"""Triton versions of the operations in `nmt.kernels.plain`."""

from nmt.kernels.fused.attention import Attention
from nmt.kernels.fused.gru import gru_step, gru_step_backward, step_linear
from nmt.kernels.fused.loss import cross_entropy_
from nmt.kernels.fused.matmul import column_sums, matmul
from nmt.kernels.fused.optimizer import adam_, judge_update_
from nmt.kernels.fused.ragged import clear_tail_, compare, gather, spread
from nmt.kernels.fused.words import dropout_, embed, embed_backward_

WIDTH_MULTIPLE = 64  # every width is padded to this, so odd sizes keep aligned loads and tensor cores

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

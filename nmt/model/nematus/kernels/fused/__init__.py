"""The recurrences in Triton."""

from nmt.model.nematus.kernels.fused.attention import Attention
from nmt.model.nematus.kernels.fused.encoder import encode, encode_backward
from nmt.model.nematus.kernels.fused.gru import gru_step, gru_step_backward, prepare_gru_backward, step_linear
from nmt.model.nematus.kernels.fused.product import StepWeight, add_product_
from nmt.model.nematus.kernels.fused.ragged import clear_tail_, dot_tokens, gather, scatter
from nmt.model.nematus.kernels.fused.repeating import run_steps
from nmt.model.nematus.kernels.fused.tiles import batch_parts

__all__ = [
    "Attention",
    "StepWeight",
    "add_product_",
    "batch_parts",
    "clear_tail_",
    "dot_tokens",
    "encode",
    "encode_backward",
    "gather",
    "gru_step",
    "gru_step_backward",
    "prepare_gru_backward",
    "run_steps",
    "scatter",
    "step_linear",
]

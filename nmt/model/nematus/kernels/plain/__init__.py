"""The recurrences in plain PyTorch: what each kernel must compute."""

from nmt.model.nematus.kernels.plain.attention import Attention, batch_parts
from nmt.model.nematus.kernels.plain.encoder import encode, encode_backward
from nmt.model.nematus.kernels.plain.gru import (
    StepWeight,
    add_product_,
    gru_step,
    gru_step_backward,
    prepare_gru_backward,
    run_steps,
    step_linear,
)
from nmt.model.nematus.kernels.plain.ragged import clear_tail_, dot_tokens, gather, scatter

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

"""The one place that maps the parameters of the original Theano Nematus to ours."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

# Theirs are [in, out]. A GRU keeps its two gates side by side in one array and its candidate in another.
GATES = {
    "encoder.forward_cell.input.weight": ("encoder_W", "encoder_Wx"),
    "encoder.forward_cell.input.bias": ("encoder_b", "encoder_bx"),
    "encoder.forward_cell.recurrent.weight": ("encoder_U", "encoder_Ux"),
    "encoder.backward_cell.input.weight": ("encoder_r_W", "encoder_r_Wx"),
    "encoder.backward_cell.input.bias": ("encoder_r_b", "encoder_r_bx"),
    "encoder.backward_cell.recurrent.weight": ("encoder_r_U", "encoder_r_Ux"),
    "decoder.first_cell.input.weight": ("decoder_W", "decoder_Wx"),
    "decoder.first_cell.input.bias": ("decoder_b", "decoder_bx"),
    "decoder.first_cell.recurrent.weight": ("decoder_U", "decoder_Ux"),
    "decoder.second_cell.input.weight": ("decoder_Wc", "decoder_Wcx"),
    "decoder.second_cell.recurrent.weight": ("decoder_U_nl", "decoder_Ux_nl"),
    "decoder.second_cell.recurrent.bias": ("decoder_b_nl", "decoder_bx_nl"),
}
LINEAR = {
    "decoder.initial.weight": "ff_state_W",
    "decoder.initial.bias": "ff_state_b",
    "decoder.attention.key.weight": "decoder_Wc_att",
    "decoder.attention.query.weight": "decoder_W_comb_att",
    "decoder.attention.query.bias": "decoder_b_att",
    "decoder.attention.score.weight": "decoder_U_att",
    "decoder.readout.state.weight": "ff_logit_lstm_W",
    "decoder.readout.previous.weight": "ff_logit_prev_W",
    "decoder.readout.context.weight": "ff_logit_ctx_W",
    "decoder.output.weight": "ff_logit_W",
    "decoder.output.bias": "ff_logit_b",
}
EMBEDDINGS = {"encoder.embedding.weight": "Wemb", "decoder.embedding.weight": "Wemb_dec"}
READOUT_BIASES = ("ff_logit_prev_b", "ff_logit_lstm_b", "ff_logit_ctx_b")  # only their sum matters

PARAMETERS = frozenset(
    [name for pair in GATES.values() for name in pair]
    + [*LINEAR.values(), *EMBEDDINGS.values(), *READOUT_BIASES]
    + ["decoder_c_tt"]  # shifts every attention score alike, which the softmax ignores
)


def state_dict_from_original(arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
    """A state dict for `Nematus`, in the arrays' own precision."""
    converted = {ours: arrays[theirs] for ours, theirs in EMBEDDINGS.items()}
    converted |= {ours: arrays[theirs].T for ours, theirs in LINEAR.items()}
    for ours, (gates, candidate) in GATES.items():
        converted[ours] = np.stack([*np.split(arrays[gates].T, 2), arrays[candidate].T])
    converted["decoder.readout.previous.bias"] = np.sum([arrays[name] for name in READOUT_BIASES], axis=0)
    return {name: torch.from_numpy(array.copy()) for name, array in converted.items()}

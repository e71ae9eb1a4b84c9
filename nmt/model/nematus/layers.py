"""The GRU cell and the embedding."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nmt.model.layers import StackedLinear
from nmt.model.nematus.config import NematusConfig


class GRUCell(nn.Module):
    """Nematus puts a cell's bias on the input side, except in the decoder's second cell."""

    def __init__(self, inputs: int, dim: int, bias_on_state: bool = False) -> None:
        super().__init__()
        # Each maps to the reset gate, the update gate and the candidate.
        self.input = StackedLinear(3, inputs, dim, bias=not bias_on_state)
        self.recurrent = StackedLinear(3, dim, dim, bias=bias_on_state)

    def forward(self, x: Tensor, state: Tensor) -> Tensor:
        from_input, from_state = self.input(x), self.recurrent(state)
        if state.is_cuda and torch.is_inference_mode_enabled():  # torch has all of the below as one kernel
            return torch.ops.aten._thnn_fused_gru_cell.default(from_input, from_state, state)[0]
        input_reset, input_update, input_candidate = from_input.chunk(3, -1)
        state_reset, state_update, state_candidate = from_state.chunk(3, -1)
        reset = torch.sigmoid(input_reset + state_reset)
        update = torch.sigmoid(input_update + state_update)
        candidate = torch.tanh(reset * state_candidate + input_candidate)
        return update * state + (1 - update) * candidate


class Embedding(nn.Module):
    def __init__(self, vocab_size: int, config: NematusConfig) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(vocab_size, config.dim_word))
        self.scale = config.dim_word**0.5 if config.scale_embeddings else 1.0
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, ids: Tensor) -> Tensor:
        return self.dropout(F.embedding(ids, self.weight) * self.scale)

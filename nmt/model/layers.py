"""The GRU cell and the embedding."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nmt.config import ModelConfig


class Gates(nn.Module):
    """A linear map to the reset gate, the update gate and the candidate."""

    def __init__(self, inputs: int, dim: int, bias: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(3, dim, inputs))
        self.bias = nn.Parameter(torch.empty(3, dim)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.flatten(0, 1), None if self.bias is None else self.bias.flatten())


class GRUCell(nn.Module):
    """Nematus puts a cell's bias on the input side, except in the decoder's second cell."""

    def __init__(self, inputs: int, dim: int, bias_on_state: bool = False) -> None:
        super().__init__()
        self.input = Gates(inputs, dim, bias=not bias_on_state)
        self.recurrent = Gates(dim, dim, bias=bias_on_state)

    def forward(self, x: Tensor, state: Tensor) -> Tensor:
        input_reset, input_update, input_candidate = self.input(x).chunk(3, -1)
        state_reset, state_update, state_candidate = self.recurrent(state).chunk(3, -1)
        reset = torch.sigmoid(input_reset + state_reset)
        update = torch.sigmoid(input_update + state_update)
        candidate = torch.tanh(reset * state_candidate + input_candidate)
        return update * state + (1 - update) * candidate


class Embedding(nn.Module):
    def __init__(self, vocab_size: int, config: ModelConfig) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(vocab_size, config.dim_word))
        self.scale = config.dim_word**0.5 if config.scale_embeddings else 1.0
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, ids: Tensor) -> Tensor:
        return self.dropout(F.embedding(ids, self.weight) * self.scale)


class Linear(nn.Linear):
    def reset_parameters(self) -> None:
        """Left to `Nematus.initialize`, so that large layers are drawn only once."""

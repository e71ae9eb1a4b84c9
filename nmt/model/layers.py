"""Layers that the families share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Linear(nn.Linear):
    def reset_parameters(self) -> None:
        """Left to `Model.initialize`, so that large layers are drawn only once."""


class StackedLinear(nn.Module):
    """Several linear maps of one input, with their outputs side by side."""

    def __init__(self, maps: int, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(maps, outputs, inputs))
        self.bias = nn.Parameter(torch.empty(maps, outputs)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.flatten(0, 1), None if self.bias is None else self.bias.flatten())

"""The stages of the output layer and the loss, which are the same in every family."""

from collections.abc import Iterator

import torch
from torch import Tensor

from nmt.engine.kernels.layout import Objective, OutputLayer
from nmt.engine.passes import Probe
from nmt.engine.workspace import Workspace


class Prediction:
    """Over the blocks "output" and "output_bias". `labels` and `sentences` are parts of the batch on the device."""

    def __init__(self, space: Workspace, labels: Tensor, sentences: Tensor, most_tokens: int) -> None:
        weight, bias = space.blocks["output"], space.blocks["output_bias"]
        layer = OutputLayer(weight.value, bias.value, weight.gradient, bias.gradient, space.model.target_vocab_size)
        objective = Objective(space.setup.label_smoothing, space.setup.loss_scale, sentences)
        self.loss = space.ops.make_loss(layer, objective, most_tokens)
        self.labels, self.costs, self.cost = labels, space.buffer(most_tokens, wide=True), space.weights.cost

    def forward(self, hidden: Tensor) -> None:
        self.loss.forward(hidden, self.labels[: len(hidden)], self.costs[: len(hidden)])

    def backward(self, d_hidden: Tensor) -> None:
        self.loss.hidden_gradient(self.labels[: len(d_hidden)], d_hidden)

    def weight_gradients(self, hidden: Tensor) -> None:
        """And the batch's cost. This may run beside `backward`."""
        self.loss.layer_gradients(hidden, self.labels[: len(hidden)])
        torch.sum(self.costs[: len(hidden)], 0, dtype=torch.float64, out=self.cost)

    def probes(self, tokens: int) -> Iterator[Probe]:
        yield Probe("decoder.output", "logits", self.costs[:tokens])  # the logits themselves are gone

    def gradient_probes(self, tokens: int) -> Iterator[Probe]:
        if self.loss.d_logits is not None:
            yield Probe("decoder.output", "gradient of the logits", self.loss.d_logits[:tokens])

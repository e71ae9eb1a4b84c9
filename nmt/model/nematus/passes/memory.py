"""Everything that the decoder takes from the annotations, computed once for each source token.

A context is a weighted sum of annotations, so its projections to the second cell and to the
readout are the same sums of projected annotations: (a C) W = a (C W).
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from nmt.engine.passes import Probe
from nmt.model.nematus.passes.encoder import EncoderPasses
from nmt.model.nematus.passes.workspace import NematusWorkspace


class MemoryPasses:
    def __init__(self, space: NematusWorkspace, encoder: EncoderPasses) -> None:
        self.space, self.ops, self.encoder = space, space.recurrent, encoder
        widths = [3 * space.units, space.annotation_width, space.word_width]
        self.projections, self.d_projections = (space.buffer(space.source_tokens, sum(widths)) for _ in range(2))
        self.values, self.keys, self.readouts = self.projections.split(widths, 1)
        self.d_values, self.d_keys, self.d_readouts = self.d_projections.split(widths, 1)
        self.mean, self.d_mean = (space.buffer(space.rows, space.annotation_width) for _ in range(2))
        self.states = space.buffer(space.rows + space.slots, space.units)  # the decoder's, initial one first
        self.carry = space.buffer(space.rows, space.units, wide=True)  # the state's gradient, from step to step
        self.d_initial = space.buffer(space.rows, space.units)
        self.ones = space.buffer(1, space.rows, space.positions).fill_(1)

    def _annotations(self, tokens: int) -> Tensor:
        return self.encoder.annotations[:tokens]

    def finish_annotations(self, rows: int, tokens: int) -> None:
        self.ops.clear_tail_(self._annotations(tokens), self.space.sentences(rows))
        self.space.dropout_(self._annotations(tokens), "annotations")

    def project(self, tokens: int) -> None:
        self.space.linear(self._annotations(tokens), "memory", self.projections[:tokens])

    def initial_state(self, rows: int) -> None:
        space, sentences = self.space, self.space.sentences(rows)
        self.ops.gather(self.ones[:, :rows], self.encoder.annotations, self.mean[None, :rows], sentences, average=True)
        space.linear(self.mean[:rows], "initial", self.states[:rows], "initial_bias")
        self.states[:rows].tanh_()

    def initial_state_backward(self, rows: int) -> None:
        """Write its part of the annotations' gradient."""
        space, d_initial = self.space, self.d_initial[:rows].copy_(self.carry[:rows])
        torch.ops.aten.tanh_backward(d_initial, self.states[:rows], grad_input=d_initial)
        space.input_gradient(d_initial, "initial", self.d_mean[:rows])
        ones, d_mean = self.ones[:, :rows], self.d_mean[None, :rows]
        self.ops.scatter(ones, d_mean, self.encoder.d_annotations, space.sentences(rows), average=True)

    def project_backward(self, tokens: int) -> None:
        d_annotations = self.encoder.d_annotations[:tokens]
        self.space.input_gradient(self.d_projections[:tokens], "memory", d_annotations, add=True)
        self.space.dropout_(d_annotations, "annotations")

    def weight_gradients(self, rows: int, tokens: int) -> None:
        self.space.weight_gradient(self.d_projections[:tokens], self._annotations(tokens), "memory")
        self.space.weight_gradient(self.d_initial[:rows], self.mean[:rows], "initial")
        self.space.bias_gradient(self.d_initial[:rows], "initial_bias")

    def probes(self, rows: int, tokens: int) -> Iterator[Probe]:
        yield Probe("decoder.second_cell.input", "projected annotations", self.values[:tokens])
        yield Probe("decoder.attention.key", "output", self.keys[:tokens])
        yield Probe("decoder.readout.context", "projected annotations", self.readouts[:tokens])
        yield Probe("decoder.initial", "output", self.states[:rows])

    def gradient_probes(self, rows: int, tokens: int) -> Iterator[Probe]:
        yield Probe("decoder.readout.context", "gradient of the projected annotations", self.d_readouts[:tokens])
        yield Probe("decoder.second_cell.input", "gradient of the projected annotations", self.d_values[:tokens])
        yield Probe("decoder.attention.key", "gradient of the output", self.d_keys[:tokens])
        yield Probe("decoder.initial", "gradient of the output", self.d_initial[:rows])

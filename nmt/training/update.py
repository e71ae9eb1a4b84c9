"""One update: passes over this rank's shares of a batch, the exchange of gradients, and the optimiser's step."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import torch
from torch import Tensor

from nmt import collector
from nmt.data.batches import Batch, Shape, filler
from nmt.engine.autograd import AutogradPasses
from nmt.engine.backends import FUSED, GRAPHED, REFERENCE, Backend
from nmt.engine.config import OptimConfig
from nmt.engine.optimizer import Optimizer
from nmt.engine.passes import ExplicitPasses, Packed, Passes, Setup
from nmt.engine.queues import GraphQueue, Queue
from nmt.engine.replay import NotReplayable, ReplayedPasses
from nmt.engine.weights import Layout, Weights
from nmt.measure.device import Precision
from nmt.measure.timer import mark, synchronize
from nmt.model.interface import Model
from nmt.training.ranks import Team


class Updater:
    """Takes over the model's parameters, and holds all the memory that `shapes` need."""

    def __init__(
        self, model: Model, config: OptimConfig, backend: Backend, device: torch.device, precision: Precision,
        shapes: Sequence[Shape], team: Team | None = None, accumulates: bool = False,
    ) -> None:  # fmt: skip
        self.backend, self.device, self.shapes, self.team = backend, device, shapes, team or Team()
        self.queue = GraphQueue() if backend.graphs else Queue()
        replays = backend.name == GRAPHED.name
        explicit = model.config.explicit_passes() if backend.explicit else None
        if replays and explicit and not explicit.replays_plain_kernels:
            explicit = None
        layout = explicit.layout(model.config) if explicit else Layout.one_group(model)
        self.weights = weights = Weights(model, layout, device, precision, backend.ops.WIDTH_MULTIPLE)
        model.fused_search = backend.kernels == "fused"
        self.optimizer = Optimizer(backend.ops, self.queue, weights, config)
        loss = config.label_smoothing, self.optimizer.loss_scale
        self.setup = Setup(backend.kernels, self.queue, weights, shapes, *loss, self.optimizer.catch_up)
        make_passes: Callable[[Setup], Passes] = explicit or AutogradPasses
        self.passes = ReplayedPasses(self.setup, make_passes) if replays else make_passes(self.setup)
        self.sums = {group: [weights.gradient[span]] for group, span in weights.groups.items()}
        self.sums[layout.updates[-1].groups[0]].append(weights.cost)  # it is known before any gradient is
        self.held: dict[str, list[Tensor]] = {
            group: [torch.zeros_like(part) for part in parts] for group, parts in self.sums.items() if accumulates
        }

    def share_weights(self) -> None:
        """Give every rank those of rank 0: another processor may round the initialisation differently."""
        master = self.weights.master
        self.team.sum_([master.zero_() if self.team.rank else master], then=self.weights.refresh_copies)
        self.team.finish_sums()
        self.team.take_spans()

    @collector.paused()
    def warm_up(self, cpu_seconds: float = 0) -> None:
        """Meet the largest shape, compile every kernel and capture every graph. Weights and state stay as they are."""
        largest = max(self.shapes, key=lambda shape: (shape.target_tokens, shape.source_tokens))
        model = self.weights.model
        buffers, start = [buffer.clone() for buffer in model.buffers()], mark(self.device)
        if self.backend == FUSED:
            self._compile_kernels()
        try:
            self._rehearse([filler(largest)])
        except NotReplayable as cause:
            note = f"It ran on the slower backend=reference, because no CUDA graph can replay the model: {cause}."
            self.backend, self.passes = replace(REFERENCE, note=note), AutogradPasses(self.setup)
        self.weights.require_in_place()
        rehearsals = self.passes.rehearsals()
        seconds_for_all = mark(self.device).seconds_since(start) * len(rehearsals) / 2
        if self.backend.graphs:
            self.queue.start_capturing()
        # A CPU's matrix library compiles for each new shape too, which shows only in quick models.
        if self.backend.graphs or (self.device.type == "cpu" and seconds_for_all < cpu_seconds):
            self._rehearse(rehearsals)
        self.finish()
        for buffer, before in zip(model.buffers(), buffers, strict=True):  # such as a user's running statistics
            buffer.copy_(before)
        synchronize(self.device)

    def _compile_kernels(self) -> None:
        from nmt.engine.kernels.fused.compiling import compiling_instead_of_launching

        with compiling_instead_of_launching():
            self._rehearse(cast(ExplicitPasses, self.passes).kernel_samples())

    def _rehearse(self, batches: Sequence[Batch]) -> None:
        for batch in batches:
            self.passes.compute(self.passes.pack(batch), self._measure)
        self.optimizer.rehearse()

    def update(self, shares: Sequence[Packed], lr: float) -> None:
        """Queue an update over packed shares. On the fused path, nothing here waits for the GPU."""
        for share in shares[:-1]:
            self.passes.compute(share, self._hold)
        self.passes.compute(shares[-1], self._complete)
        self.team.finish_sums()
        self.optimizer.step(lr)

    def finish(self) -> None:
        """Call before reading the weights or the clock: part of the last step runs in other lanes, or was put off."""
        self.queue.join()
        for group in self.weights.owed:
            self.optimizer.catch_up(group)

    def _hold(self, *groups: str) -> None:
        for group in groups:
            for held, part in zip(self.held[group], self.sums[group], strict=True):
                held += part

    def _complete(self, *groups: str) -> None:
        for group in groups:
            for held, part in zip(self.held.get(group, ()), self.sums[group], strict=False):
                part += held
                held.zero_()
            if group in self.weights.touched and (self.held or self.team.size > 1):
                self.weights.touched[group].fill_(1)  # other shares have other words
        self.team.sum_([part for group in groups for part in self.sums[group]], then=partial(self._measure, *groups))

    def _measure(self, *groups: str) -> None:
        self.queue.run(self.optimizer.measure, *groups)

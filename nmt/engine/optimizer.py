"""Loss scaling, clipping and AdamW over the flat buffers, steered entirely on the device."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from nmt.data.batches import POOL_BATCHES
from nmt.engine.config import OptimConfig
from nmt.engine.kernels import Kernels
from nmt.engine.kernels.layout import HISTORY_SLOTS, LOG_COLUMNS, NORM_PARTS, AdamGroup, Control
from nmt.engine.queues import Queue
from nmt.engine.weights import Weights

FIRST_LOSS_SCALE = 2.0**15
LOG_ROWS = POOL_BATCHES  # the loop queues at most this many updates before it sends for their log
_SAVED_SLOTS = Control.CLEAN_STREAK, Control.APPLIED, Control.ATTEMPTED


def learning_rate(config: OptimConfig, step: int, progress: float) -> float:
    """For update number `step`, counted from 1, with the share `progress` of the run behind it."""
    factor = min(step / max(config.warmup_steps, 1), 1)
    if config.decay == "linear":
        factor = min(factor, 1 - progress)
    elif config.decay == "inverse_sqrt":
        factor = min(factor, (config.warmup_steps / step) ** 0.5)
    return config.lr * factor


class Optimizer:
    def __init__(self, ops: Kernels, queue: Queue, weights: Weights, config: OptimConfig) -> None:
        self.ops, self.queue, self.weights, self.config = ops, queue, weights, config
        self.mean, self.variance = torch.zeros_like(weights.master), torch.zeros_like(weights.master)
        self.squares = weights.master.new_zeros(len(weights.groups), NORM_PARTS)
        self.log = weights.cost.new_zeros(LOG_ROWS, LOG_COLUMNS)  # row (update - 1) % LOG_ROWS
        settings = {
            Control.LR: config.lr,
            Control.BETA1: config.beta1,
            Control.BETA2: config.beta2,
            Control.EPS: config.eps,
            Control.WEIGHT_DECAY: config.weight_decay,
            Control.CLIP_NORM: config.clip_norm,
            Control.LOSS_SCALE: FIRST_LOSS_SCALE if weights.precision.scales_loss else 1,
        }
        self.control = weights.cost.new_tensor([settings.get(slot, 0) for slot in Control] + [0] * HISTORY_SLOTS)
        self.loss_scale, self.lr = self.control[Control.LOSS_SCALE], config.lr

    def measure(self, *groups: str) -> None:
        """Take the squared norms of finished gradients."""
        weights = self.weights
        for (group, span), out in zip(weights.groups.items(), self.squares, strict=True):
            if group in groups:
                self.ops.sum_squares(weights.gradient[span], weights.touched.get(group), out)

    def step(self, lr: float) -> None:
        """Only the first groups are updated in the main lane. The next pass starts while the others are."""
        if lr != self.lr:
            self.control[Control.LR].fill_(lr)
            self.lr = lr
        queue, updated = self.queue, self.weights.updated
        first, *later = self.weights.layout.updates
        queue.run(self._judge_and_update, *first.groups)
        previous = None
        for lane, groups in later:
            with queue.lane(lane):
                if previous:  # side by side, both would be late
                    queue.wait_for(previous)
                queue.run(self._update, *groups)
                for group in groups:
                    queue.announce(previous := updated[group])

    def _judge_and_update(self, *groups: str) -> None:
        weights = self.weights
        self.ops.judge_update_(self.control, weights.cost, self.squares, self.log, weights.precision.scales_loss)
        self.queue.together(*(partial(self._update, group) for group in groups))

    def _update(self, *groups: str) -> None:
        for group in groups:
            self.ops.adam_(self._buffers(group), self.control)

    def _buffers(self, group: str) -> AdamGroup:
        weights, span = self.weights, self.weights.groups[group]
        flat = weights.master[span], weights.gradient[span], self.mean[span], self.variance[span]
        return AdamGroup(
            *flat, weights.copies.get(group), weights.touched.get(group), weights.owed.get(group), self.config
        )

    def catch_up(self, group: str, ids: Tensor | None = None) -> None:
        """Call before reading these rows of an embedding, or any: `step` may have put off their updates."""
        if group in self.weights.owed:
            self.ops.catch_up_(self._buffers(group), self.control, ids)

    def rehearse(self) -> None:
        """Compile and capture a step, with the failure flag set so that it changes nothing."""
        control = self.control.clone()
        self.control[Control.FAILED] = 1
        self.step(self.lr)
        self.queue.join()
        self.control.copy_(control)

    def state(self) -> dict[str, Any]:
        """By parameter name, so that it loads into any layout."""
        moments = {"mean": self.weights.named(self.mean), "variance": self.weights.named(self.variance)}
        slots = (*_SAVED_SLOTS, Control.LOSS_SCALE)
        return moments | {slot.name.lower(): self.control[slot].item() for slot in slots}

    def load(self, state: dict[str, Any]) -> None:
        self.weights.load(self.mean, state["mean"])
        self.weights.load(self.variance, state["variance"])
        for slot in _SAVED_SLOTS:
            self.control[slot] = state[slot.name.lower()]
        if self.weights.precision.scales_loss and state["loss_scale"] > 1:  # else it was saved at another precision
            self.control[Control.LOSS_SCALE] = state["loss_scale"]

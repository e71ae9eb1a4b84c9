"""The gradient's norm, the verdict on an update, and Adam."""

import math

import torch
from torch import Tensor
from torch.optim.adam import adam

from nmt.engine.kernels.layout import GROWTH_INTERVAL, LARGEST_SCALE, SMALLEST_SCALE, AdamGroup, Control, Outcome


def sum_squares(gradient: Tensor, touched: Tensor | None, out: Tensor) -> None:
    """Leave the squared norm as the sum of `out`. If `touched` is given, only those rows can differ from zero."""
    if touched is not None:
        gradient = gradient.view(len(touched), -1)[touched != 0].flatten()
    torch.dot(gradient, gradient, out=out[0])


def judge_update_(control: Tensor, cost: Tensor, squares: Tensor, log: Tensor, scales_loss: bool) -> None:
    """Decide from the cost and the scaled gradient's squared norms whether to apply, skip or fail, and log it."""
    slots = control.tolist()
    scale = slots[Control.LOSS_SCALE]
    norm = math.sqrt(squares.sum(dtype=torch.float64)) / scale
    if slots[Control.FAILED] or not math.isfinite(cost):
        outcome = Outcome.FAILED
    elif math.isfinite(norm):
        outcome = Outcome.APPLIED
    else:
        outcome = Outcome.SKIPPED if scale > SMALLEST_SCALE else Outcome.FAILED
    log[int(slots[Control.ATTEMPTED]) % len(log)] = log.new_tensor([float(cost), norm, scale, outcome])

    slots[Control.ATTEMPTED] += 1
    slots[Control.FAILED] = outcome == Outcome.FAILED
    slots[Control.APPLY] = apply = outcome == Outcome.APPLIED
    slots[Control.APPLIED] += apply
    slots[Control.GRADIENT_FACTOR] = min(slots[Control.CLIP_NORM] / (norm + 1e-6), 1) / scale
    slots[Control.CLEAN_STREAK] = slots[Control.CLEAN_STREAK] + 1 if apply else 0
    if outcome == Outcome.SKIPPED:
        slots[Control.LOSS_SCALE] /= 2
    elif scales_loss and slots[Control.CLEAN_STREAK] >= GROWTH_INTERVAL and scale < LARGEST_SCALE:
        slots[Control.LOSS_SCALE], slots[Control.CLEAN_STREAK] = scale * 2, 0
    control.copy_(control.new_tensor(slots))


def adam_(group: AdamGroup, control: Tensor) -> None:
    """torch's AdamW as `control` directs, then the half-precision copy."""
    master, gradient, mean, variance, copy, *_ = group
    slots = control.tolist()
    if not slots[Control.APPLY]:
        return
    fused = master.dtype != torch.float16  # the fused kernel would do fp16_pure's arithmetic in fp32
    earlier_steps = torch.tensor(slots[Control.APPLIED] - 1, device=master.device if fused else "cpu")
    divisor = master.new_tensor(1 / slots[Control.GRADIENT_FACTOR]) if master.dtype == torch.float32 else None
    if divisor is None:  # torch takes none but a float32 one
        gradient *= slots[Control.GRADIENT_FACTOR]
    adam(
        [master], [gradient], [mean], [variance], [], [earlier_steps],
        lr=slots[Control.LR], beta1=slots[Control.BETA1], beta2=slots[Control.BETA2], eps=slots[Control.EPS],
        weight_decay=slots[Control.WEIGHT_DECAY], decoupled_weight_decay=True,
        fused=fused, foreach=False, grad_scale=divisor, amsgrad=False, maximize=False,
    )  # fmt: skip
    if copy is not None:
        copy.copy_(master)


def catch_up_(group: AdamGroup, control: Tensor, ids: Tensor | None) -> None:
    """Give these rows of an embedding, or all, the updates that `adam_` put off. This `adam_` puts off none."""

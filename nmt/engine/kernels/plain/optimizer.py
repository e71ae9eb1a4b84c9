"""The gradient's norm, the verdict on an update, and Adam."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from nmt.engine.kernels.layout import GROWTH_INTERVAL, LARGEST_SCALE, SMALLEST_SCALE, AdamGroup, Control, Outcome
from nmt.engine.kernels.plain import host


def sum_squares(gradient: Tensor, touched: Tensor | None, out: Tensor) -> None:
    """Leave the squared norm as the sum of `out`. If `touched` is given, only those rows can differ from zero."""
    if touched is not None and host.can_see(touched):
        gradient = gradient.view(len(touched), -1)[touched != 0].flatten()
    torch.dot(gradient, gradient, out=out[0])


def judge_update_(control: Tensor, cost: Tensor, squares: Tensor, log: Tensor, scales_loss: bool) -> None:
    """Decide from the cost and the scaled gradient's squared norms whether to apply, skip or fail, and log it."""
    scale, streak, attempted = (control[slot] for slot in (Control.LOSS_SCALE, Control.CLEAN_STREAK, Control.ATTEMPTED))
    norm = squares.sum(dtype=torch.float64).sqrt() / scale
    healthy = (control[Control.FAILED] == 0) & cost.isfinite()
    apply = healthy & norm.isfinite()
    skip = healthy & ~apply & (scale > SMALLEST_SCALE)
    failed = ~(apply | skip)
    row = torch.stack([cost, norm, scale, (skip * Outcome.SKIPPED + failed * Outcome.FAILED).double()])
    log.index_copy_(0, (attempted % len(log)).long()[None], row[None])

    streak = (streak + 1) * apply
    grow = (streak >= GROWTH_INTERVAL) & (scale < LARGEST_SCALE) & scales_loss
    changes = {
        Control.LOSS_SCALE: scale * (1 + grow) / (1 + skip),
        Control.CLEAN_STREAK: streak * ~grow,
        Control.APPLIED: control[Control.APPLIED] + apply,
        Control.ATTEMPTED: attempted + 1,
        Control.FAILED: failed,
        Control.APPLY: apply,
        Control.GRADIENT_FACTOR: (control[Control.CLIP_NORM] / (norm + 1e-6)).clamp(max=1) / scale,
    }
    for slot, value in changes.items():
        control[slot] = value


def adam_(group: AdamGroup, control: Tensor) -> None:
    """torch's AdamW as `control` directs, then the half-precision copy."""
    master, gradient, config = group.master, group.gradient, group.config
    factor, earlier_steps = control[Control.GRADIENT_FACTOR], (control[Control.APPLIED] - 1).float()
    options: dict[str, Any] = {"fused": True, "found_inf": (1 - control[Control.APPLY]).float()}
    lr: Any = control[Control.LR] if master.is_cpu else control[Control.LR].float()  # CUDA's takes no other type
    if master.dtype == torch.float16:  # the fused kernel would do fp16_pure's arithmetic in fp32
        if not control[Control.APPLY]:
            return
        options, lr, earlier_steps = {"fused": False}, float(lr), earlier_steps.cpu()
    if master.dtype == torch.float32:  # torch takes no other scale
        options["grad_scale"] = (1 / factor).float()
    else:
        gradient *= factor
    adam(
        [master], [gradient], [group.mean], [group.variance], [], [earlier_steps], lr=lr,
        beta1=config.beta1, beta2=config.beta2, eps=config.eps, weight_decay=config.weight_decay,
        decoupled_weight_decay=True, foreach=False, amsgrad=False, maximize=False, **options,
    )  # fmt: skip
    if group.copy is not None:
        group.copy.copy_(master)


def catch_up_(group: AdamGroup, control: Tensor, ids: Tensor | None) -> None:
    """Give these rows of an embedding, or all, the updates that `adam_` put off. This `adam_` puts off none."""

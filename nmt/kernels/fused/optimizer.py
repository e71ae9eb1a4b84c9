"""The verdict on an update, and Adam."""

import triton
import triton.language as tl
from torch import Tensor

from nmt.kernels import layout
from nmt.kernels.fused import tiles

# Kernels can only read globals that are constexpr.
(
    LR, BETA1, BETA2, EPS, WEIGHT_DECAY, CLIP_NORM,
    LOSS_SCALE, CLEAN_STREAK, APPLIED, ATTEMPTED, FAILED, APPLY, GRADIENT_DIVISOR,
) = (tl.constexpr(slot.value) for slot in layout.Control)  # fmt: skip


@triton.jit
def judge_kernel(
    CONTROL, COST, SQUARES, LOG, PARTS: tl.constexpr, LOG_ROWS: tl.constexpr, SCALES_LOSS: tl.constexpr,
    GROWTH_INTERVAL: tl.constexpr, SMALLEST_SCALE: tl.constexpr, LARGEST_SCALE: tl.constexpr,
):  # fmt: skip
    cost, scale = tl.load(COST), tl.load(CONTROL + LOSS_SCALE)
    streak, attempted = tl.load(CONTROL + CLEAN_STREAK), tl.load(CONTROL + ATTEMPTED)
    applied, healthy = tl.load(CONTROL + APPLIED), tl.load(CONTROL + FAILED) == 0
    square = tl.zeros((), tl.float64)
    for part in tl.static_range(PARTS):
        square += tl.load(SQUARES + part).to(tl.float64)
    norm = tl.sqrt(square) / scale
    healthy &= tl.abs(cost) < float("inf")
    apply = healthy & (norm < float("inf"))
    skip = healthy & ~apply & (scale > SMALLEST_SCALE)
    streak = tl.where(apply, streak + 1, 0.0)
    grow = (streak >= GROWTH_INTERVAL) & (scale < LARGEST_SCALE) & SCALES_LOSS
    divisor = scale * tl.maximum((norm + 1e-6) / tl.load(CONTROL + CLIP_NORM), 1.0)
    tl.debug_barrier()
    tl.store(CONTROL + LOSS_SCALE, tl.where(skip, scale / 2, tl.where(grow, scale * 2, scale)))
    tl.store(CONTROL + CLEAN_STREAK, tl.where(grow, 0.0, streak))
    tl.store(CONTROL + APPLIED, applied + apply.to(tl.float64))
    tl.store(CONTROL + ATTEMPTED, attempted + 1)
    tl.store(CONTROL + FAILED, tl.where(apply | skip, 0.0, 1.0))
    tl.store(CONTROL + APPLY, apply.to(tl.float64))
    tl.store(CONTROL + GRADIENT_DIVISOR, divisor)
    row = LOG + attempted.to(tl.int64) % LOG_ROWS * 4
    tl.store(row, cost)
    tl.store(row + 1, norm)
    tl.store(row + 2, scale)
    tl.store(row + 3, tl.where(apply, 0.0, tl.where(skip, 1.0, 2.0)))  # layout.Outcome


def judge_update_(control: Tensor, cost: Tensor, squares: Tensor, log: Tensor, scales_loss: bool) -> None:
    judge_kernel[(1,)](
        control, cost, squares, log, len(squares), len(log), scales_loss,
        layout.GROWTH_INTERVAL, layout.SMALLEST_SCALE, layout.LARGEST_SCALE, num_warps=1,
    )  # fmt: skip


@triton.jit
def adam_kernel(MASTER, GRADIENT, MEAN, VARIANCE, COPY, CONTROL, size, BLOCK: tl.constexpr):
    """Each stream is read once, so none of them may push the recurrent weights out of the cache."""
    if tl.load(CONTROL + APPLY) != 0:
        real: tl.constexpr = MASTER.dtype.element_ty
        lr, steps = tl.load(CONTROL + LR), tl.load(CONTROL + APPLIED)
        beta1, beta2 = tl.load(CONTROL + BETA1), tl.load(CONTROL + BETA2)
        step_size = (lr / (1 - tl.exp(steps * tl.log(beta1)))).to(real)
        unbias = (1 / tl.sqrt(1 - tl.exp(steps * tl.log(beta2)))).to(real)
        shrink = (1 - lr * tl.load(CONTROL + WEIGHT_DECAY)).to(real)
        factor, eps = (1 / tl.load(CONTROL + GRADIENT_DIVISOR)).to(real), tl.load(CONTROL + EPS).to(real)
        new1, new2 = (1 - beta1).to(real), (1 - beta2).to(real)
        for block in range(tl.program_id(0), tl.cdiv(size, BLOCK), tl.num_programs(0)):
            i = tl.cast(block, tl.int64) * BLOCK + tl.arange(0, BLOCK)
            inside = i < size
            gradient = tl.load(GRADIENT + i, inside, 0.0, eviction_policy="evict_first") * factor
            mean = tl.load(MEAN + i, inside, 0.0, eviction_policy="evict_first")
            variance = tl.load(VARIANCE + i, inside, 0.0, eviction_policy="evict_first")
            weight = tl.load(MASTER + i, inside, 0.0, eviction_policy="evict_first")
            mean += new1 * (gradient - mean)
            variance += new2 * (gradient * gradient - variance)
            weight = weight * shrink - step_size * mean / (tl.sqrt(variance) * unbias + eps)
            tl.store(MEAN + i, mean, inside, eviction_policy="evict_first")
            tl.store(VARIANCE + i, variance, inside, eviction_policy="evict_first")
            tl.store(MASTER + i, weight, inside, eviction_policy="evict_first")
            if COPY is not None:
                tl.store(COPY + i, weight, inside)


def adam_(
    master: Tensor, gradient: Tensor, mean: Tensor, variance: Tensor, copy: Tensor | None, control: Tensor, urgent: bool
) -> None:
    blocks, block, warps = tiles.adam(urgent)
    adam_kernel[(blocks,)](master, gradient, mean, variance, copy, control, len(master), block, num_warps=warps)

"""The gradient's norm, and the verdict on an update."""

import triton
import triton.language as tl
from torch import Tensor

from nmt.engine.kernels import layout
from nmt.engine.kernels.fused.common import ONCE

# Kernels can only read globals that are constexpr.
(
    LR, BETA1, BETA2, EPS, WEIGHT_DECAY, CLIP_NORM,
    LOSS_SCALE, CLEAN_STREAK, APPLIED, ATTEMPTED, FAILED, APPLY, GRADIENT_FACTOR,
) = (tl.constexpr(slot.value) for slot in layout.Control)  # fmt: skip
HISTORY, MOST_OWED = tl.constexpr(len(layout.Control)), tl.constexpr(layout.MOST_OWED)


@triton.jit
def _gradient(GRADIENT, TOUCHED, i, inside, WIDTH: tl.constexpr):
    """An embedding's rows are not read where they are known to be zero."""
    if TOUCHED is not None:
        inside &= tl.load(TOUCHED + i // WIDTH, inside, 0) != 0
    return tl.load(GRADIENT + i, inside, 0.0, eviction_policy=ONCE)


@triton.jit
def squares_kernel(GRADIENT, TOUCHED, OUT, size, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    total = tl.zeros((BLOCK,), OUT.dtype.element_ty)
    for block in range(tl.program_id(0), tl.cdiv(size, BLOCK), tl.num_programs(0)):
        i = tl.cast(block, tl.int64) * BLOCK + tl.arange(0, BLOCK)
        gradient = _gradient(GRADIENT, TOUCHED, i, i < size, WIDTH)
        total += gradient * gradient
    tl.store(OUT + tl.program_id(0), tl.sum(total))


def _row_width(gradient: Tensor, touched: Tensor | None) -> int:
    return 0 if touched is None else len(gradient) // len(touched)


def sum_squares(gradient: Tensor, touched: Tensor | None, out: Tensor) -> None:
    grid = (min(len(out), triton.cdiv(len(gradient), 2048)),)
    squares_kernel[grid](gradient, touched, out, len(gradient), _row_width(gradient, touched), 2048)


@triton.jit
def judge_kernel(
    CONTROL, COST, SQUARES, LOG, GROUPS: tl.constexpr, PARTS: tl.constexpr, LOG_ROWS: tl.constexpr,
    SCALES_LOSS: tl.constexpr, GROWTH_INTERVAL: tl.constexpr, SMALLEST_SCALE: tl.constexpr, LARGEST_SCALE: tl.constexpr,
):  # fmt: skip
    cost, scale = tl.load(COST), tl.load(CONTROL + LOSS_SCALE)
    streak, attempted = tl.load(CONTROL + CLEAN_STREAK), tl.load(CONTROL + ATTEMPTED)
    applied, healthy = tl.load(CONTROL + APPLIED), tl.load(CONTROL + FAILED) == 0
    squares = tl.zeros((PARTS,), tl.float64)
    for group in tl.static_range(GROUPS):
        squares += tl.load(SQUARES + group * PARTS + tl.arange(0, PARTS)).to(tl.float64)
    norm = tl.sqrt(tl.sum(squares)) / scale
    healthy &= tl.abs(cost) < float("inf")
    apply = healthy & (norm < float("inf"))
    skip = healthy & ~apply & (scale > SMALLEST_SCALE)
    streak = tl.where(apply, streak + 1, 0.0)
    grow = (streak >= GROWTH_INTERVAL) & (scale < LARGEST_SCALE) & SCALES_LOSS
    divisor = scale * tl.maximum((norm + 1e-6) / tl.load(CONTROL + CLIP_NORM), 1.0)
    applied += apply.to(tl.float64)
    mean_weight = 1 - tl.exp(tl.maximum(applied, 1.0) * tl.log(tl.load(CONTROL + BETA1)))
    variance_weight = 1 - tl.exp(tl.maximum(applied, 1.0) * tl.log(tl.load(CONTROL + BETA2)))
    tl.debug_barrier()
    tl.store(CONTROL + LOSS_SCALE, tl.where(skip, scale / 2, tl.where(grow, scale * 2, scale)))
    tl.store(CONTROL + CLEAN_STREAK, tl.where(grow, 0.0, streak))
    tl.store(CONTROL + APPLIED, applied)
    tl.store(CONTROL + ATTEMPTED, attempted + 1)
    tl.store(CONTROL + FAILED, tl.where(apply | skip, 0.0, 1.0))
    tl.store(CONTROL + APPLY, apply.to(tl.float64))
    tl.store(CONTROL + GRADIENT_FACTOR, 1 / divisor)
    lr, history = tl.load(CONTROL + LR), CONTROL + HISTORY + applied.to(tl.int64) % MOST_OWED * 3
    tl.store(history, lr / mean_weight, apply)
    tl.store(history + 1, 1 / tl.sqrt(variance_weight), apply)
    tl.store(history + 2, 1 - lr * tl.load(CONTROL + WEIGHT_DECAY), apply)
    row = LOG + attempted.to(tl.int64) % LOG_ROWS * 4
    tl.store(row, cost)
    tl.store(row + 1, norm)
    tl.store(row + 2, scale)
    tl.store(row + 3, tl.where(apply, 0.0, tl.where(skip, 1.0, 2.0)))  # layout.Outcome


def judge_update_(control: Tensor, cost: Tensor, squares: Tensor, log: Tensor, scales_loss: bool) -> None:
    judge_kernel[(1,)](
        control, cost, squares, log, *squares.shape, len(log), scales_loss,
        layout.GROWTH_INTERVAL, layout.SMALLEST_SCALE, layout.LARGEST_SCALE,
    )  # fmt: skip

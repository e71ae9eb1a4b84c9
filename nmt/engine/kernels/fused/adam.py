"""AdamW. Most of an embedding's rows have no gradient in a given update, so theirs are put off and made together.

The arithmetic is the same, but such a row is read and written once in `MOST_OWED` updates.
"""

import triton
import triton.language as tl
from torch import Tensor

from nmt.engine.kernels import layout
from nmt.engine.kernels.fused.common import ONCE
from nmt.engine.kernels.fused.optimizer import APPLIED, APPLY, BETA1, BETA2, EPS, GRADIENT_FACTOR, HISTORY, MOST_OWED


@triton.jit
def _update(BUFFERS, COPY, CONTROL, i, inside, updates, has_gradient):
    """Give the values at `i` the latest so many updates. Only the last can have a gradient.

    Each stream is read once, so none of them may push the weights that a pass needs out of the cache.
    """
    MASTER, GRADIENT, MEAN, VARIANCE = BUFFERS
    real: tl.constexpr = MASTER.dtype.element_ty
    mean = tl.load(MEAN + i, inside, 0.0, eviction_policy=ONCE)
    variance = tl.load(VARIANCE + i, inside, 0.0, eviction_policy=ONCE)
    weight = tl.load(MASTER + i, inside, 0.0, eviction_policy=ONCE)
    last_gradient = tl.load(GRADIENT + i, inside, 0.0, eviction_policy=ONCE) if has_gradient else tl.zeros_like(mean)
    last_gradient *= tl.load(CONTROL + GRADIENT_FACTOR).to(real)
    mean_share, variance_share = (1 - tl.load(CONTROL + BETA1)).to(real), (1 - tl.load(CONTROL + BETA2)).to(real)
    eps, applied = tl.load(CONTROL + EPS).to(real), tl.load(CONTROL + APPLIED).to(tl.int64)
    for update in range(updates):
        history = CONTROL + HISTORY + (applied - updates + 1 + update) % MOST_OWED * 3
        gradient = tl.where((update == updates - 1) & has_gradient, last_gradient, 0.0)
        mean += mean_share * (gradient - mean)
        variance += variance_share * (gradient * gradient - variance)
        spread = tl.sqrt(variance) * tl.load(history + 1).to(real) + eps
        weight = weight * tl.load(history + 2).to(real) - tl.load(history).to(real) * mean / spread
    tl.store(MEAN + i, mean, inside, eviction_policy=ONCE)
    tl.store(VARIANCE + i, variance, inside, eviction_policy=ONCE)
    tl.store(MASTER + i, weight, inside, eviction_policy=ONCE)
    if COPY is not None:
        tl.store(COPY + i, weight, inside)


@triton.jit
def adam_kernel(BUFFERS, COPY, CONTROL, size, BLOCK: tl.constexpr):
    if tl.load(CONTROL + APPLY) != 0:
        i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
        _update(BUFFERS, COPY, CONTROL, i, i < size, 1, True)


@triton.jit
def _update_row(BUFFERS, CONTROL, row, updates, has_gradient, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    for first in range(0, WIDTH, BLOCK):
        n = first + tl.arange(0, BLOCK)
        _update(BUFFERS, None, CONTROL, row.to(tl.int64) * WIDTH + n, n < WIDTH, updates, has_gradient)


@triton.jit
def embedding_adam_kernel(BUFFERS, TOUCHED, OWED, CONTROL, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """A block has `MOST_OWED` rows, far apart since frequent words lie together. It is the turn of one of them."""
    if tl.load(CONTROL + APPLY) != 0:
        own = tl.arange(0, MOST_OWED)
        rows, turn = tl.program_id(0) + own * tl.num_programs(0), tl.load(CONTROL + APPLIED).to(tl.int64) % MOST_OWED
        touched, owed = tl.load(TOUCHED + rows) != 0, tl.load(OWED + rows) + 1
        due = touched | (own == turn)
        tl.debug_barrier()  # every warp has read what is owed
        tl.store(OWED + rows, tl.where(due, 0, owed))
        for _ in range(tl.sum(due.to(tl.int32))):
            chosen = own == tl.max(tl.where(due, own, 0))
            row, updates = tl.sum(tl.where(chosen, rows, 0)), tl.sum(tl.where(chosen, owed, 0))
            _update_row(BUFFERS, CONTROL, row, updates, tl.sum((chosen & touched).to(tl.int32)) > 0, WIDTH, BLOCK)
            due &= ~chosen


@triton.jit
def catch_up_kernel(BUFFERS, OWED, CONTROL, IDS, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0) if IDS is None else tl.load(IDS + tl.program_id(0))
    if row >= 0:
        owed = tl.atomic_xchg(OWED + row, 0, sem="relaxed")  # of the blocks that have this word, one gets the work
        if owed > 0:
            _update_row(BUFFERS, CONTROL, row, owed, False, WIDTH, BLOCK)


def _by_row(group: layout.AdamGroup, rows: int) -> dict[str, int]:
    width = len(group.master) // rows
    block = min(triton.next_power_of_2(width), 1024)
    return {"WIDTH": width, "BLOCK": block, "num_warps": max(block // 128, 1)}


def adam_(group: layout.AdamGroup, control: Tensor) -> None:
    if group.owed is None:
        size = len(group.master)
        adam_kernel[(triton.cdiv(size, 1024),)](group[:4], group.copy, control, size, 1024, num_warps=8)
    else:
        rows = len(group.owed)  # padded, and so a multiple of MOST_OWED
        grid = (rows // layout.MOST_OWED,)
        embedding_adam_kernel[grid](group[:4], group.touched, group.owed, control, **_by_row(group, rows))


def catch_up_(group: layout.AdamGroup, control: Tensor, ids: Tensor | None) -> None:
    assert group.owed is not None
    rows = len(group.owed)
    catch_up_kernel[(rows if ids is None else len(ids),)](group[:4], group.owed, control, ids, **_by_row(group, rows))

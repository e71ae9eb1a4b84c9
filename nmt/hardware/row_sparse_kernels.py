"""Triton kernels for row-sparse addition.

A few thousand rows move in less time than Python takes to launch a kernel, so the design counts launches:
one in place, and two into a new output, with one wait for the row count that overlaps the second.
"""

import threading
from typing import Any

import torch
import triton
import triton.language as tl

TILE = 128  # places in the merged id list that one program plans
BLOCK_BYTES = 8192  # of values that one program moves


@triton.jit(do_not_specialize=["lhs_ids", "rhs_ids", "n", "m"])
def _plan(lhs_ids, rhs_ids, buffer, finished, row_count, n: tl.int64, m: tl.int64, TILE: tl.constexpr):
    """Merge the id lists, lhs first on a tie, and note for each place which rows it sums and where they go.

    `buffer` is [output ids | lhs row | rhs row | rank in its tile | first output row of each tile].
    A row of -1 is absent. The second of two equal ids has both absent, since the first sums them.
    """
    places = n + m
    tile = tl.program_id(0).to(tl.int64)
    place = tile * TILE + tl.arange(0, TILE)
    inside = place < places

    # Bisect for i, the number of lhs ids before this place.
    i, high = tl.maximum(place - m, 0), tl.minimum(place, n)
    span = tl.minimum(n, m)
    while span > 0:
        searching = i < high
        middle = (i + high) >> 1
        before = tl.load(lhs_ids + middle, searching, 0) <= tl.load(rhs_ids + (place - 1 - middle), searching, 0)
        i = tl.where(searching & before, middle + 1, i)
        high = tl.where(searching & ~before, middle, high)
        span = span >> 1
    j = place - i

    has_lhs, has_rhs = inside & (i < n), inside & (j < m)
    lhs_id, rhs_id = tl.load(lhs_ids + i, has_lhs, -1), tl.load(rhs_ids + j, has_rhs, -1)
    repeated = tl.load(lhs_ids + (i - 1), inside & (i > 0), -1) == rhs_id
    takes_lhs = has_lhs & (~has_rhs | (lhs_id <= rhs_id))
    takes_rhs = has_rhs & (~has_lhs | (rhs_id <= lhs_id)) & ~repeated
    kept = (takes_lhs | takes_rhs).to(tl.int32)
    tl.store(buffer + places + place, tl.where(takes_lhs, i, -1), inside)
    tl.store(buffer + 2 * places + place, tl.where(takes_rhs, j, -1), inside)
    tl.store(buffer + 3 * places + place, tl.cumsum(kept, 0) - kept, inside)
    starts = buffer + 4 * places
    tl.store(starts + tile, tl.sum(kept, 0))

    # Whichever program finishes last turns the tiles' counts into starts, so none waits for another.
    tl.debug_barrier()
    tiles = tl.num_programs(0)
    if tl.atomic_add(finished, 1, sem="acq_rel") == tiles - 1:
        total = tl.zeros((), tl.int64)
        done = 0
        while done < tiles:
            which = done + tl.arange(0, TILE)
            counts = tl.load(starts + which, which < tiles, 0, volatile=True)
            tl.store(starts + which, total + tl.cumsum(counts, 0) - counts, which < tiles)
            total += tl.sum(counts, 0)
            done += TILE
        tl.store(finished, 0)
        tl.store(row_count, total)


@triton.jit(do_not_specialize=["lhs_ids", "rhs_ids", "places"])
def _gather(
    lhs_ids, rhs_ids, lhs, rhs, buffer, out, places: tl.int64,
    SIGN: tl.constexpr, TILE: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Write the ids and values that `_plan` laid out."""
    place, column, first = _block(WIDTH, ROWS, COLUMNS)
    inside = place < places
    i = tl.load(buffer + places + place, inside, -1)
    j = tl.load(buffer + 2 * places + place, inside, -1)
    row = tl.load(buffer + 3 * places + place, inside, 0) + tl.load(buffer + 4 * places + place // TILE, inside, 0)
    kept = (i >= 0) | (j >= 0)
    row_id = tl.maximum(tl.load(lhs_ids + i, i >= 0, -1), tl.load(rhs_ids + j, j >= 0, -1))
    a = tl.load(lhs + i * WIDTH + column, (i >= 0) & (column < WIDTH), 0.0)
    b = tl.load(rhs + j * WIDTH + column, (j >= 0) & (column < WIDTH), 0.0)
    tl.store(out + row * WIDTH + column, a + b if SIGN > 0 else a - b, kept & (column < WIDTH))
    tl.store(buffer + row, row_id, kept & first)


@triton.jit(do_not_specialize=["rows", "count"])
def _scatter(
    target, rows, values, count: tl.int64,
    SIGN: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """target[rows] += SIGN * values. The rows are distinct, so it needs no atomics."""
    i, column, _ = _block(WIDTH, ROWS, COLUMNS)
    inside = (i < count) & (column < WIDTH)
    b = tl.load(values + i * WIDTH + column, inside)
    at = target + tl.load(rows + i, i < count, 0) * WIDTH + column
    a = tl.load(at, inside)
    tl.store(at, a + b if SIGN > 0 else a - b, inside)


@triton.jit
def _block(WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """This program's rows [ROWS, 1] and columns [1, COLUMNS], and whether those are the first columns."""
    across: tl.constexpr = (WIDTH + COLUMNS - 1) // COLUMNS
    program = tl.program_id(0).to(tl.int64)
    rows = program // across * ROWS + tl.arange(0, ROWS)
    columns = program % across * COLUMNS + tl.arange(0, COLUMNS)
    return rows[:, None], columns[None, :], (program % across + 0 * rows)[:, None] == 0


class _Launcher:
    """Calls a kernel's compiled form directly: Triton's own dispatch takes longer than these kernels run."""

    def __init__(self, kernel: Any, *constants: int) -> None:
        self.kernel, self.constants, self.compiled = kernel, constants, None

    def __call__(self, programs: int, tensors: tuple[torch.Tensor, ...], *sizes: int) -> None:
        if self.compiled is None:  # and always under Triton's interpreter, which compiles nothing
            self.compiled = self.kernel[(programs,)](*tensors, *sizes, *self.constants)
        else:  # given a tensor rather than its address, Triton would ask the driver about it
            self.compiled[programs, 1, 1](*map(torch.Tensor.data_ptr, tensors), *sizes, *self.constants)


class _Kernels:
    """The kernels for one device, dtype, width, sign and alignment: all that their compiled code depends on."""

    def __init__(self, values: torch.Tensor, sign: int) -> None:
        self.width = values.shape[1]
        block = BLOCK_BYTES // values.itemsize
        columns = min(triton.next_power_of_2(self.width), block)
        self.rows, self.across = min(block // columns, TILE), triton.cdiv(self.width, columns)
        self.plan = _Launcher(_plan, TILE)
        self.gather = _Launcher(_gather, sign, TILE, self.width, self.rows, columns)
        self.scatter = _Launcher(_scatter, sign, self.width, self.rows, columns)
        self.finished = torch.zeros(1, dtype=torch.int32, device=values.device)
        # The GPU writes the count straight into host memory, which saves a copy.
        self.row_count = torch.zeros(1, dtype=torch.int64, device="cpu", pin_memory=values.is_cuda)
        self.planned = torch.Event(values.device) if values.is_cuda else None

    def programs(self, rows: int) -> int:
        return -(-rows // self.rows) * self.across


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.kernels: dict[tuple, _Kernels] = {}


_thread = _PerThread()  # a thread has one plan in flight at most, so its counters can be reused


def _kernels(a: torch.Tensor, b: torch.Tensor, sign: int) -> _Kernels:
    key = a.get_device(), a.dtype, a.shape[1], sign, a.data_ptr() % 16, b.data_ptr() % 16
    if (kernels := _thread.kernels.get(key)) is None:
        kernels = _thread.kernels[key] = _Kernels(a, sign)
    return kernels


def merge(
    lhs_ids: torch.Tensor, lhs: torch.Tensor, rhs_ids: torch.Tensor, rhs: torch.Tensor, sign: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Ids and values of lhs + sign * rhs. They keep buffers with room for both sides' rows."""
    if lhs.is_cuda and lhs.get_device() != torch.cuda.current_device():
        with torch.cuda.device(lhs.device):
            return merge(lhs_ids, lhs, rhs_ids, rhs, sign)
    kernels = _kernels(lhs, rhs, sign)
    n, m = lhs_ids.numel(), rhs_ids.numel()
    tiles = -(-(n + m) // TILE)
    buffer = lhs_ids.new_empty(4 * (n + m) + tiles)
    kernels.plan(tiles, (lhs_ids, rhs_ids, buffer, kernels.finished, kernels.row_count), n, m)
    if kernels.planned is not None:
        kernels.planned.record()
    out = lhs.new_empty(n + m, kernels.width)
    kernels.gather(kernels.programs(n + m), (lhs_ids, rhs_ids, lhs, rhs, buffer, out), n + m)
    if kernels.planned is not None:
        kernels.planned.synchronize()
    count = int(kernels.row_count.item())
    return buffer.resize_(count), out.resize_(count, kernels.width)  # quicker than slicing, and as free of copies


def scatter(target: torch.Tensor, rows: torch.Tensor, values: torch.Tensor, sign: int) -> None:
    """target[rows] += sign * values, for distinct rows."""
    if target.is_cuda and target.get_device() != torch.cuda.current_device():
        with torch.cuda.device(target.device):
            return scatter(target, rows, values, sign)
    kernels, count = _kernels(target, values, sign), rows.numel()
    return kernels.scatter(kernels.programs(count), (target, rows, values), count)

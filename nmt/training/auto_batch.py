"""batch_size=auto: the largest batch that fits."""

import gc
from collections.abc import Callable

import torch

from nmt.measure.cgroup import free_memory_bytes
from nmt.measure.memory import held_bytes, out_of_memory, peak_memory_bytes
from nmt.measure.record import GB

MOST_ROWS = 65_535  # sentences in one pass: the limit of a CUDA grid's second axis
GPU_HEADROOM = 0.03  # for CUDA graphs, and for the allocator's splitting under other shapes
CPU_HEADROOM = 0.1


def largest_rows(rehearse: Callable[[int], None], device: torch.device, limit_gb: float | None) -> int:
    """`rehearse(rows)` builds a trainer and runs its largest shape. If not even one sentence fits, this gives 1."""
    limit = limit_gb * GB if limit_gb else float("inf")
    if device.type == "cuda":
        free = torch.cuda.mem_get_info(device)[0]
        # Graphs live outside torch's allocator, so they count against the card but not against the limit.
        return _by_bisection(rehearse, device, min(limit, free - GB) * (1 - GPU_HEADROOM))
    room = min(limit, free_memory_bytes() + held_bytes(device))
    return _by_extrapolation(rehearse, device, room * (1 - CPU_HEADROOM))


def _by_bisection(rehearse: Callable[[int], None], device: torch.device, room: float) -> int:
    def forget() -> None:
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)

    def fits(rows: int) -> bool:
        forget()
        try:
            rehearse(rows)
        except RuntimeError as error:
            if not out_of_memory(error, "", device):
                raise
            return False
        return peak_memory_bytes(device) <= room

    low, high = 1, MOST_ROWS + 1
    while high > max(low + 1, low * 1.01):
        middle = max(int((low * high) ** 0.5), low + 1)
        low, high = (middle, high) if fits(middle) else (low, middle)
    forget()
    return low


def _by_extrapolation(rehearse: Callable[[int], None], device: torch.device, room: float) -> int:
    """Running out of a host's memory cannot be caught, so follow the straight line through smaller batches."""
    rows, peaks = 1, []
    while True:
        rehearse(rows)
        gc.collect()
        peaks.append(peak_memory_bytes(device))
        if len(peaks) > 1:
            each = max(peaks[-1] - peaks[-2], 1) / (rows / 2)
            most = rows + int((room - peaks[-1]) / each)
            # Once the growth is this large, the allocator's noise no longer tilts the line.
            if most < 2 * rows or peaks[-1] - peaks[0] > (room - peaks[0]) / 5 or rows > MOST_ROWS / 2:
                return min(max(most, 1), MOST_ROWS)
        rows *= 2

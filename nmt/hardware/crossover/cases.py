"""(3k x 4k) times (4k x 6k) at growing k, on the CPU and on the GPU with and without transfers."""

import time
from collections.abc import Iterator
from dataclasses import replace

import torch

from nmt.hardware.case import CPU, Case, Timing, time_calls
from nmt.hardware.config import BenchConfig
from nmt.hardware.operands import product_error, sides, size_in_bytes
from nmt.hardware.products import Shape, elements, one_matmul, operands, product_case

BURST = 8192, 8192, 8192
BURST_PRECISIONS = ("fp16", "bf16", "tf32", "fp32", "fp64")
REST_S = 0.3


def cases(config: BenchConfig, chosen: torch.device) -> Iterator[Case]:
    if chosen.type == "cuda":  # first, while the card is cool
        for precision in BURST_PRECISIONS:
            yield product_case(BURST, f"burst_{precision}", _burst, chosen, precision)
    shapes = [(3 * k, 4 * k, 6 * k) for k in config.chosen_sizes]
    for device, precision in sides(chosen, config.precision):
        for shape in shapes:
            yield product_case(shape, device.type, one_matmul, device, precision)
    if chosen.type == "cuda":
        for shape in shapes:
            case = product_case(shape, "cuda_with_transfers", _with_transfers, chosen, config.precision)
            yield replace(case, host_bytes=size_in_bytes(elements(shape), config.precision))


def _with_transfers(shape: Shape, precision: str, device: torch.device, budget: float) -> Timing:
    """From ordinary host memory and back to it. The last copy waits for the GPU."""
    a, b = operands(shape, precision, CPU)
    out = a.new_empty(len(a), b.shape[1])
    return time_calls(lambda: out.copy_(a.to(device) @ b.to(device)), product_error(a, b), device, budget)


def _burst(shape: Shape, precision: str, device: torch.device, budget: float) -> Timing:
    """A few queued products after a rest: what the card does before its power limit lowers its clock."""
    a, b = operands(shape, precision, device)
    error = product_error(a, b)
    time.sleep(REST_S)
    return time_calls(lambda: a @ b, error, device, budget)

"""One matrix product, as `shapes` and `crossover` both time it."""

from collections.abc import Callable
from functools import partial

import torch

from nmt.hardware.case import Case, Timing, time_calls
from nmt.hardware.operands import fastest_matmul, product_error, random_matrix, size_in_bytes
from nmt.measure.timer import synchronize

Shape = tuple[int, int, int]  # (m x k) times (k x n)
Method = Callable[[Shape, str, torch.device, float], Timing]


def elements(shape: Shape) -> int:
    m, k, n = shape
    return m * k + k * n + m * n


def product_case(shape: Shape, name: str, method: Method, device: torch.device, precision: str) -> Case:
    m, k, n = shape
    return Case(
        f"{m}x{k}x{n}",
        name,
        device,
        precision,
        partial(method, shape, precision, device),
        labels={"shape": list(shape)},
        host_bytes=size_in_bytes(elements(shape), precision) if device.type == "cpu" else 0,
        flops=2 * m * k * n,
    )


def operands(shape: Shape, precision: str, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    m, k, n = shape
    return random_matrix(m, k, precision, device), random_matrix(k, n, precision, device)


def one_matmul(shape: Shape, precision: str, device: torch.device, budget: float) -> Timing:
    """What a caller waits for: the call from Python, the new output and, on a GPU, the launch and the wait."""
    a, b = operands(shape, precision, device)
    way, matmul = fastest_matmul(a, b)

    def multiply_and_wait() -> torch.Tensor:
        product = matmul(a, b)
        synchronize(device)
        return product

    timing = time_calls(multiply_and_wait, product_error(a, b), device, budget)
    timing.facts["matmul"] = way
    return timing

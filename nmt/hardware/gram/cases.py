"""sum(A A^T) by the full product: the whole job from cold, as it was published, and the warm computation."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import torch

from nmt.hardware.case import CPU, Case, Timing, time_calls
from nmt.hardware.config import BenchConfig
from nmt.hardware.operands import exact, fastest_matmul, relative_error, sides, size_in_bytes
from nmt.measure.device import PRECISIONS, select_device, select_precision
from nmt.measure.memory import limit_memory
from nmt.measure.peaks import Matmul, matmuls
from nmt.measure.timer import mark

ROWS_AT_A_TIME = 1024


def cases(config: BenchConfig, chosen: torch.device) -> Iterator[Case]:
    for device, precision in sides(chosen, config.precision):
        for n in config.chosen_sizes:
            ways: dict[int, str] = {}  # the warm case tells the cold one which matmul is faster
            measures = {
                "warm": partial(_warm, n, precision, device, ways),
                "cold": partial(_cold, config, n, precision, device, ways),
            }
            for state, measure in measures.items():
                yield Case(
                    str(n),
                    f"{device.type}_{state}",
                    device,
                    precision,
                    measure,
                    labels={"n": n},
                    host_bytes=size_in_bytes(3 * n * n, precision) if device == CPU else 0,
                    flops=2 * n**3,
                    series=device.type,
                    runs_elsewhere=state == "cold",
                )


def _draw(n: int, precision: str, device: torch.device) -> torch.Tensor:
    return torch.rand(n, n, dtype=PRECISIONS[precision].compute, device=device)


def _gram_sum(a: torch.Tensor, matmul: Matmul) -> torch.Tensor:
    return matmul(a, a.T).sum(dtype=torch.promote_types(a.dtype, torch.float32))


def gram_error(a: torch.Tensor, total: torch.Tensor) -> float:
    """The sum of A A^T is also the squared length of A's column sums, which takes no product."""
    columns = torch.stack([part.sum(0, dtype=torch.float64) for part in a.split(ROWS_AT_A_TIME)]).sum(0)
    return relative_error(exact(total), np.square(exact(columns)).sum())


def _warm(n: int, precision: str, device: torch.device, ways: dict[int, str], budget: float) -> Timing:
    a = _draw(n, precision, device)
    ways[n], matmul = fastest_matmul(a, a.T)
    timing = time_calls(partial(_gram_sum, a, matmul), partial(gram_error, a), device, budget)
    timing.facts["matmul"] = ways[n]
    return timing


def _cold(
    config: BenchConfig, n: int, precision: str, device: torch.device, ways: dict[int, str], budget: float
) -> Timing:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])  # imports torch once, and touches no device
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(_whole_job, config, n, precision, str(device), ways.get(n, "torch.mm")).result()


def _whole_job(config: BenchConfig, n: int, precision: str, device_name: str, way: str) -> Timing:
    """In a new process: start the device and its libraries, draw A, multiply, sum and fetch the answer."""
    start = mark(CPU)
    device = select_device(device_name)
    select_precision(precision, device)
    if config.memory_limit_gb:
        limit_memory(device, config.memory_limit_gb)
    torch.manual_seed(config.seed)
    a = _draw(n, precision, device)
    total = _gram_sum(a, matmuls(device, a.dtype)[way]).cpu()
    seconds = mark(CPU).seconds_since(start)
    return Timing(seconds, gram_error(a, total), facts={"matmul": way})

"""The table of hardware benchmarks. Imports nothing slow.

Each is a folder here, with `cases.py` for what it measures and `report.py` for its section of the report.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

    from nmt.document.blocks import Block
    from nmt.hardware.case import Case
    from nmt.hardware.config import BenchConfig
    from nmt.measure.record import Record


@dataclass(frozen=True)
class Benchmark:
    folder: str
    sizes: tuple[int, ...]
    seconds: float  # a case's budget on the chosen device
    seconds_beside_gpu: float  # and on a CPU that runs for comparison

    def cases(self, config: "BenchConfig", device: "torch.device") -> "Iterator[Case]":
        return import_module(f"nmt.hardware.{self.folder}.cases").cases(config, device)

    def report(self, record: "Record") -> "list[Block]":
        return import_module(f"nmt.hardware.{self.folder}.report").blocks(record)


BENCHMARKS = {
    "gram": Benchmark("gram", (10_000, 20_000, 30_000), 50.0, 8.0),
    "shapes": Benchmark("shapes", (256, 512, 1024, 2048, 4096, 8192, 16384), 1.5, 0.5),
    "crossover": Benchmark(
        "crossover", (10, 15, 20, 30, 50, 70, 100, 200, 300, 500, 1000, 2000, 5000, 10_000), 12.0, 4.0
    ),
    "row_sparse": Benchmark("sparse_add", (40, 256), 8.0, 8.0),
}

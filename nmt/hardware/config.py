"""The settings of `nmt.bench`. Imports nothing slow."""

from dataclasses import dataclass, field

from nmt.checks import require_choice, require_positive, require_range
from nmt.config import RunConfig
from nmt.data.config import DataConfig
from nmt.errors import UserError
from nmt.hardware.benchmarks import BENCHMARKS

MAX_SIZE = 10**9


@dataclass
class BenchConfig(RunConfig):
    bench: str = "???"
    sizes: list[int] | None = None  # gram: n; shapes: n and m; crossover: k; row_sparse: batch sizes
    cell_seconds: float | None = None  # each case's time budget; unset: the benchmark's own
    rows: int = 1_000_000  # of row_sparse's matrices
    width: int = 512
    data: DataConfig = field(default_factory=DataConfig)  # whose batches give row_sparse its embedding gradients

    @property
    def kind(self) -> str:
        return self.bench

    @property
    def chosen_sizes(self) -> list[int]:
        return sorted(set(self.sizes or BENCHMARKS[self.bench].sizes))

    def budget(self, on_chosen_device: bool) -> float:
        benchmark = BENCHMARKS[self.bench]
        return self.cell_seconds or (benchmark.seconds if on_chosen_device else benchmark.seconds_beside_gpu)

    def validate(self) -> None:
        super().validate()
        require_choice(self, "bench", BENCHMARKS)
        require_positive(self, "cell_seconds")
        require_range(self, 1, MAX_SIZE, "rows", "width")
        if self.precision == "fp16_pure":
            raise UserError("precision=fp16_pure is a way to train. These operations have no master copy: use fp16.")
        if self.sizes is not None and not (
            self.sizes and all(isinstance(size, int) and 0 < size < MAX_SIZE for size in self.sizes)
        ):
            raise UserError(f"sizes must list whole numbers from 1 to below {MAX_SIZE:,}, not {self.sizes}.")
        if self.bench != "row_sparse":
            defaults = BenchConfig()
            for key in ("rows", "width", "data"):
                if getattr(self, key) != getattr(defaults, key):
                    raise UserError(f"{key} is a setting of bench=row_sparse. The size of {self.bench} is in sizes.")
        self.data.validate()

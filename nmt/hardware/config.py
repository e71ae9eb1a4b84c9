"""The settings of `nmt.bench`. Imports nothing slow."""

from dataclasses import dataclass, field

from nmt.checks import require_choice, require_positive, require_range
from nmt.config import RunConfig
from nmt.data.config import DataConfig
from nmt.errors import UserError

SIZES = {
    "gram": [10_000, 20_000, 30_000],
    "shapes": [256, 512, 1024, 2048, 4096, 8192, 16384],
    "crossover": [10, 15, 20, 30, 50, 70, 100, 200, 300, 500, 1000, 2000, 5000, 10_000],
    "row_sparse": [40, 256],
}
# Seconds a case: on the chosen device, and on a CPU that runs beside a GPU for comparison.
CELL_SECONDS = {"gram": (50.0, 8.0), "shapes": (1.5, 0.5), "crossover": (12.0, 4.0), "row_sparse": (8.0, 8.0)}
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
        return sorted(set(self.sizes or SIZES[self.bench]))

    def budget(self, on_chosen_device: bool) -> float:
        return self.cell_seconds or CELL_SECONDS[self.bench][0 if on_chosen_device else 1]

    def validate(self) -> None:
        super().validate()
        require_choice(self, "bench", SIZES)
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

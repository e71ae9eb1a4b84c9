"""The settings of a training run, with their defaults and checks. Imports nothing slow."""

import math
from dataclasses import dataclass, field

from nmt.checks import require_choice, require_device, require_positive, require_range
from nmt.data.config import DataConfig
from nmt.engine.config import OptimConfig
from nmt.errors import UserError
from nmt.measure.objective import OBJECTIVES
from nmt.measure.plan import PlanConfig
from nmt.model.families import DEFAULT_FAMILY
from nmt.model.family import ModelConfig

PRECISIONS = ("fp32", "tf32", "fp16", "bf16", "fp64", "fp16_pure")
BACKENDS = ("auto", "fused", "graphed", "explicit", "reference")
MAX_BEAM_SIZE = 1000


@dataclass
class ValidationConfig:
    every_steps: int | None = None  # unset: once an epoch
    beam_size: int = 5
    patience: int | None = None  # stop after this many validations without a better BLEU
    target_bleu: float | None = None  # report the training time needed to reach it


@dataclass
class CheckpointConfig:
    save: bool | None = None  # unset: on for text with any max_* limit, and with max_epochs
    every_seconds: float = 600.0
    min_seconds: float | None = None  # a run that has trained for less keeps no model


@dataclass
class RunConfig:
    """What training and the hardware benchmarks have in common."""

    device: str | None = None
    precision: str = "fp32"  # auto is fp16 on a GPU and fp32 on a CPU
    seed: int = 1
    memory_limit_gb: float | None = None
    timeout_seconds: float | None = None  # a sweep's cell is killed after this long

    def validate(self) -> None:
        require_device(self.device)
        require_choice(self, "precision", (*PRECISIONS, "auto"))
        require_positive(self, "memory_limit_gb", "timeout_seconds")
        require_range(self, 0, 2**31, "seed")


@dataclass
class TrainConfig(RunConfig):
    model: ModelConfig = field(default_factory=DEFAULT_FAMILY)
    data: DataConfig = field(default_factory=DataConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    validation: ValidationConfig = field(default_factory=ValidationConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    backend: str = "auto"
    batch_size: int | str = 40  # sentences an update over all ranks, or auto
    batch_tokens: int | None = None  # padded tokens a side; replaces batch_size
    accumulate: int = 1  # split each rank's share of a batch into this many passes
    max_steps: int | None = None
    max_seconds: float | None = None
    max_epochs: int | None = None
    resume: str | None = None
    init_from: str | None = None  # a model to start from, with its shape and tokenizers
    profile: bool = False
    objective: str = "rate"  # what a run hands to a sweeper
    plan: PlanConfig = field(default_factory=PlanConfig)

    @property
    def is_short_benchmark(self) -> bool:
        return self.max_steps is None and self.max_seconds is None and self.max_epochs is None

    @property
    def saves_checkpoints(self) -> bool:
        if self.checkpoint.save is not None:
            return self.checkpoint.save
        return self.max_epochs is not None or not (self.data.is_synthetic or self.is_short_benchmark)

    def keeps_model_after(self, training_seconds: float) -> bool:
        return self.saves_checkpoints and training_seconds >= (self.checkpoint.min_seconds or 0)

    def validate(self) -> None:
        super().validate()
        require_choice(self, "backend", BACKENDS)
        self.model.validate()
        require_choice(self, "optim.decay", ("none", "linear", "inverse_sqrt"))
        if self.batch_size != "auto" and (isinstance(self.batch_size, str) or self.batch_size < 1):
            raise UserError(f"batch_size must be a positive whole number or auto, not {self.batch_size}.")
        require_positive(self, "batch_tokens", "accumulate")
        require_positive(self, "max_steps", "max_seconds", "max_epochs", "checkpoint.every_seconds")
        require_positive(self, "optim.lr", "optim.eps", "optim.clip_norm")
        require_positive(self, "validation.every_steps", "validation.patience")
        require_range(self, 1, MAX_BEAM_SIZE + 1, "validation.beam_size")
        require_range(self, 0, 1, "optim.label_smoothing", "optim.beta1", "optim.beta2")
        require_range(self, 0, math.inf, "optim.weight_decay", "optim.warmup_steps", "checkpoint.min_seconds")
        require_range(self, 0, 100, "validation.target_bleu")
        if self.batch_size == "auto" and self.batch_tokens:
            raise UserError("batch_size=auto counts sentences, so it cannot be combined with batch_tokens.")
        if self.optim.decay == "linear" and self.is_short_benchmark:
            raise UserError("optim.decay=linear needs max_steps, max_epochs or max_seconds, to know where it ends.")
        if self.optim.decay == "inverse_sqrt" and not self.optim.warmup_steps:
            raise UserError("optim.decay=inverse_sqrt needs optim.warmup_steps, which sets its time scale.")
        self.data.validate()
        self.plan.validate()
        if self.init_from == "":
            raise UserError("init_from is empty. Give it a value, or leave it out.")
        self._require_measurable_objective()

    def _require_measurable_objective(self) -> None:
        require_choice(self, "objective", OBJECTIVES)
        if self.objective != "rate" and (self.is_short_benchmark or not self.data.has_validation_set):
            raise UserError(f"objective={self.objective} needs a validation set, and one of the max_* limits.")
        if self.objective == "time_to_bleu" and self.validation.target_bleu is None:
            raise UserError("objective=time_to_bleu needs validation.target_bleu.")

"""The one result record, `result.json`, for training runs and hardware benchmarks alike."""

import json
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from nmt.errors import UserError
from nmt.files import atomic_write
from nmt.measure.conform import require_type

SCHEMA = 2
FILE_NAME = "result.json"
GB = 2**30  # as a card's memory is sold

Status = Literal["ok", "nan", "diverged", "oom", "error", "interrupted", "skipped"]


@dataclass
class Failure:
    """Why a run has no figure. `message` is a whole explanation; the rest is for programs."""

    message: str
    remedy: str | None = None
    phase: str | None = None
    step: int | None = None
    module: str | None = None
    tensor: str | None = None
    requested_bytes: int | None = None
    held_bytes: int | None = None
    held_by_others_bytes: int | None = None


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass
class Record:
    """None means unknown. Only a run that trained to its end has rates."""

    status: Status
    config: dict[str, Any]
    machine: dict[str, Any]
    schema: int = SCHEMA
    kind: str = "train"  # or the name of a hardware benchmark
    failure: Failure | None = None
    warnings: list[str] = field(default_factory=list)
    disturbed: str | None = None  # a sentence saying what else was using the hardware
    date: str | None = field(default_factory=_now)
    command: str | None = None  # as it was typed

    # What really ran
    device: str | None = None
    precision: str | None = None
    emulated: bool = False  # this processor has no arithmetic of that precision
    backend: str | None = None
    batch_size: int | None = None
    ranks: int = 1
    parameters: int | None = None
    corpus: dict[str, Any] | None = None  # name, fingerprint, source_vocab_size, target_vocab_size, dropped, held_out
    origin: dict[str, str] | None = None  # with init_from: the path and sha256 of the model that it started from
    pairs_kept: int | None = None
    pairs_dropped: int | None = None

    # Speed
    sentences_per_s: float | None = None
    sentences_per_s_ci95: list[float] | None = None  # [low, high]
    source_tokens_per_s: float | None = None
    target_tokens_per_s: float | None = None
    padding_share: float | None = None
    step_ms: dict[str, float] | None = None  # p50, p90, p99
    data_wait_share: float | None = None
    gpu_busy_share: float | None = None
    host_bound: bool = False  # the GPU spent much of its time waiting for the host
    model_tflops: float | None = None
    flops_per_update: float | None = None
    bytes_per_update: float | None = None  # the least memory traffic that an update needs
    peak_tflops: float | None = None  # this device's matmul peak at this precision
    peak_bytes_per_s: float | None = None
    rank_sentences_per_s: list[float] | None = None
    communication_share: float | None = None
    windows: list[dict[str, float]] = field(default_factory=list)  # raw samples: sentences, seconds

    # Cost
    peak_memory_bytes: int | None = None
    joules_per_sentence: float | None = None
    startup_s: float | None = None
    training_s: float | None = None

    # Learning
    steps: int | None = None
    skipped_steps: int | None = None
    first_loss: float | None = None
    last_loss: float | None = None
    last_loss_updates: int | None = None  # how many updates `last_loss` is the mean of
    curve: list[dict[str, Any]] = field(default_factory=list)  # each validation: step, seconds, bleu, loss
    valid_bleu: float | None = None
    bleu: float | None = None
    chrf: float | None = None
    bleu_signature: str | None = None
    seconds_to_target_bleu: float | None = None

    measurements: list[dict[str, Any]] = field(default_factory=list)  # a hardware benchmark's rows

    def __post_init__(self) -> None:
        self.folder: Path | None = None  # where it was last saved or loaded; not stored

    def save(self, folder: Path) -> None:
        with atomic_write(folder / FILE_NAME) as file:
            file.write(json.dumps(asdict(self) | {"schema": SCHEMA}, indent=1, allow_nan=False).encode())
        self.folder = folder

    @classmethod
    def load(cls, folder: Path | str) -> "Record":
        folder = Path(folder)
        path = folder / FILE_NAME
        try:
            fields = json.loads(path.read_bytes())
            if fields["schema"] > SCHEMA:
                raise UserError(f"{path} has schema {fields['schema']}, from a newer release. Upgrade to read it.")
            record = cls.from_fields(fields)
        except (OSError, ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
            raise UserError(f"{path} is not a readable result: {error}") from error
        record.folder = folder
        return record

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "Record":
        """From a decoded result.json. Raises ValueError or TypeError for one that is damaged."""
        require_type(fields, cls, "result")
        require_type(fields, _Contents, "result")
        record = cls(**fields)
        record.failure = Failure(**fields["failure"]) if record.failure is not None else None
        record.date = fields.get("date")  # schema 1 has none, and today's would be wrong
        _require_figure(record.sentences_per_s, record.sentences_per_s_ci95)
        for row in record.measurements:
            _require_figure(row["seconds"] or 0 if row["status"] == "ok" else None, row["seconds_ci95"])
        if record.ranks < 1 or any(window["seconds"] <= 0 for window in record.windows):
            raise ValueError("its ranks and its windows' seconds must be positive")
        return record


def _require_figure(value: float | None, interval: list[float] | None) -> None:
    low, high = interval or (value, value)
    if value is not None and not (value > 0 and 0 <= (low or 0) <= (high or 0)):
        raise ValueError(f"{value}, with the interval {interval}, cannot be a measurement")


# What readers rely on inside the record's dictionaries.


class _Machine(TypedDict, total=False):
    device_name: str | None
    memory_bytes: int | None
    device_memory_bytes: int | None
    versions: dict[str, str | None]


class _Corpus(TypedDict):
    name: str
    fingerprint: str
    source_vocab_size: NotRequired[int]
    target_vocab_size: NotRequired[int]
    dropped: NotRequired[dict[str, int]]
    held_out: NotRequired[dict[str, str]]


class _Window(TypedDict):
    seconds: float
    updates: float


class _Validation(TypedDict):
    seconds: float
    bleu: float


class _Row(TypedDict):
    case: str
    status: Status
    seconds: float | None
    seconds_ci95: list[float] | None


class _Contents(TypedDict, total=False):
    machine: _Machine
    corpus: _Corpus | None
    windows: list[_Window]
    curve: list[_Validation]
    measurements: list[_Row]

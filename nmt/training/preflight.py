"""What a run can know, and should say, before its slow work."""

import logging
import math
from contextlib import suppress
from pathlib import Path

import torch

from nmt.config import TrainConfig
from nmt.data.corpus import Corpus
from nmt.errors import UserError
from nmt.files import checkpoint_path
from nmt.measure import phase
from nmt.measure.cgroup import usable_memory_bytes
from nmt.measure.device import Precision
from nmt.measure.record import GB, Failure, Record
from nmt.training.health import TrainingFailed
from nmt.training.ranks import Team
from nmt.training.state import State

COPIES_OF_THE_WEIGHTS = 4  # themselves, their gradient and Adam's two moments

log = logging.getLogger(__name__)


def announce_saving(config: TrainConfig) -> None:
    least = config.checkpoint.min_seconds
    remedy = "checkpoint.min_seconds=0" if config.saves_checkpoints else "checkpoint.save=true"
    if not config.keeps_model_after(config.max_seconds or math.inf):
        log.warning(f"This run will keep no model. {remedy} keeps one.")
    elif least and config.max_seconds is None:
        log.warning(f"This run will keep no model unless it trains for {least:g} s. {remedy} keeps one.")


def require_same_corpus(corpus: Corpus, team: Team) -> None:
    """This is also where the ranks wait for the slowest to prepare it."""
    fingerprints = team.gather(corpus.fingerprint, patiently=True)
    if other := [rank for rank, fingerprint in enumerate(fingerprints) if fingerprint != fingerprints[0]]:
        raise UserError(f"Rank {other[0]} has another corpus than rank 0. Give every node the same files.")


def lack_of_search(config: TrainConfig, corpus: Corpus) -> str | None:
    """For a model that cannot translate: what the run must do without. Refuses settings that depend on BLEU."""
    if config.is_short_benchmark or not (corpus.valid or corpus.test):
        return None
    cause = "The model has no start and step methods, so it cannot translate"
    needs = {
        "validation.patience": config.validation.patience is not None,
        "validation.target_bleu": config.validation.target_bleu is not None,
        "objective": config.objective != "rate",
    }
    if keys := [key for key, is_needed in needs.items() if is_needed]:
        raise UserError(f"{cause}, and {keys[0]} needs BLEU. Add those methods, or leave out that setting.")
    log.warning(note := f"{cause}: it is neither validated nor tested, and its last weights stand for its best.")
    return note


def require_work_left(config: TrainConfig, state: State, corpus: Corpus) -> None:
    """A run that was stopped after its last update has yet to validate, test and report."""
    if config.resume and state.has_finished(config, len(corpus)) and _has_reported(Path(config.resume)):
        raise UserError(
            f"{config.resume} has finished, after {state.steps:,} updates. "
            "To train on, raise its max_steps, max_epochs, max_seconds or validation.patience."
        )


def require_judge_for_best(config: TrainConfig, corpus: Corpus) -> None:
    """Nothing could replace an old best.pt, and it would stand for the run however long that trained on."""
    if config.resume and not corpus.valid and (best := checkpoint_path(Path(config.resume), "best")).exists():
        raise UserError(
            f"Without a validation set, no later weights could replace {best}. "
            "Keep a validation set, or move that file away so that the last weights stand for the run."
        )


def _has_reported(folder: Path) -> bool:
    with suppress(UserError):
        return Record.load(folder).status == "ok"
    return False


def require_room_for(parameters: int, precision: Precision, device: torch.device, limit_gb: float | None) -> None:
    """Initialising a model that can never fit would take minutes."""
    needed = parameters * COPIES_OF_THE_WEIGHTS * precision.master.itemsize
    memory = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else usable_memory_bytes()
    room = min(memory, (limit_gb or math.inf) * GB)
    if needed > room:
        limit = f"the {memory / GB:.1f} GB that there are" if room == memory else f"memory_limit_gb={limit_gb:g}"
        message = (
            f"Out of memory on {device} during {phase.current()}: {parameters:,} parameters need {needed / GB:.2f} GB "
            f"with their gradients and Adam's moments, over {limit}."
        )
        raise TrainingFailed("oom", Failure(message, "Use a smaller model.", phase.current(), requested_bytes=needed))

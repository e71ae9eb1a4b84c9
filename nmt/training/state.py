"""How far a run has come, and saving and restoring that together with the weights."""

import hashlib
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from nmt.config import TrainConfig
from nmt.data.batches import Place
from nmt.data.corpus import Corpus
from nmt.errors import UserError
from nmt.files import Which, checkpoint_path
from nmt.training import checkpoint, origin
from nmt.training.checkpoint import Checkpoint
from nmt.training.health import Health
from nmt.training.quality import Quality
from nmt.training.update import Updater

FIXED_ON_RESUME = ("batch_size", "batch_tokens", "seed", "init_from")  # the first three decide the place in the data


@dataclass
class State:
    health: Health
    quality: Quality = field(default_factory=Quality)
    batch_size: int | None = None  # what batch_size=auto chose
    origin: dict[str, str] | None = None  # the path and digest of init_from
    steps: int = 0
    sentences: int = 0
    seconds: float = 0.0  # of training, up to the checkpoint
    lost_seconds: float = 0.0  # the part of them that went to competition for the hardware
    place: Place = Place()
    validation_is_due: bool = False
    time_limit_reached: float = 0.0  # the clock is read a little late, so `seconds` may fall just short of it
    record: str | None = None  # as JSON, once training has ended: a stop after that must not lose the rate

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> "State":
        parts: dict[str, Any] = {"health": Health.restore(stored["health"]), "quality": Quality(**stored["quality"])}
        parts["place"] = Place(*stored["place"])
        return cls(**stored | parts)

    def planned_share(self, config: TrainConfig, pairs: int) -> float:
        """How much of max_steps or max_epochs is done. Unlike time, it is the same on every rank and every machine."""
        by_steps = self.steps / config.max_steps if config.max_steps else 0.0
        return max(by_steps, self.sentences / (config.max_epochs * pairs) if config.max_epochs else 0.0)

    def has_finished(self, config: TrainConfig, pairs: int) -> bool:
        out_of_time = max(self.seconds, self.time_limit_reached) >= (config.max_seconds or math.inf)
        return self.planned_share(config, pairs) >= 1 or out_of_time or self.quality.has_stalled(config.validation)


def starting_state(config: TrainConfig, corpus: Corpus, saved: Checkpoint | None) -> State:
    if saved and saved.training:
        require_same_data(config, corpus, saved)
        state = State.restore(saved.training["state"])
        if _differ(saved, config, "optim.label_smoothing", *_changeable(config)):  # it and dropout raise the loss
            state.health.forget_losses()
    else:
        state = State(Health(math.log(corpus.target.tokenizer.vocab_size), is_fine_tuning=bool(config.init_from)))
        state.origin = origin.describe(config.init_from) if config.init_from else None
    if corpus.valid:
        yardstick = hashlib.sha256(ascii([corpus.valid, config.validation.beam_size]).encode()).hexdigest()
        if state.quality.yardstick not in (None, yardstick):  # the earlier scores say nothing about the coming ones
            state.quality = Quality()
        state.quality.yardstick = yardstick
    else:
        state.quality = Quality()
    if saved and saved.config["validation"]["target_bleu"] != config.validation.target_bleu:
        state.quality.retarget(config.validation.target_bleu)
    return state


def trains_differently(saved: Checkpoint, config: TrainConfig) -> bool:
    return _differ(saved, config, "optim", *_changeable(config))


def snapshot(config: TrainConfig, corpus: Corpus, updater: Updater, state: State | None) -> Checkpoint:
    """With `state`, one that a run can resume from."""
    training = None
    if state:
        stored = asdict(state) | {"place": list(state.place)}
        training = {"state": stored, "optimizer": updater.optimizer.state(), "corpus": corpus.fingerprint}
    return Checkpoint(asdict(config), dict(updater.weights.model.state_dict()), *_tokenizers(corpus), training)


def load_earlier(config: TrainConfig, which: Which) -> Checkpoint | None:
    """A checkpoint of the run that is being resumed, if it came far enough to save one."""
    if config.resume is None or not checkpoint_path(Path(config.resume), which).exists():
        return None
    saved, now = checkpoint.load(Path(config.resume), which), asdict(config)
    shape = [f"model.{key}" for key in now["model"] if key not in config.model.changeable_on_resume]
    for key in (*shape, *FIXED_ON_RESUME):
        if (before := _lookup(saved.config, key)) != _lookup(now, key):
            raise UserError(f"{key} cannot change on resume: {config.resume} was trained with {key}={before}.")
    return saved


def require_same_data(config: TrainConfig, corpus: Corpus, saved: Checkpoint) -> None:
    if saved.training:
        has_same_data = saved.training["corpus"] == corpus.fingerprint
    else:  # only last.pt knows its corpus
        has_same_data = (saved.source_tokenizer, saved.target_tokenizer) == _tokenizers(corpus)
    if not has_same_data:
        raise UserError(f"The training data or its data.* settings have changed since {config.resume} was saved.")


def _tokenizers(corpus: Corpus) -> tuple[dict[str, Any], dict[str, Any]]:
    return corpus.source.tokenizer.state(), corpus.target.tokenizer.state()


def _changeable(config: TrainConfig) -> list[str]:
    return [f"model.{key}" for key in config.model.changeable_on_resume]


def _differ(saved: Checkpoint, config: TrainConfig, *keys: str) -> bool:
    now = asdict(config)
    return any(_lookup(saved.config, key) != _lookup(now, key) for key in keys)


def _lookup(config: dict[str, Any], key: str) -> Any:
    group, _, name = key.rpartition(".")
    return (config[group] if group else config)[name]

"""How far a run has come, and saving and restoring that together with the weights."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from nmt.config import TrainConfig
from nmt.data.batches import Place
from nmt.data.corpus import Corpus
from nmt.errors import UserError
from nmt.stored_config import up_to_date
from nmt.training import checkpoint
from nmt.training.checkpoint import Checkpoint
from nmt.training.health import Health
from nmt.training.quality import Quality
from nmt.training.update import Updater

FIXED_ON_RESUME = ("batch_size", "batch_tokens", "seed")  # changing one would lose the place in the data


@dataclass
class State:
    health: Health
    quality: Quality = field(default_factory=Quality)
    batch_size: int | None = None  # what batch_size=auto chose
    steps: int = 0
    sentences: int = 0
    seconds: float = 0.0
    place: Place = Place()

    @classmethod
    def fresh(cls, corpus: Corpus) -> "State":
        return cls(Health(chance=math.log(corpus.target.tokenizer.vocab_size)))

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> "State":
        parts: dict[str, Any] = {"health": Health(**stored["health"]), "quality": Quality(**stored["quality"])}
        parts["place"] = Place(*stored["place"])
        return cls(**stored | parts)


def snapshot(config: TrainConfig, corpus: Corpus, updater: Updater, state: State | None) -> Checkpoint:
    """With `state`, one that a run can resume from."""
    training = None
    if state:
        stored = asdict(state) | {"place": list(state.place)}
        training = {"state": stored, "optimizer": updater.optimizer.state(), "corpus": corpus.fingerprint}
    tokenizers = corpus.source.tokenizer.state(), corpus.target.tokenizer.state()
    return Checkpoint(asdict(config), dict(updater.weights.model.state_dict()), *tokenizers, training)


def load_for_resume(config: TrainConfig, corpus: Corpus) -> Checkpoint | None:
    if config.resume is None:
        return None
    saved, now = checkpoint.load(Path(config.resume), "last"), asdict(config)
    shape = [f"model.{key}" for key in now["model"] if key not in config.model.changeable_on_resume]
    for key in (*shape, *FIXED_ON_RESUME):
        if (before := _lookup(up_to_date(saved.config), key)) != _lookup(now, key):
            raise UserError(f"{key} cannot change on resume: {config.resume} was trained with {key}={before}.")
    if saved.training is None or saved.training["corpus"] != corpus.fingerprint:
        raise UserError(f"The training data or its data.* settings have changed since {config.resume} was saved.")
    return saved


def _lookup(config: dict[str, Any], key: str) -> Any:
    group, _, name = key.rpartition(".")
    return (config[group] if group else config)[name]

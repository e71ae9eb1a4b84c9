"""The Python API: a model with its tokenizers, from text to translations and scores."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from subprocess import CalledProcessError
from typing import Self

import torch

from nmt import collector
from nmt.data.corpus import EOS, Tokenizer
from nmt.data.marian_tokenizer import LANGUAGE_TOKEN
from nmt.data.text import tidy
from nmt.engine.backends import why_not_fused
from nmt.errors import UserError
from nmt.inference.config import MAX_BEAM_SIZE, InferenceConfig
from nmt.inference.search import Ids, beam_search, negative_log_likelihoods
from nmt.inference.shortcuts import Shortcuts
from nmt.inference.stored import read_model
from nmt.measure.device import PRECISIONS, UnusableGpu, select_device
from nmt.model.interface import Model

# Attention's cost grows with the square of a sentence's length. All limits count tokens with eos.
MAX_TOKENS = 2048
WHOLE_TOKENS = 256  # translated whole, however short the training sentences were
RUN_TOKENS = 50  # where a cut is arbitrary anyway, parts of a length that models are trained on
SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])")


@dataclass(frozen=True)
class Translator:
    """It may keep copies of the weights, so make a new one if they change."""

    model: Model
    source_tokenizer: Tokenizer
    target_tokenizer: Tokenizer
    trained_length: int = 0  # the most tokens that a training sentence could have
    target_language: str | None = None  # these two as its run named them, for BLEU
    bleu_tokenizer: str | None = None

    @property
    def max_tokens(self) -> int:
        """A longer line is translated in parts."""
        return min(max(WHOLE_TOKENS, self.trained_length), MAX_TOKENS)

    @classmethod
    def load(
        cls, checkpoint: str | Path, device: str | None = None, precision: str = "fp32", target: str | None = None
    ) -> Self:
        """Open a run's folder (its best checkpoint, else its last), a .pt file, or another toolkit's model.

        For a module of your own, `target` names its class again, as `model._target_` did.
        """
        InferenceConfig(str(checkpoint), device, precision).validate()
        chosen_device = _device(device)
        path = Path(checkpoint).expanduser()
        saved = read_model(path, {"_target_": target})
        try:
            model = saved.config.build(saved.source_tokenizer.vocab_size, saved.target_tokenizer.vocab_size)
            model.to(PRECISIONS[precision].compute).load_state_dict(saved.weights)
        except (KeyError, TypeError, RuntimeError) as error:
            raise UserError(f"The weights and settings in {path} do not make a model: {error}") from error
        with _explaining_out_of_memory():
            model.to(chosen_device).eval().requires_grad_(False)
            model.fused_search = not why_not_fused(chosen_device)
            if model.can_search and (model.fused_search or chosen_device.type == "cuda"):
                _warm_up(model)
        tokenizers = saved.source_tokenizer, saved.target_tokenizer
        return cls(model, *tokenizers, saved.trained_length, saved.target_language, saved.bleu_tokenizer)

    @collector.paused()
    def translate(self, lines: Iterable[str], beam_size: int = 5) -> list[str]:
        """One translation for each line, in order. A line with no visible text gives an empty one."""
        if not 1 <= beam_size <= MAX_BEAM_SIZE:
            raise UserError(f"beam_size must be from 1 to {MAX_BEAM_SIZE}, not {beam_size}.")
        lines, banned = _tidied(lines), self.target_tokenizer.banned_ids
        parts = [self._parts(line, ids) for line, ids in zip(lines, self.source_tokenizer.encode(lines), strict=True)]
        if split := sum(len(each) > 1 for each in parts):
            message = "Note: %d line(s) had more than %d tokens and were translated in parts."
            logging.getLogger("nmt").warning(message, split, self.max_tokens)
        with _explaining_out_of_memory(), self._shortcuts.lent():
            found = beam_search(self.model, [ids for each in parts for ids in each], beam_size, banned)
        texts = iter(self.target_tokenizer.decode(found))
        return [" ".join(islice(texts, len(each))).strip() for each in parts]

    @collector.paused()
    def score(self, sources: Iterable[str], targets: Iterable[str]) -> list[float]:
        """Each target's negative log-likelihood given its source: in nats, summed over its tokens and eos."""
        source_ids = self.source_tokenizer.encode(_tidied(sources))
        target_ids = self.target_tokenizer.encode(_tidied(targets))
        if len(source_ids) != len(target_ids):
            raise UserError(f"There are {len(source_ids):,} sources but {len(target_ids):,} targets.")
        for number, pair in enumerate(zip(source_ids, target_ids, strict=True), 1):
            if (tokens := max(map(len, pair))) > MAX_TOKENS:
                raise UserError(f"Line {number} has {tokens:,} tokens, and the limit for scoring is {MAX_TOKENS:,}.")
        with _explaining_out_of_memory(), self._shortcuts.lent():
            return negative_log_likelihoods(self.model, source_ids, target_ids).tolist()

    @cached_property
    def _shortcuts(self) -> Shortcuts:
        return Shortcuts(self.model)

    def _parts(self, line: str, ids: Ids) -> list[Ids]:
        """Nothing for an empty line. A long one is cut into sentences, and a sentence still too long into runs."""
        if len(ids) <= self.max_tokens:
            return [ids] if line else []
        parts, language = [], []
        if token := LANGUAGE_TOKEN.match(line):  # a multilingual model needs it in front of every part
            language, line = self.source_tokenizer.encode([token[0]])[0][:-1], line[token.end() :]
        for *tokens, _ in self.source_tokenizer.encode([text for text in _tidied(SENTENCE_END.split(line)) if text]):
            run = self.max_tokens if len(tokens) < self.max_tokens else RUN_TOKENS - 1
            parts += [[*language, *tokens[start : start + run], EOS] for start in range(0, len(tokens), run)]
        return parts


def _device(name: str | None) -> torch.device:
    """Translations are the same on a CPU, so a GPU that was not asked for and cannot be used gets only a note."""
    try:
        return select_device(name)
    except UnusableGpu as problem:
        if name is not None:
            raise
        logging.getLogger("nmt").warning("Note: this runs on the CPU. %s", problem)
        return torch.device("cpu")


def _warm_up(model: Model) -> None:
    """CUDA loads its libraries, and Triton builds its kernels, on their first use."""
    try:
        beam_search(model, [[EOS]], 2)
    except (OSError, CalledProcessError) as error:  # such as a cache that cannot be written, or a broken C compiler
        logging.getLogger("nmt").warning("Note: this runs on the slower plain kernels, for Triton failed: %s", error)
        model.fused_search = False


def _tidied(lines: Iterable[str]) -> list[str]:
    if isinstance(lines, str):
        raise TypeError("Pass a list of sentences, not one string.")
    return [tidy(line) for line in lines]


@contextmanager
def _explaining_out_of_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise UserError("The GPU ran out of memory. Free some, lower the beam size, or use device=cpu.") from error

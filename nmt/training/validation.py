"""Judging the model on held-out text while it trains, and showing the result in TensorBoard."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import cast

from torch.utils.tensorboard import FileWriter, SummaryWriter

from nmt.data.corpus import EOS, Corpus, HeldOut, Tokenizer
from nmt.data.text import one_line
from nmt.inference import metrics
from nmt.inference.search import Ids, evaluating, negative_log_likelihoods, padded
from nmt.inference.translator import MAX_TOKENS, Translator
from nmt.model.interface import Model
from nmt.training.attention_picture import as_summary, attention_picture

SAMPLES = 5
PICTURES = 2
MAX_PICTURED_TOKENS = 80


@dataclass(frozen=True)
class Evaluation:
    loss: float  # per target token, eos included, without label smoothing
    bleu: float
    signature: str
    translations: list[str] = field(repr=False)
    references: metrics.References = field(repr=False)

    @cached_property
    def chrf(self) -> float:
        """Several times slower than BLEU, so computed only when read."""
        return metrics.chrf(self.translations, self.references).value


def evaluate(model: Model, corpus: Corpus, held_out: HeldOut, beam_size: int) -> Evaluation:
    """Leaves the model's mode and torch's random state as they were."""
    source, target = corpus.source.tokenizer, corpus.target.tokenizer
    translations = Translator(model, source, target, corpus.source.longest).translate(held_out.sources, beam_size)
    sources, targets = _scored(source, tuple(held_out.sources)), _scored(target, tuple(held_out.targets))
    costs = negative_log_likelihoods(model, sources, targets)  # a GPU computes them while the host counts BLEU
    bleu = metrics.bleu(translations, held_out.references, held_out.language, held_out.bleu_tokenizer)
    return Evaluation(costs.sum().item() / sum(map(len, targets)), *bleu, translations, held_out.references)


def log_evaluation(
    writer: SummaryWriter,
    model: Model,
    corpus: Corpus,
    held_out: HeldOut,
    evaluation: Evaluation,
    step: int,
    training_seconds: float,
) -> None:
    writer.add_scalar("valid/loss", evaluation.loss, step)
    writer.add_scalar("valid/bleu", evaluation.bleu, step)
    # TensorBoard's x axis is a whole number, and a whole run may take only seconds.
    writer.add_scalar("valid/bleu_by_training_ms", evaluation.bleu, round(1000 * training_seconds))

    shown = slice(None, None, -(-len(held_out.sources) // SAMPLES))  # the same ones each time, spread over the set
    sources, references, translations = held_out.sources[shown], held_out.targets[shown], evaluation.translations[shown]
    writer.add_text("valid/translations", _as_markdown(sources, references, translations), step)
    _log_attention(writer, model, corpus, sources[:PICTURES], translations[:PICTURES], step)


def _as_markdown(sources: list[str], references: list[str], translations: list[str]) -> str:
    """An indented block, in which Markdown and HTML mean nothing."""
    lines = []
    for sample in zip(sources, references, translations, strict=True):
        labelled = zip(("source", "reference", "translation"), sample, strict=True)
        lines += [f"    {label:<13}{one_line(text)}" for label, text in labelled] + [""]
    return "\n".join(lines)


def _log_attention(
    writer: SummaryWriter, model: Model, corpus: Corpus, source_texts: list[str], translations: list[str], step: int
) -> None:
    sources = _encoded(corpus.source.tokenizer, source_texts, MAX_PICTURED_TOKENS)
    targets = _encoded(corpus.target.tokenizer, translations, MAX_PICTURED_TOKENS)
    with evaluating(model):
        alignments = model.alignment(*padded(model, sources), padded(model, targets)[0])
    if alignments is None:
        return
    for index, (source, target) in enumerate(zip(sources, targets, strict=True)):
        alignment = alignments[index, : len(target), : len(source)].float().cpu().numpy()
        picture = attention_picture(
            alignment, corpus.source.tokenizer.pieces(source), corpus.target.tokenizer.pieces(target)
        )
        cast(FileWriter, writer.file_writer).add_summary(as_summary(f"valid/attention_{index + 1}", picture), step)


@lru_cache(maxsize=2)  # training validates on the same two sides again and again
def _scored(tokenizer: Tokenizer, lines: tuple[str, ...]) -> list[Ids]:
    return _encoded(tokenizer, list(lines), MAX_TOKENS)


def _encoded(tokenizer: Tokenizer, lines: list[str], limit: int) -> list[Ids]:
    """One absurdly long line must not stall training, so only its beginning counts."""
    return [ids if len(ids) <= limit else [*ids[: limit - 1], EOS] for ids in tokenizer.encode(lines)]

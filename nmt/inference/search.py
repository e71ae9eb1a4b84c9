"""Beam search and scoring on the plain model. B sentences, K hypotheses each, V target pieces."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain, count

import numpy as np
import torch
from torch import Tensor

from nmt.data.batches import Words
from nmt.data.corpus import EOS
from nmt.engine.kernels.layout import Outcomes, accumulator
from nmt.engine.kernels.plain.host import rows_at_once
from nmt.inference import beam
from nmt.measure.memory import borrowing, spare_bytes
from nmt.model.interface import Model, beyond

Ids = list[int]  # a sentence, ending with EOS

# Each step reads all the decoder's weights, so large batches pay. On a CPU, larger temporaries cost what they save.
BATCH_BYTES = {"cuda": 512 * 2**20, "cpu": 192 * 2**20}
SPARE_SHARE = 1 / 8  # of a GPU's spare memory, which a batch may take if that is more
FEWEST_DROPPED = {"cuda": 64, "cpu": 1}  # finished sentences leave a batch together, for that copies all the others


def output_limit(source_length: int) -> int:
    """The most tokens that a translation may have, eos included."""
    return 2 * source_length + 10


def beam_search(model: Model, sources: list[Ids], beam_size: int, banned: Sequence[int] = ()) -> list[Ids]:
    """For each source, the translation found with the highest log-probability per token. None holds a banned id."""

    @cache
    def size(length: int) -> int:
        return 2 * beam_size * model.target_vocab_size + model.search_values(length, output_limit(length), beam_size)

    translations: list[Ids] = [[] for _ in sources]
    with evaluating(model):
        for batch in _batches(model, np.array([size(len(ids)) for ids in sources]).reshape(-1, 1)):
            for index, ids in zip(batch, _search(model, [sources[i] for i in batch], beam_size, banned), strict=True):
                translations[index] = ids
    return translations


def negative_log_likelihoods(model: Model, sources: list[Ids], targets: list[Ids]) -> Tensor:
    """Each target's cost in nats, summed in fp64 whatever the model's precision. It does not wait for a GPU."""

    @cache
    def size(source_length: int, target_length: int) -> tuple[int, int]:
        for_source, for_target = model.scoring_values(source_length, target_length)
        return for_target + 2 * target_length * model.target_vocab_size, for_source

    sizes = np.array([size(len(source), len(target)) for source, target in zip(sources, targets, strict=True)])
    costs = torch.empty(len(sources), dtype=torch.float64, device=model.device)
    with evaluating(model):
        for batch in _batches(model, sizes.reshape(-1, 2)):
            places = torch.tensor(batch).to(model.device, non_blocking=True)
            costs[places] = _costs(model, [sources[i] for i in batch], [targets[i] for i in batch])
    return costs


def _costs(model: Model, sources: list[Ids], targets: list[Ids]) -> Tensor:
    target, length = padded(model, targets)
    logits = model.logits(*padded(model, sources), target).flatten(0, 1)
    rows = rows_at_once(logits, logits.shape[1])
    parts = zip(logits.split(rows), target.view(-1, 1).split(rows), strict=True)
    chosen = torch.cat([beam.log_probabilities(part).gather(1, words) for part, words in parts]).view_as(target)
    return -chosen.masked_fill(beyond(length, target.shape[1]), 0).double().sum(1)


@contextmanager
def evaluating(model: Model) -> Iterator[None]:
    """No dropout and no gradients inside; afterwards the model is in the mode it came in."""
    was_training = model.training
    model.eval()
    try:
        with torch.inference_mode(), torch.cuda.device_of(next(model.parameters())), borrowing(model.device):
            yield
    finally:
        model.train(was_training)


def padded(model: Model, sentences: list[Ids]) -> tuple[Tensor, Tensor]:
    """Ids [B, longest] and lengths [B], on the model's device."""
    lengths = np.fromiter(map(len, sentences), np.int64)
    rows = Words(np.fromiter(chain.from_iterable(sentences), np.int64), lengths).padded(lengths.max(), EOS)
    ids, length = (torch.from_numpy(part).to(model.device, non_blocking=True) for part in (rows, lengths))
    return ids, length


def _batches(model: Model, sizes: np.ndarray) -> Iterator[list[int]]:
    """Indices of like-sized sentences that fit in memory together. `sizes` is [sentences, padded sides] in values."""
    weight = next(model.parameters())
    spare = int(SPARE_SHARE * spare_bytes(weight.device)) if weight.is_cuda else 0
    budget = max(BATCH_BYTES[weight.device.type], spare) // max(weight.element_size(), 4)
    waiting = np.argsort(-sizes[:, 0], kind="stable")
    while len(waiting):
        ahead = sizes[waiting[: budget // sizes[waiting[0], 0] + 1]]
        needed = np.maximum.accumulate(ahead).sum(1) * np.arange(1, len(ahead) + 1)
        batch, waiting = np.split(waiting, [max(1, int(np.count_nonzero(needed <= budget)))])
        yield batch.tolist()


def _search(model: Model, sources: list[Ids], beam_size: int, banned: Sequence[int] = ()) -> list[Ids]:
    """One batch, with one host synchronisation a step."""
    likeliest_words, advance_ = beam.likeliest_words, beam.advance_
    if model.fused_search:
        from nmt.engine.kernels.fused.search import advance_, likeliest_words

    device, limits = model.device, [output_limit(len(ids)) for ids in sources]
    barred = torch.zeros(model.target_vocab_size, dtype=torch.bool, device=device)
    barred[[EOS, *banned]] = True
    limit = torch.tensor(limits, device=device)
    logits, state = model.step(None, model.start(*padded(model, sources)))

    translations = limit.new_full((len(sources), max(limits)), EOS)
    sentence = torch.arange(len(sources), device=device)  # the row of `translations` for each sentence in the batch
    history, scores = translations.clone(), logits.new_zeros(len(sources), 1, dtype=accumulator(logits.dtype))
    outcomes = Outcomes(limit, torch.zeros_like(limit), scores[:, 0] - torch.inf, translations.clone(), limit == 0)

    for length in count(1):
        choices = likeliest_words(logits, scores, barred, min(beam_size, len(barred)))
        scores, chosen = choices.scores.topk(min(beam_size, choices.scores.shape[1]))
        rows, words = advance_(outcomes, choices, scores, chosen, history, length, beam_size)
        kept, done = None, int(outcomes.done.sum())
        if done >= min(max(len(sentence) // 16, FEWEST_DROPPED[device.type]), len(sentence)):
            translations[sentence] = outcomes.best
            if done == len(sentence):
                break
            kept = (~outcomes.done).nonzero().squeeze(1)
            sentence, scores, rows, words = (part[kept] for part in (sentence, scores, rows, words))
            outcomes = Outcomes(*(part[kept] for part in outcomes))
        rows, words = rows.flatten(), words.flatten()
        history = history.index_select(0, rows)
        history[:, length - 1] = words
        logits, state = model.step(words, state.select(rows, kept))
    return [ids[: ids.index(EOS) + 1] for ids in translations[:, :length].tolist()]

"""Beam search and scoring on the plain model. B sentences, K hypotheses each, V target pieces."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count

import numpy as np
import torch
from torch import Tensor

from nmt.data.corpus import EOS
from nmt.model.interface import Model, beyond

Ids = list[int]  # a sentence, ending with EOS

# A GPU wants few, large batches. A CPU is fastest while a batch's temporaries stay near its caches.
BATCH_BYTES = {"cuda": 512 * 2**20, "cpu": 48 * 2**20}


def output_limit(source_length: int) -> int:
    """The most tokens that a translation may have, eos included."""
    return 2 * source_length + 10


def beam_search(model: Model, sources: list[Ids], beam_size: int, banned: Sequence[int] = ()) -> list[Ids]:
    """For each source, the translation found with the highest log-probability per token. None holds a banned id."""
    logits = 2 * beam_size * model.target_vocab_size
    sizes = [logits + model.search_values(len(ids), output_limit(len(ids)), beam_size) for ids in sources]
    translations: list[Ids] = [[] for _ in sources]
    with evaluating(model):
        for batch in _batches(model, np.array(sizes).reshape(-1, 1)):
            for index, ids in zip(batch, _search(model, [sources[i] for i in batch], beam_size, banned), strict=True):
                translations[index] = ids[: ids.index(EOS) + 1]
    return translations


def negative_log_likelihoods(model: Model, sources: list[Ids], targets: list[Ids]) -> list[float]:
    """Each target's cost in nats, summed over its tokens in fp64 whatever the model's precision."""
    sizes = []
    for source_ids, target_ids in zip(sources, targets, strict=True):
        for_source, for_target = model.scoring_values(len(source_ids), len(target_ids))
        sizes.append((for_target + 2 * len(target_ids) * model.target_vocab_size, for_source))
    costs = np.empty(len(sources))
    with evaluating(model):
        for batch in _batches(model, np.array(sizes).reshape(-1, 2)):
            target, length = padded(model, [targets[i] for i in batch])
            logits = model.logits(*padded(model, [sources[i] for i in batch]), target)
            chosen = _log_probabilities(logits).gather(-1, target[..., None]).squeeze(-1)
            costs[batch] = -chosen.masked_fill(beyond(length, target.shape[1]), 0).double().sum(1).cpu().numpy()
    return costs.tolist()


@contextmanager
def evaluating(model: Model) -> Iterator[None]:
    """No dropout and no gradients inside; afterwards the model is in the mode it came in."""
    was_training = model.training
    model.eval()
    try:
        with torch.inference_mode():
            yield
    finally:
        model.train(was_training)


def padded(model: Model, sentences: list[Ids]) -> tuple[Tensor, Tensor]:
    """Ids [B, longest] and lengths [B], on the model's device."""
    lengths = [len(ids) for ids in sentences]
    longest, device = max(lengths), model.device
    rows = np.array([ids + [EOS] * (longest - len(ids)) for ids in sentences], np.int64)
    return torch.from_numpy(rows).to(device), torch.tensor(lengths, device=device)


def _batches(model: Model, sizes: np.ndarray) -> Iterator[list[int]]:
    """Indices of like-sized sentences that fit in memory together. `sizes` is [sentences, padded sides] in values."""
    weight = next(model.parameters())
    budget = BATCH_BYTES[weight.device.type] // max(weight.element_size(), 4)
    waiting = np.argsort(-sizes[:, 0], kind="stable")
    while len(waiting):
        ahead = sizes[waiting[: budget // sizes[waiting[0], 0] + 1]]
        needed = np.maximum.accumulate(ahead).sum(1) * np.arange(1, len(ahead) + 1)
        batch, waiting = np.split(waiting, [max(1, int(np.count_nonzero(needed <= budget)))])
        yield batch.tolist()


def _log_probabilities(logits: Tensor) -> Tensor:
    return logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))


def _search(model: Model, sources: list[Ids], beam_size: int, banned: Sequence[int] = ()) -> list[Ids]:
    """One batch, with one host synchronisation a step. The translations come back padded with EOS.

    A hypothesis ends where its eos outscores the worst continuation kept, so the beam itself stays full.
    A sentence is done once `beam_size` have ended and the best of them leads every live one per token.
    """
    device, vocab_size = model.device, model.target_vocab_size
    logits, state = model.step(None, model.start(*padded(model, sources)))
    limits = [output_limit(len(ids)) for ids in sources]
    limit = torch.tensor(limits, device=device)

    translations = limit.new_full((len(sources), max(limits)), EOS)
    sentence = torch.arange(len(sources), device=device)  # the row of `translations` for each live sentence
    history, best, ended = translations.clone(), translations.clone(), torch.zeros_like(limit)
    scores = logits.new_zeros(len(sources), 1, dtype=torch.promote_types(logits.dtype, torch.float32))  # [B, K]
    best_score = torch.full_like(scores[:, 0], -torch.inf)

    for length in count(1):
        live, beams = scores.shape
        first_row = torch.arange(0, live * beams, beams, device=device)
        candidates = _log_probabilities(logits).view(live, beams, vocab_size)
        candidates += scores[..., None]
        endings = candidates[..., EOS].clone()
        for word in (EOS, *banned):
            candidates[..., word].fill_(-torch.inf)
        scores, chosen = candidates.flatten(1).topk(min(beam_size, beams * vocab_size))

        at_limit = limit == length
        ends = (endings > scores[:, -1:]) | at_limit[:, None]
        ended += ends.sum(1)
        score, beam = (endings / length).where(ends, -torch.inf).max(1)
        best = history[first_row + beam].where((score > best_score)[:, None], best)
        best_score = best_score.maximum(score)
        done = at_limit | ((ended >= beam_size) & (best_score >= scores[:, 0] / length))

        if len(kept := (~done).nonzero().squeeze(1)) < live:
            translations[sentence] = best
            if not len(kept):
                break
            sentence, limit, ended, best, best_score, scores, chosen, first_row = (
                part[kept] for part in (sentence, limit, ended, best, best_score, scores, chosen, first_row)
            )
        rows, words = (first_row[:, None] + chosen // vocab_size).flatten(), (chosen % vocab_size).flatten()
        history = history[rows]
        history[:, length - 1] = words
        logits, state = model.step(words, state.select(rows, kept if len(kept) < live else None))
    return translations.tolist()

"""One step of beam search, in plain PyTorch. `nmt.engine.kernels.fused.search` has the same two functions in Triton.

B sentences, K hypotheses each, and C choices of the next word for each hypothesis.
"""

import torch
from torch import Tensor

from nmt.data.corpus import EOS
from nmt.engine.kernels.layout import Choices, Outcomes, accumulator
from nmt.engine.kernels.plain.host import rows_at_once


def log_probabilities(logits: Tensor) -> Tensor:
    return logits.log_softmax(-1, dtype=accumulator(logits.dtype))


def likeliest_words(logits: Tensor, so_far: Tensor, barred: Tensor, count: int) -> Choices:
    """`so_far` [B, K] is the hypotheses' scores, and `barred` [V] the words that continue none."""
    barred_words, found = barred.nonzero()[:, 0], []
    for part in map(log_probabilities, logits.split(rows_at_once(logits, logits.shape[1]))):
        found.append((part[:, EOS].clone(), *part.index_fill_(-1, barred_words, -torch.inf).topk(count)))
    endings, scores, words = (torch.cat(parts).unflatten(0, so_far.shape) for parts in zip(*found, strict=True))
    return Choices((scores + so_far[..., None]).flatten(1), words.flatten(1), endings + so_far)


def advance_(
    outcomes: Outcomes, choices: Choices, scores: Tensor, chosen: Tensor, history: Tensor, length: int, beam_size: int
) -> tuple[Tensor, Tensor]:
    """Note which hypotheses end. Gives the rows that the `chosen` ones go on from, and their words.

    A hypothesis ends where its eos outscores the worst continuation kept, so the beam itself stays full. A sentence
    is done once `beam_size` have ended and the best of them leads every live one per token. With fewer, it is done
    if no live one could catch up, even with nothing but certain words up to its limit.
    """
    (limit, ended, best_score, best, done), (sentences, beams) = outcomes, choices.endings.shape
    first_row, at_limit = torch.arange(0, sentences * beams, beams, device=limit.device), limit == length
    ends = ((choices.endings > scores[:, -1:]) | at_limit[:, None]) & ~done[:, None]
    ended += ends.sum(1)
    score, beam = (choices.endings / length).where(ends, -torch.inf).max(1)
    torch.where((score > best_score)[:, None], history[first_row + beam], best, out=best)
    torch.fmax(best_score, score, out=best_score)
    done |= at_limit | (best_score >= scores[:, 0] / limit.masked_fill(ended >= beam_size, length))
    return first_row[:, None] + chosen // (choices.words.shape[1] // beams), choices.words.gather(1, chosen)

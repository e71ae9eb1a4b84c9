"""One step of beam search. `nmt.inference.beam` documents these two functions."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from nmt.data.corpus import EOS
from nmt.engine.kernels.fused.common import widen, zeros_for
from nmt.engine.kernels.layout import Choices, Outcomes

LANES = 512
_EOS, NEVER = tl.constexpr(EOS), tl.constexpr(float("-inf"))


@triton.jit
def _logits(ROW, BARRED, word, WORDS: tl.constexpr):
    """As they count in the softmax, and as they count in the choice."""
    x = widen(tl.load(ROW + word, word < WORDS, NEVER))
    return x, tl.where(tl.load(BARRED + word, word < WORDS, 1) != 0, NEVER, x)


@triton.jit(do_not_specialize=["count"])
def likeliest_words_kernel(
    LOGITS, SO_FAR, BARRED, SCORES, CHOSEN, ENDINGS, count,
    WORDS: tl.constexpr, LANES: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """Word i belongs to lane i % LANES. Each lane knows its best word, and looks for its next once that is taken."""
    row, lane = tl.program_id(0).to(tl.int64), tl.arange(0, LANES)
    ROW, odds = LOGITS + row * WORDS, zeros_for(LOGITS, (LANES,))
    top, best, best_word = odds - 1e30, odds + NEVER, lane
    for first in range(0, WORDS, LANES):
        x, allowed = _logits(ROW, BARRED, first + lane, WORDS)
        ratio = tl.exp(-tl.abs(x - top))
        odds, top = tl.where(x > top, odds * ratio + 1, odds + ratio), tl.maximum(top, x)
        best_word, best = tl.where(allowed > best, first + lane, best_word), tl.where(allowed > best, allowed, best)
    highest = tl.max(top)
    normalizer, so_far = tl.log(tl.sum(odds * tl.exp(top - highest))), tl.load(SO_FAR + row)
    tl.store(ENDINGS + row, widen(tl.load(ROW + _EOS)) - highest - normalizer + so_far)
    for place in range(count):
        logit = tl.max(best)
        word = tl.min(tl.where(best == logit, best_word, WORDS - 1))
        tl.store(SCORES + row * count + place, logit - highest - normalizer + so_far)
        tl.store(CHOSEN + row * count + place, word)
        others = word % LANES + tl.arange(0, DEPTH) * LANES
        _, left = _logits(ROW, BARRED, others, WORDS)
        left = tl.where((left < logit) | ((left == logit) & (others > word)), left, NEVER)
        next_logit, is_taken = tl.max(left), lane == word % LANES
        best_word = tl.where(is_taken, tl.min(tl.where(left == next_logit, others, WORDS - 1)), best_word)
        best = tl.where(is_taken, next_logit, best)


def likeliest_words(logits: Tensor, so_far: Tensor, barred: Tensor, count: int) -> Choices:
    (rows, words), shape = logits.shape, (len(so_far), so_far.shape[1] * count)
    found = Choices(so_far.new_empty(shape), so_far.new_empty(shape, dtype=torch.int64), torch.empty_like(so_far))
    depth = triton.next_power_of_2(triton.cdiv(words, LANES))
    likeliest_words_kernel[(rows,)](logits.contiguous(), so_far, barred, *found, count, words, LANES, depth)
    return found


@triton.jit(do_not_specialize=["length", "longest", "beams", "count", "kept", "beam_size"])
def advance_kernel(
    LIMIT, ENDED, BEST_SCORE, BEST, DONE, WORDS, ENDINGS, SCORES, CHOSEN, HISTORY, ROWS, NEXT_WORDS,
    length, longest, beams, count, kept, beam_size, BK: tl.constexpr,
):  # fmt: skip
    """A sentence has `beams` hypotheses before the step, and `kept` after it."""
    b, k = tl.program_id(0).to(tl.int64), tl.arange(0, BK)
    chosen = tl.load(CHOSEN + b * kept + k, k < kept, 0)
    tl.store(ROWS + b * kept + k, b * beams + chosen // count, k < kept)
    tl.store(NEXT_WORDS + b * kept + k, tl.load(WORDS + b * beams * count + chosen), k < kept)
    limit, ended, best_score, done = tl.load(LIMIT + b), tl.load(ENDED + b), tl.load(BEST_SCORE + b), tl.load(DONE + b)
    tl.debug_barrier()  # every thread has read them
    if done == 0:
        endings = tl.load(ENDINGS + b * beams + k, k < beams, NEVER)
        worst = tl.load(SCORES + b * kept + kept - 1)
        ends = (endings > worst) | (k < tl.where(limit == length, beams, 0))
        per_token = tl.where(ends, endings / length, NEVER)
        score, ended = tl.max(per_token), ended + tl.sum(ends.to(tl.int32))
        if score > best_score:
            best_score, row = score, b * beams + tl.min(tl.where(per_token == score, k, beams - 1))
            for first in range(0, length, 64):
                t = first + tl.arange(0, 64)
                tl.store(BEST + b * longest + t, tl.load(HISTORY + row * longest + t, t < length), t < length)
        to_beat = tl.load(SCORES + b * kept) / tl.where(ended >= beam_size, length, limit)
        tl.store(ENDED + b, ended)
        tl.store(BEST_SCORE + b, best_score)
        tl.store(DONE + b, (limit == length) | (best_score >= to_beat))


def advance_(
    outcomes: Outcomes, choices: Choices, scores: Tensor, chosen: Tensor, history: Tensor, length: int, beam_size: int
) -> tuple[Tensor, Tensor]:
    (sentences, kept), beams = chosen.shape, choices.endings.shape[1]
    rows, words = torch.empty_like(chosen), torch.empty_like(chosen)
    advance_kernel[(sentences,)](
        *outcomes, choices.words, choices.endings, scores, chosen, history, rows, words, length, history.shape[1],
        beams, choices.words.shape[1] // beams, kept, beam_size, triton.next_power_of_2(max(beam_size, 32)),
        num_warps=1,
    )  # fmt: skip
    return rows, words

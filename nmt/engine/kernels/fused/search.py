"""Each hypothesis's likeliest next words, from one sweep over its logits."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from nmt.data.corpus import EOS
from nmt.engine.kernels.fused.common import widen, zeros_for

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


def likeliest_words(logits: Tensor, so_far: Tensor, barred: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """As `nmt.inference.search.likeliest_words`."""
    rows, words = logits.shape
    found = so_far.new_empty(rows, count), so_far.new_empty(rows, count, dtype=torch.int64), torch.empty_like(so_far)
    depth = triton.next_power_of_2(triton.cdiv(words, LANES))
    likeliest_words_kernel[(rows,)](logits.contiguous(), so_far, barred, *found, count, words, LANES, depth)
    return found

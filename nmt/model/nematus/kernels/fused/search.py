"""Attention's scores in a search. The plain model would hold a value for each hypothesis, position and unit."""

import triton
import triton.language as tl
from torch import Tensor

from nmt.engine.kernels.fused.common import load, tanh, zeros_for

TILE = 8, 256  # positions and columns


@triton.jit(do_not_specialize=["positions", "beams"])
def search_scores_kernel(
    KEYS, QUERIES, WEIGHT, PADDING, SCORES, positions, beams, WIDTH: tl.constexpr, BS: tl.constexpr, BN: tl.constexpr
):
    row, position = tl.program_id(0).to(tl.int64), tl.program_id(1) * BS + tl.arange(0, BS)
    token = row // beams * positions + position
    real, total = tl.load(PADDING + token, position < positions, 1) == 0, zeros_for(KEYS, (BS, BN))
    for first in range(0, WIDTH, BN):
        n = first + tl.arange(0, BN)[None, :]
        keys = load(KEYS + token[:, None] * WIDTH + n, real[:, None] & (n < WIDTH))
        total += tanh(keys + load(QUERIES + row * WIDTH + n, n < WIDTH), KEYS) * load(WEIGHT + n, n < WIDTH)
    tl.store(SCORES + row * positions + position, tl.where(real, tl.sum(total, 1), -float("inf")), position < positions)


def search_scores(keys: Tensor, queries: Tensor, weight: Tensor, padding: Tensor) -> Tensor:
    """[B, K, S], as in `Attention.scores`."""
    (sentences, beams, width), positions = queries.shape, keys.shape[1]
    scores = keys.new_empty(sentences, beams, positions)
    grid = sentences * beams, triton.cdiv(positions, TILE[0])
    search_scores_kernel[grid](keys, queries, weight, padding, scores, positions, beams, width, *TILE)
    return scores

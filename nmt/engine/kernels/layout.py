"""How the operations' arguments are laid out in memory."""

from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from nmt.engine.config import OptimConfig

NORM_PARTS = 1024  # a squared norm is left as so many partial sums

GROWTH_INTERVAL = 2000  # clean updates after which the loss scale doubles
SMALLEST_SCALE = 1.0  # an overflow at this scale is a real failure
LARGEST_SCALE = 2.0**24

MOST_OWED = 16  # an embedding's unused rows get so many updates at once
HISTORY_SLOTS = 3 * MOST_OWED  # after those of `Control`: each recent update's step size, correction and decay


def accumulator(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


class OutputLayer(NamedTuple):
    weight: Tensor  # [V, E]; rows from `words` on are padding
    bias: Tensor  # [V]
    d_weight: Tensor  # these two are written
    d_bias: Tensor
    words: int


class Objective(NamedTuple):
    """The gradient is that of loss_scale * cost / sentences."""

    smoothing: float
    loss_scale: Tensor
    sentences: Tensor


class AdamGroup(NamedTuple):
    """One group's parts of the flat buffers."""

    master: Tensor
    gradient: Tensor
    mean: Tensor
    variance: Tensor
    copy: Tensor | None  # of the weights, in half precision
    touched: Tensor | None  # for an embedding: outside these rows, the gradient is zero
    owed: Tensor | None  # for an embedding: how many of the latest updates each row has yet to get
    config: OptimConfig


class Control(IntEnum):
    """Slots of the float64 vector through which the optimiser is steered without leaving the device."""

    # Settings
    LR = 0
    BETA1 = 1
    BETA2 = 2
    EPS = 3
    WEIGHT_DECAY = 4
    CLIP_NORM = 5
    # State
    LOSS_SCALE = 6
    CLEAN_STREAK = 7
    APPLIED = 8  # Adam's step count
    ATTEMPTED = 9
    FAILED = 10  # once set, weights and state stay as they were, for the diagnosis
    # This update's verdict
    APPLY = 11
    GRADIENT_FACTOR = 12  # unscales and clips


class Outcome(IntEnum):
    APPLIED = 0
    SKIPPED = 1
    FAILED = 2


LOG_COLUMNS = 4  # cost, gradient norm, loss scale, outcome


class Choices(NamedTuple):
    """In a search over B sentences, what each of K hypotheses could do next. Scores are sums of log-probabilities."""

    scores: Tensor  # [B, KC], with each one's C likeliest words
    words: Tensor
    endings: Tensor  # [B, K]: the scores with eos


class Outcomes(NamedTuple):
    """What a search has found for each sentence."""

    limit: Tensor  # the most tokens that its translation may have
    ended: Tensor  # how many hypotheses have
    best_score: Tensor  # of those, per token
    best: Tensor  # [B, T], padded with eos
    done: Tensor

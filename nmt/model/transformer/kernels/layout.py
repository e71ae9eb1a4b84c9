"""The tensors that the Transformer's operations take, in groups. N packed tokens, D = dim, W its padded width."""

from typing import NamedTuple

from torch import Tensor

Sums = Tensor
"""[copies, W], in at least fp32: a vector's gradient is added to any of the copies, so that blocks seldom collide."""


class Sentences(NamedTuple):
    """Where one side's sentences lie among its packed tokens, and how the tokens are cut into tiles.

    If every sentence is short, tile i holds the same whole sentences on both sides. Otherwise tiles are plain runs.
    """

    of_token: Tensor  # [N]: each token's sentence, or -1 for those that only round the count up
    starts: Tensor  # [sentences + 1]
    tile_starts: Tensor  # [tiles + 1]
    tiles: Tensor  # [1]: how many


class Pairing(NamedTuple):
    """Which keys each query of an attention sees: those of its own sentence."""

    queries: Sentences
    keys: Sentences
    causal: bool  # and of those, none after itself
    short: bool  # no sentence is longer than a tile
    heads: int
    head_width: int


class Projections(NamedTuple):
    """[N, W] each, with the heads side by side. Or their gradients. Keys and values have the same row stride."""

    queries: Tensor
    keys: Tensor
    values: Tensor


class Attended(NamedTuple):
    mixed: Tensor  # [N, W]
    normalizers: Tensor  # [N, heads], in at least fp32: room for what a kernel keeps of each softmax


class BiasSums(NamedTuple):
    """The keys' bias has no gradient, because a softmax ignores a shift."""

    queries: Sums
    values: Sums


class Dropout(NamedTuple):
    """The mask is a function of these, so the backward pass computes it again."""

    rate: float
    seed: Tensor
    site: int


class Norm(NamedTuple):
    gain: Tensor  # [W]
    shift: Tensor
    d_gain: Sums
    d_shift: Sums


class Joint(NamedTuple):
    """Where a block's output joins the residual stream: total = residual + dropout(output); normed = norm(total)."""

    total: Tensor  # [N, W]; it holds the block's output beforehand
    normed: Tensor
    norm: Norm | None  # None passes the total on as it is
    dropout: Dropout
    dim: int
    normed_goes_on: bool  # the next joint's residual is `normed`, as with post-norm, rather than `total`


class Positions(NamedTuple):
    table: Tensor  # [positions, W]
    of_token: Tensor  # [N], -1 for none


class Expansion(NamedTuple):
    """A feed-forward block's wide middle, [N, F] each."""

    activation: str
    hidden: Tensor
    d_hidden: Tensor  # of the activation's input. Until the backward pass it keeps that input, unless for a ReLU.

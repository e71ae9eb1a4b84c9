"""The tensors that the recurrences' operations take, in groups."""

from typing import NamedTuple

from torch import Tensor

SAVED_PARTS = 4  # a GRU step saves reset, update, candidate and the state's candidate term


class Sentences(NamedTuple):
    """Where each sentence lies among the packed source tokens. A filler row has length 0."""

    starts: Tensor  # [B]
    lengths: Tensor  # [B]
    longest: int | None = None  # if given, there are B times so many tokens, and no length is read on the host

    @property
    def bounds(self) -> tuple[Tensor, Tensor]:
        return self.starts, self.lengths


class EncoderTape(NamedTuple):
    """What the encoder's forward and backward recurrences have in common."""

    weight: Tensor  # [2, 3H, H]
    saved: Tensor  # [N, 2 4H], written on the way forward
    old: Tensor  # [N, 2 H], likewise: the state that read each token
    sentences: Sentences
    steps: int  # at least the longest sentence's length
    dim: int  # unpadded: direction 1 starts at this column of an annotation


class Extent(NamedTuple):
    """The sentences that a decoder's recurrence covers: a whole batch, or one of `batch_parts`."""

    sentences: Sentences
    batch_rows: int  # of the whole batch
    steps: int


class AttentionStep(NamedTuple):
    """One target position's rows of the decoder's buffers."""

    labels: Tensor  # [B], negative where the target has ended. What is computed for those rows is not used.
    projected: Tensor  # [B, 3H + C]: the second cell's state term, and the query
    state: Tensor  # [B, H], between the cells
    saved: Tensor  # [B, 4H], written on the way forward
    alignment: Tensor  # [B, S], likewise


class StepGradients(NamedTuple):
    carry: Tensor  # [B, H], as in `gru_step_backward`
    d_output: Tensor  # [B, H], from the readout
    d_alignment: Tensor  # [B, S], from the readout
    d_input: Tensor  # [B, 3H], written: of the attended values
    d_scores: Tensor  # [B, S], written
    d_projected: Tensor  # [B, 3H + C], written

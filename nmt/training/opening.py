"""A fine-tuned model's first batches set its first bound for a collapse. They may only have been easy ones."""

from itertools import islice

import numpy as np

from nmt.data.batches import Batches, Place
from nmt.data.corpus import Side
from nmt.inference.search import Ids, negative_log_likelihoods
from nmt.training.health import Health
from nmt.training.update import Updater


class Opening:
    def __init__(self, batches: Batches, place: Place, health: Health) -> None:
        self.batches, self.place, self.health = batches, place, health
        self.is_known = not health.recent  # else an earlier attempt trained on them

    @property
    def is_in_doubt(self) -> bool:
        return self.is_known and self.health.doubts_its_opening

    def review(self, updater: Updater) -> None:
        """Score them again: harder text leaves their loss as it was, and a collapse does not."""
        if self.is_in_doubt:
            selections = islice(self.batches.selections(self.place), self.health.opening_updates)
            pairs, corpus = np.concatenate([each.pairs for each in selections]), self.batches.corpus
            sources, targets = _sentences(corpus.source, pairs), _sentences(corpus.target, pairs)
            costs = negative_log_likelihoods(updater.weights.model, sources, targets)
            loss = costs.sum().item() / sum(map(len, targets))
            self.health.judge_opening(updater.team.gather(loss)[0])


def _sentences(side: Side, pairs: np.ndarray) -> list[Ids]:
    return [side.ids[side.offsets[pair] : side.offsets[pair + 1]].tolist() for pair in pairs]

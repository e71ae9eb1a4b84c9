"""Validating and testing during a run, and keeping its best weights. Rank 0 alone does this."""

import logging
from functools import partial
from pathlib import Path

from torch import Tensor

from nmt import collector
from nmt.config import TrainConfig
from nmt.data.corpus import Corpus, HeldOut
from nmt.training import checkpoint
from nmt.training.monitor import Monitor
from nmt.training.state import State, load_earlier, require_same_data, snapshot
from nmt.training.stopping import StopRequest
from nmt.training.update import Updater
from nmt.training.validation import Evaluation, evaluate, log_evaluation

log = logging.getLogger(__name__)


class Validator:
    def __init__(
        self, config: TrainConfig, folder: Path, corpus: Corpus, updater: Updater, monitor: Monitor, stop: StopRequest
    ) -> None:
        self.config, self.folder, self.corpus = config, folder, corpus
        self.updater, self.monitor, self.stop = updater, monitor, stop
        earlier = load_earlier(config, "best")
        if earlier:
            require_same_data(config, corpus, earlier)
        self.best_weights = earlier.weights if earlier else None
        # best.pt may be newer than the state that was resumed, or have been chosen on another validation set.
        self.knows_best_score = earlier is None

    @collector.paused()
    def validate(self, state: State, seconds: float) -> None:
        held_out, quality = self.corpus.valid, state.quality
        assert held_out is not None
        if self.best_weights is None:  # if best.pt was moved away, its score must not keep out a new one
            quality.best_bleu = None
        elif not self.knows_best_score:
            best = self.evaluate_best(held_out)
            quality.set_best(best.bleu, best.loss)
            self.knows_best_score = True
        found = self._evaluate(held_out)
        is_best = quality.is_beaten_by(found.bleu, found.loss) and not state.health.looks_diverged
        draw = partial(self._draw, held_out, found, state.steps, seconds)
        if is_best and self.config.saves_checkpoints:
            best_so_far = snapshot(self.config, self.corpus, self.updater, None)
            self.best_weights = checkpoint.save(self.folder, "best", best_so_far, meanwhile=draw)
        else:
            if is_best:
                self.best_weights = self._copy_of_weights()
            draw()
        quality.observe(found.bleu, found.loss, state.steps, seconds, self.config.validation)
        if is_best:
            quality.set_best(found.bleu, found.loss)
        scores = f"BLEU {found.bleu:.2f}{' (the best so far)' if is_best else ''}, loss {found.loss:.3f}"
        log.info(f"Validation at update {state.steps:,}, after {seconds:,.1f} s of training: {scores}")

    def _draw(self, held_out: HeldOut, found: Evaluation, step: int, seconds: float) -> None:
        model = self.updater.weights.model
        self.monitor.draw(lambda writer: log_evaluation(writer, model, self.corpus, held_out, found, step, seconds))

    def _evaluate(self, held_out: HeldOut) -> Evaluation:
        with self.stop.aborting():
            return evaluate(self.updater.weights.model, self.corpus, held_out, self.config.validation.beam_size)

    def evaluate_best(self, held_out: HeldOut) -> Evaluation:
        if self.best_weights is None:
            return self._evaluate(held_out)
        latest = self._copy_of_weights()
        try:
            self._load(self.best_weights)
            return self._evaluate(held_out)
        finally:
            self._load(latest)

    def _load(self, weights: dict[str, Tensor]) -> None:
        self.updater.weights.model.load_state_dict(weights)  # with its buffers
        self.updater.weights.refresh_copies()

    def _copy_of_weights(self) -> dict[str, Tensor]:
        return {name: weight.to("cpu", copy=True) for name, weight in self.updater.weights.model.state_dict().items()}

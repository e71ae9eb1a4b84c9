"""A whole run: from settings to a record, whatever happens on the way."""

import sys
import time
from contextlib import suppress
from dataclasses import asdict
from itertools import islice
from pathlib import Path

import psutil
import torch

from nmt.config import TrainConfig
from nmt.data.batches import POOL_BATCHES, Batches, BySentences, ByTokens, Place, Shape
from nmt.data.corpus import Corpus
from nmt.data.prepare import prepare
from nmt.engine.backends import select_backend
from nmt.errors import UserError
from nmt.inference.search import BATCH_BYTES
from nmt.measure import phase
from nmt.measure.device import is_emulated, select_device, select_precision
from nmt.measure.machine import machine_facts
from nmt.measure.memory import limit_memory, out_of_memory, peak_memory_bytes
from nmt.measure.record import Failure, Record
from nmt.model.interface import Model
from nmt.training import results
from nmt.training.auto_batch import MOST_ROWS, largest_rows
from nmt.training.health import TrainingFailed
from nmt.training.loop import Loop, planned_share
from nmt.training.monitor import Monitor
from nmt.training.profiling import profile_updates
from nmt.training.ranks import PeerLost, Team, join_team
from nmt.training.state import State, load_for_resume
from nmt.training.stepper import Stepper
from nmt.training.update import Updater

MEMORY_REMEDY = "Lower batch_size or data.max_length, raise accumulate, or let batch_size=auto find what fits."
CPU_WARM_UP_SECONDS = {True: 20, False: 3}  # by whether the run is a short benchmark, which exists only for its rate


def run(config: TrainConfig, folder: Path) -> Record:
    """Train in this process. Raises UserError for bad input; a NaN or a lack of memory is a status."""
    job = _Run(config, folder)
    record = job.record
    try:
        job.train()
    except TrainingFailed as failed:
        record.status, record.failure = failed.status, failed.failure
    except PeerLost:
        record.status, record.failure = job.team.failure_elsewhere() or ("error", results.peer_lost())
    except Exception as error:
        if not (failure := out_of_memory(error, phase.current(), job.device)):
            job.team.report_failure("error", Failure(f"{type(error).__name__}: {error}", phase=phase.current()))
            raise
        failure.remedy = MEMORY_REMEDY
        record.status, record.failure = "oom", failure
        job.team.report_failure("oom", failure)
    finally:
        job.close()
    return record


class _Run:
    def __init__(self, config: TrainConfig, folder: Path) -> None:
        self.config, self.folder = config, folder
        self.device = select_device(config.device)
        self.precision = select_precision(config.precision, self.device)
        self.backend = select_backend(config.backend, self.device, self.precision)
        self.team = Team()
        self.loop: Loop | None = None
        self.record = Record(
            "ok",
            asdict(config),
            machine_facts(self.device),
            device=str(self.device),
            precision=self.precision.name,
            emulated=is_emulated(self.precision.compute, self.device),
            backend=self.backend.name,
        )

    def train(self) -> None:
        config, record = self.config, self.record
        if config.memory_limit_gb:
            limit_memory(self.device, config.memory_limit_gb)
        phase.enter("loading data")
        corpus = prepare(config.data, joint=config.model.shares_vocabulary)
        results.describe_corpus(record, corpus)
        self.team = join_team(self.device)
        record.ranks = self.team.size
        self.loop = loop = self._build(corpus)
        phase.enter("warm-up")
        self._warm_up(loop.updater, corpus)
        self.team.gather(None)
        record.startup_s = time.time() - psutil.Process().create_time()
        if not loop.train():
            record.status, record.failure = "interrupted", results.interrupted(loop)
            return
        record.peak_memory_bytes = max(self.team.gather(peak_memory_bytes(self.device)))
        if test := loop.test():
            record.bleu, record.chrf, record.bleu_signature = test.bleu, test.chrf, test.signature
        if config.profile:
            self._profile(loop)
        results.describe_speed(record, loop)

    def _build(self, corpus: Corpus) -> Loop:
        config, shares = self.config, self.team.size * self.config.accumulate
        phase.enter("building the model")
        saved = load_for_resume(config, corpus)
        state = State.restore(saved.training["state"]) if saved and saved.training else State.fresh(corpus)
        self._require_work_left(state, corpus)
        sizing: BySentences | ByTokens
        if config.batch_tokens:
            sizing = ByTokens(corpus, config.batch_tokens, shares)
        else:
            if config.batch_size != "auto":
                state.batch_size = int(config.batch_size)
            self.record.batch_size = state.batch_size = state.batch_size or shares * self._largest_rows(corpus)
            sizing = BySentences(corpus, state.batch_size, shares)

        model = self._model(corpus)
        self.record.parameters = sum(parameter.numel() for parameter in model.parameters())
        if saved:
            model.to(self.precision.master).load_state_dict(saved.weights)
        else:
            model.initialize(config.seed)
        updater = self._updater(model, sizing.shapes())
        updater.share_weights()
        if saved and saved.training:
            updater.optimizer.load(saved.training["optimizer"])
        monitor = Monitor(self.folder, self.device, state.steps) if self.team.rank == 0 else None
        batches = Batches(corpus, sizing, config.seed, config.max_epochs)
        return Loop(config, self.folder, Stepper(updater, batches, config.accumulate, state.health, monitor), state)

    def _model(self, corpus: Corpus) -> Model:
        return self.config.model.build(corpus.source.tokenizer.vocab_size, corpus.target.tokenizer.vocab_size)

    def _updater(self, model: Model, shapes: list[Shape]) -> Updater:
        config = self.config
        updater = Updater(
            model, config.optim, self.backend, self.device, self.precision, shapes, self.team, config.accumulate > 1
        )
        if self.backend.graphs and max(shape.rows for shape in shapes) > MOST_ROWS:
            raise UserError(f"The fused path takes at most {MOST_ROWS:,} sentences in one pass. Raise accumulate.")
        return updater

    def _warm_up(self, updater: Updater, corpus: Corpus) -> None:
        updater.warm_up(CPU_WARM_UP_SECONDS[self.config.is_short_benchmark])
        if (corpus.valid or corpus.test) and not self.config.is_short_benchmark:
            # If beam search will not fit, find out now rather than after an epoch.
            torch.ones(BATCH_BYTES[self.device.type] * 5 // 4, dtype=torch.uint8, device=self.device)

    def _largest_rows(self, corpus: Corpus) -> int:
        def rehearse(rows: int) -> None:
            self._warm_up(self._updater(self._model(corpus), BySentences(corpus, rows, 1).shapes()[:1]), corpus)

        phase.enter("finding the batch size")
        rows = min(self.team.gather(largest_rows(rehearse, self.device, self.config.memory_limit_gb)))
        phase.enter("building the model")
        return rows

    def _require_work_left(self, state: State, corpus: Corpus) -> None:
        config = self.config
        out_of_time = config.max_seconds is not None and state.seconds >= config.max_seconds
        if (
            planned_share(config, state, len(corpus)) >= 1
            or out_of_time
            or state.quality.has_stalled(config.validation)
        ):
            raise UserError(
                f"{config.resume} has finished, after {state.steps:,} updates. "
                "To train on, raise its max_steps, max_epochs, max_seconds or validation.patience."
            )

    def _profile(self, loop: Loop) -> None:
        """After everything has been measured and saved, so these further updates touch neither."""
        stepper, updater = loop.stepper, loop.updater
        endless = Batches(loop.corpus, stepper.batches.sizing, self.config.seed)
        selections = list(islice(endless.selections(Place()), POOL_BATCHES if self.device.type == "cuda" else 2))

        def updates() -> int:
            for selection in selections:
                updater.update(
                    [updater.passes.pack(share) for share in stepper.own(selection, 0)], updater.optimizer.lr
                )
            return len(selections)

        phase.enter("profiling")
        table = profile_updates(updates, self.device, self.folder if loop.monitor else None)
        if loop.monitor:
            loop.monitor.writer.add_text("profile", table)

    def close(self) -> None:
        record = self.record
        record.peak_memory_bytes = record.peak_memory_bytes or peak_memory_bytes(self.device)
        if self.loop:
            results.describe_learning(record, self.loop)
            if self.loop.monitor:
                self.loop.monitor.close(succeeded=record.sentences_per_s is not None)
        if record.status in ("nan", "diverged"):  # all ranks find these; the first to leave would stop the others
            with suppress(PeerLost):
                self.team.gather(None)
        if record.status not in ("oom", "error") and not sys.exception():  # else it could wait for ranks that are gone
            self.team.close()
        self.loop = None
        if record.sentences_per_s and self.team.rank == 0:
            results.describe_peaks(record, self.device, self.precision)

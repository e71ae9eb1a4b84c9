"""A whole run: from settings to a record, whatever happens on the way."""

import json
import logging
import sys
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from nmt.config import TrainConfig
from nmt.data.batches import POOL_BATCHES, Batches, BySentences, ByTokens, Place, Shape
from nmt.data.corpus import Corpus
from nmt.data.prepare import prepare
from nmt.data.tokenizers import from_state
from nmt.engine.backends import FUSED, Backend, select_backend
from nmt.errors import UserError
from nmt.files import checkpoint_path
from nmt.inference.search import BATCH_BYTES
from nmt.measure import phase
from nmt.measure.device import Precision, select_device, select_precision
from nmt.measure.memory import limit_memory, memory_status, out_of_memory
from nmt.measure.record import Failure, Record, Status
from nmt.model.family import StoredModel
from nmt.model.interface import Model
from nmt.signals import handling
from nmt.training import checkpoint, results
from nmt.training.auto_batch import MOST_ROWS, largest_rows
from nmt.training.checkpoint import Checkpoint
from nmt.training.health import TrainingFailed
from nmt.training.loop import Loop
from nmt.training.monitor import Monitor
from nmt.training.origin import read_origin
from nmt.training.preflight import (
    announce_saving,
    lack_of_search,
    require_judge_for_best,
    require_room_for,
    require_same_corpus,
    require_work_left,
)
from nmt.training.profiling import profile_updates
from nmt.training.ranks import PeerLost, Team, join_team
from nmt.training.state import load_earlier, starting_state, trains_differently
from nmt.training.stepper import Stepper
from nmt.training.stopping import Interrupted, StopRequest
from nmt.training.update import Updater

MEMORY_REMEDY = "Lower batch_size or data.max_length, raise accumulate, or let batch_size=auto find what fits."
CPU_WARM_UP_SECONDS = {True: 20, False: 3}  # by whether the run is a short benchmark, which exists only for its rate

log = logging.getLogger(__name__)


def run(config: TrainConfig, folder: Path) -> Record:
    """Train in this process. Raises UserError for bad input; a NaN or a lack of memory is a status."""
    job = _Run(config, folder)
    with job.heeding_signals:
        try:
            job.train()
        except Interrupted:
            job.fail("interrupted", job.interruption())
        except TrainingFailed as failed:
            job.fail(failed.status, failed.failure)
        except PeerLost:
            lost = Failure(f"Another rank died or was killed during {phase.current()}.", phase=phase.current())
            results.describe_failure(job.record, *job.team.failure_elsewhere() or ("error", lost))
        except Exception as error:
            if not (failure := out_of_memory(error, phase.current(), job.device)):
                message = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
                job.team.report_failure("error", Failure(message, phase=phase.current()))
                raise
            failure.remedy = failure.remedy or MEMORY_REMEDY
            job.fail(memory_status(failure), failure)
        finally:
            job.close()
    return job.record


def select_arithmetic(config: TrainConfig, device: torch.device) -> tuple[Precision, Backend]:
    precision = select_precision(config.precision, device)
    return precision, select_backend(config.backend, device, precision, config.model)


def _vocab_sizes(corpus: Corpus) -> tuple[int, int]:
    return corpus.source.tokenizer.vocab_size, corpus.target.tokenizer.vocab_size


class _Run:
    def __init__(self, config: TrainConfig, folder: Path) -> None:
        self.config, self.folder = config, folder
        self.device = select_device(config.device)
        self.precision, self.backend = select_arithmetic(config, self.device)
        self.team, self.stop, self.heeding_signals = Team(), StopRequest(), ExitStack()
        self.loop: Loop | None = None
        self.trains_differently = False
        self.notes: list[str] = []
        self.record = results.new_record(config, self.device, self.precision, self.backend.name)

    def train(self) -> None:
        config = self.config
        if config.memory_limit_gb:
            limit_memory(self.device, config.memory_limit_gb)
        self.team = join_team(self.device)  # first, for joining has a time limit and preparing a corpus has none
        announce_saving(config)
        if self.backend == FUSED:
            from nmt.engine.kernels.fused.compiling import get_ready

            get_ready()
        self.loop = loop = self._load_and_build()
        phase.enter("warm-up")
        self._warm_up(loop.updater, loop.corpus)
        backend = loop.updater.backend
        results.describe_backend(self.record, backend.name, self.notes + ([backend.note] if backend.note else []))
        self.team.gather(None)
        results.describe_start_up(self.record)
        self.heeding_signals.enter_context(handling(self.stop.note))  # until now there was nothing to save
        if not loop.has_finished:
            self._train_and_measure(loop)
        elif loop.state.record:
            self.record = replace(Record.from_fields(json.loads(loop.state.record)), config=asdict(config))
            results.describe_corpus(self.record, loop.corpus)  # its held-out sets may have changed
        else:
            self.record.warnings.append("The run was already past its limit, so it trained nothing and has no rate.")
        loop.validate_last_weights()
        results.describe_memory(self.record, self.device, self.team)
        if test := loop.test():
            results.describe_test(self.record, test)
        if config.profile and not any(self.team.gather(self.stop.has_come, patiently=True)):
            self._profile(loop)

    def _train_and_measure(self, loop: Loop) -> None:
        if self.trains_differently and self.team.rank == 0:  # it may do harm that the loss does not show in time
            copy = checkpoint.keep_copy_of_last(self.folder, loop.state.steps)
            log.info(f"The way of training has changed, so the checkpoint from before is kept as {copy}.")
        loop.train()
        if loop.stepper.throughput.step_seconds:  # else an outstanding validation ended it at once
            results.describe_speed(self.record, loop)
        results.describe_memory(self.record, self.device, self.team)
        own_warnings = [warning for warning in self.record.warnings if warning not in loop.corpus.notes]
        loop.state.record = json.dumps(asdict(replace(self.record, warnings=own_warnings)))
        loop.save()

    def fail(self, status: Status, failure: Failure) -> None:
        results.describe_failure(self.record, status, failure)
        if status in ("oom", "error"):  # every rank finds the others for itself
            self.team.report_failure(status, failure)

    def interruption(self) -> Failure:
        assert self.loop is not None
        steps, saved = self.loop.state.steps, checkpoint_path(self.folder, "last").exists()
        remedy = f"It has a checkpoint: continue with resume={self.folder}." if saved else None
        return Failure(f"Interrupted during {phase.current()}, after update {steps:,}.", remedy, phase.current(), steps)

    def _load_and_build(self) -> Loop:
        config = self.config
        phase.enter("loading the model")
        saved = load_earlier(config, "last")
        origin = None if saved else read_origin(config)
        tokenizers = (origin.source_tokenizer, origin.target_tokenizer) if origin else None
        if saved and config.init_from:
            tokenizers = from_state(saved.source_tokenizer), from_state(saved.target_tokenizer)
        phase.enter("loading data")
        corpus = prepare(config.data, config.model.shares_vocabulary, tokenizers)
        require_same_corpus(corpus, self.team)
        results.describe_corpus(self.record, corpus)
        return self._build(corpus, saved, origin)

    def _build(self, corpus: Corpus, saved: Checkpoint | None, origin: StoredModel | None) -> Loop:
        config, shares = self.config, self.team.size * self.config.accumulate
        phase.enter("building the model")
        state = starting_state(config, corpus, saved)
        require_work_left(config, state, corpus)
        require_judge_for_best(config, corpus)
        results.describe_origin(self.record, state.origin)
        parameters = config.model.parameter_count(*_vocab_sizes(corpus))
        require_room_for(parameters, self.precision, self.device, config.memory_limit_gb)
        sizing: BySentences | ByTokens
        if config.batch_tokens:
            sizing = ByTokens(corpus, config.batch_tokens, shares)
        else:
            if config.batch_size != "auto":
                state.batch_size = int(config.batch_size)
            state.batch_size = state.batch_size or shares * self._largest_rows(corpus)
            sizing = BySentences(corpus, state.batch_size, shares)
        results.describe_size(self.record, self.team.size, parameters, state.batch_size)

        model = self._model(corpus)
        if earlier := saved or origin:
            self._load_weights(model, earlier.weights)
        else:
            model.initialize(config.seed)
        if not model.can_search and (note := lack_of_search(config, corpus)):
            corpus, self.notes = replace(corpus, valid=None, test=None), [note]
        updater = self._updater(model, sizing.shapes())
        updater.share_weights()
        if saved and saved.training:
            updater.optimizer.load(saved.training["optimizer"])
            self.trains_differently = trains_differently(saved, config)
        resumed_at = None if config.resume is None else state.steps
        monitor = Monitor(self.folder, self.device, resumed_at) if self.team.rank == 0 else None
        batches = Batches(corpus, sizing, config.seed, config.max_epochs)
        stepper = Stepper(updater, batches, config.accumulate, state.health, monitor)
        return Loop(config, self.folder, stepper, state, self.stop)

    def _model(self, corpus: Corpus) -> Model:
        return self.config.model.build(*_vocab_sizes(corpus))

    def _load_weights(self, model: Model, weights: dict[str, Tensor]) -> None:
        try:
            model.to(self.precision.master).load_state_dict(weights)
        except RuntimeError as error:
            if "state_dict" not in str(error):
                raise
            owner = self.config.resume or self.config.init_from
            raise UserError(f"The weights in {owner} do not fit the model: {' '.join(str(error).split())}") from error

    def _updater(self, model: Model, shapes: list[Shape]) -> Updater:
        config = self.config
        updater = Updater(
            model, config.optim, self.backend, self.device, self.precision, shapes, self.team, config.accumulate > 1
        )
        if self.backend.kernels == "fused" and max(shape.rows for shape in shapes) > MOST_ROWS:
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
            loop.monitor.draw(lambda writer: writer.add_text("profile", table))

    def close(self) -> None:
        record = self.record
        if not record.peak_memory_bytes:  # it failed, so the other ranks may be gone
            results.describe_memory(record, self.device, Team())
        if self.loop:
            results.describe_learning(record, self.loop)
            if self.loop.monitor:
                self.loop.monitor.close(succeeded=record.status in ("ok", "interrupted"))
        if record.status in ("nan", "diverged"):  # all ranks find these; the first to leave would stop the others
            with suppress(PeerLost):
                self.team.gather(None)
        if record.status not in ("oom", "error") and not sys.exception():  # else it could wait for ranks that are gone
            self.team.close()
        self.loop = None
        has_ended_well = record.status == "ok" and not sys.exception()
        if record.sentences_per_s and has_ended_well and self.team.rank == 0 and not self.stop.has_come:
            results.describe_peaks(record, self.device, self.precision)

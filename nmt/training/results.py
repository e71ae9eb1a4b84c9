"""Filling in a training run's record."""

import gc
import hashlib
import time
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import psutil
import torch

from nmt.config import TrainConfig
from nmt.data.corpus import Corpus, HeldOut
from nmt.measure import phase, statistics
from nmt.measure.device import PRECISIONS, Precision, is_emulated
from nmt.measure.machine import machine_facts
from nmt.measure.memory import held_by_others, least_bytes, peak_memory_bytes
from nmt.measure.peaks import peaks
from nmt.measure.record import GB, Failure, Record, Status
from nmt.measure.throughput import FEWEST_POOLS, Throughput
from nmt.measure.watch import MATTERS
from nmt.model.family import Totals
from nmt.training.loop import Loop
from nmt.training.ranks import Team
from nmt.training.validation import Evaluation

HOST_BOUND_BELOW = 0.75  # of the time in which the GPU is busy
UNSTEADY_SHORTFALL = 0.15  # more than a card loses as it reaches its power cap


def new_record(config: TrainConfig, device: torch.device, precision: Precision, backend: str) -> Record:
    return Record(
        "ok",
        asdict(config),
        machine_facts(device),
        device=str(device),
        precision=precision.name,
        emulated=is_emulated(precision.compute, device),
        backend=backend,
    )


def describe_size(record: Record, ranks: int, parameters: int, batch_size: int | None) -> None:
    record.ranks, record.parameters, record.batch_size = ranks, parameters, batch_size


def describe_origin(record: Record, origin: dict[str, str] | None) -> None:
    record.origin = origin


def describe_backend(record: Record, name: str, notes: list[str]) -> None:
    """After the warm-up, when it is known what really runs."""
    record.backend = name
    record.warnings += notes


def describe_start_up(record: Record) -> None:
    record.startup_s = time.time() - psutil.Process().create_time()


def describe_memory(record: Record, device: torch.device, team: Team) -> None:
    """Every rank calls this."""
    record.peak_memory_bytes = max(record.peak_memory_bytes or 0, *team.gather(peak_memory_bytes(device)))


def describe_test(record: Record, test: Evaluation) -> None:
    record.bleu, record.chrf, record.bleu_signature = test.bleu, test.chrf, test.signature


def describe_failure(record: Record, status: Status, failure: Failure) -> None:
    record.status, record.failure = status, failure


def describe_corpus(record: Record, corpus: Corpus) -> None:
    record.pairs_kept, record.pairs_dropped = len(corpus), sum(corpus.dropped.values())
    record.warnings += corpus.notes
    held_out = {"validation": corpus.valid, "test": corpus.test}
    record.corpus = {
        "name": corpus.name,
        "fingerprint": corpus.fingerprint,
        "source_vocab_size": corpus.source.tokenizer.vocab_size,
        "target_vocab_size": corpus.target.tokenizer.vocab_size,
        "dropped": corpus.dropped,
        "held_out": {name: _fingerprint(each) for name, each in held_out.items() if each},
    }


def _fingerprint(held_out: HeldOut) -> str:
    return hashlib.sha256(ascii([held_out.sources, held_out.references]).encode()).hexdigest()


def describe_learning(record: Record, loop: Loop) -> None:
    health, quality = loop.state.health, loop.state.quality
    record.steps, record.skipped_steps, record.training_s = health.steps, health.skipped, loop.seconds
    record.first_loss, record.last_loss = health.first_loss, health.last_loss
    record.last_loss_updates, record.curve = health.last_loss_updates, quality.curve
    record.valid_bleu, record.seconds_to_target_bleu = quality.best_bleu, quality.seconds_to_target


def describe_speed(record: Record, loop: Loop) -> None:
    """Every rank calls this."""
    stepper, config, total = loop.stepper, loop.config, loop.stepper.throughput.total
    own_rates, joules = zip(*loop.team.gather((total.own_sentences / total.seconds, stepper.joules)), strict=True)
    describe_rates(record, stepper.throughput)
    record.disturbed = _disturbance(loop)
    if loop.updater.device.type == "cuda":
        describe_bound(record, stepper.watch.card_uses)
    if config.batch_size == "auto" and (held := held_by_others(loop.updater.device)):
        record.warnings.append(f"Other processes held up to {held / GB:.1f} GB of the GPU, so a larger batch may fit.")
    if config.is_short_benchmark:
        saved = "" if config.saves_checkpoints else ", which saves no checkpoint"
        record.warnings.append(
            f"This was a short benchmark{saved}. To train, give max_epochs, max_steps or max_seconds."
        )
    if loop.state.steps < config.optim.warmup_steps and not config.is_short_benchmark:
        record.warnings.append(
            f"The run ended inside its warm-up, at update {loop.state.steps:,} of {config.optim.warmup_steps:,}, "
            "so it never reached optim.lr."
        )
    if record.emulated:
        record.warnings.append(f"This CPU has no {record.precision} instructions, so the rate is that of an emulation.")
    if not total.sentences:
        return
    sizes = loop.corpus.source.tokenizer.vocab_size, loop.corpus.target.tokenizer.vocab_size
    flops = config.model.training_flops(Totals(*sizes, total.sentences, total.source_tokens, total.target_tokens))
    record.model_tflops, record.flops_per_update = flops / total.seconds / 1e12, flops / total.updates
    looked_up, precision = config.model.looked_up_parameters(*sizes), loop.updater.weights.precision
    record.bytes_per_update = record.ranks * least_bytes(record.parameters or 0, looked_up, precision)
    if all(joules) and stepper.metered_sentences:
        record.joules_per_sentence = sum(joules) / stepper.metered_sentences
    if total.exchange_seconds:
        record.rank_sentences_per_s, record.communication_share = (
            list(own_rates),
            total.exchange_seconds / total.seconds,
        )


def describe_rates(record: Record, throughput: Throughput) -> None:
    total, windows = throughput.total, throughput.windows()
    if not total.sentences:
        record.warnings.append("Loss scaling skipped every update, so there is no rate. Run for longer.")
        return
    rate = statistics.rate([window.sentences for window in windows], [window.seconds for window in windows])
    record.sentences_per_s, record.sentences_per_s_ci95 = rate.value, rate.interval
    record.source_tokens_per_s = total.source_tokens / total.seconds
    record.target_tokens_per_s = total.target_tokens / total.seconds
    record.padding_share = 1 - (total.source_tokens + total.target_tokens) / total.padded_tokens
    record.data_wait_share = total.waiting_seconds / total.seconds
    record.step_ms = {f"p{p}": 1000 * float(np.percentile(throughput.step_seconds, p)) for p in (50, 90, 99)}
    record.windows = [{"sentences": w.sentences, "seconds": w.seconds, "updates": w.updates} for w in windows]
    if throughput.is_short:
        record.warnings.append(
            f"The run was short: {len(throughput.step_seconds)} updates, fewer than {FEWEST_POOLS} whole pools of 20 "
            "batches, so the rate is rough. Give a larger max_seconds or max_steps."
        )
    elif (margin := (rate.margin or 0) / rate.value) > statistics.NOISY_MARGIN:
        record.warnings.append(f"The run was noisy (±{margin:.0%}). Run for longer, on an idle machine.")


def describe_bound(record: Record, card_uses: Sequence[float]) -> None:
    """Where NVML gave nothing, only the waiting between updates shows."""
    record.gpu_busy_share = float(np.median(card_uses)) if card_uses else None
    busy = min(1 - (record.data_wait_share or 0), 1 if record.gpu_busy_share is None else record.gpu_busy_share)
    record.host_bound = busy < HOST_BOUND_BELOW
    if record.host_bound:
        record.warnings.append(
            f"The host bounded this run: the GPU was busy for about {busy:.0%} of the time. So the rate says little "
            "about the GPU, and nothing about its precisions. A larger batch or backend=fused gives it more to do."
        )


def _disturbance(loop: Loop) -> str | None:
    """What the watch saw on any rank, or else what the times themselves show."""
    watch, throughput = loop.stepper.watch, loop.stepper.throughput
    for rank, verdict in enumerate(loop.team.gather(watch.verdict(watch.overall))):
        if verdict:
            return f"Rank {rank}: {verdict}" if loop.team.size > 1 else verdict
    if (estimated := throughput.total.estimated_seconds / throughput.total.seconds) > MATTERS:
        return f"The run was suspended in updates that make up {estimated:.0%} of its time, which had to be estimated."
    if (shortfall := throughput.shortfall()) > UNSTEADY_SHORTFALL:
        return f"Something unseen slowed part of the run: its rate is {shortfall:.0%} below that of its fastest part."
    if (lost := loop.state.lost_seconds / loop.seconds) >= MATTERS:
        return f"Before it was resumed, competition for the hardware cost about {lost:.0%} of its whole training time."
    return None


def describe_peaks(record: Record, device: torch.device, precision: Precision) -> None:
    """Measuring them takes memory, so call this after the model is gone."""
    if device.type == "cpu" and record.config["memory_limit_gb"]:
        return  # the supervisor would count that memory against the run
    if record.disturbed:
        return  # a peak measured now would be too low, and cached for good
    gc.collect()
    phase.enter("measuring the hardware's peaks")
    try:
        found = peaks(device, PRECISIONS["fp32"] if record.emulated else precision)  # what does the work
    except torch.OutOfMemoryError:
        return
    record.peak_tflops, record.peak_bytes_per_s = found.tflops, found.bytes_per_s

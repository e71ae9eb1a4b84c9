"""Filling in a training run's record."""

import gc

import torch

from nmt.data.corpus import Corpus
from nmt.measure import phase
from nmt.measure.device import PRECISIONS, Precision
from nmt.measure.memory import least_bytes
from nmt.measure.peaks import peaks
from nmt.measure.record import Failure, Record
from nmt.training.loop import Loop


def describe_corpus(record: Record, corpus: Corpus) -> None:
    record.pairs_kept, record.pairs_dropped = len(corpus), sum(corpus.dropped.values())
    record.warnings += corpus.notes
    record.corpus = {
        "name": corpus.name,
        "fingerprint": corpus.fingerprint,
        "source_vocab_size": corpus.source.tokenizer.vocab_size,
        "target_vocab_size": corpus.target.tokenizer.vocab_size,
        "dropped": corpus.dropped,
    }


def describe_learning(record: Record, loop: Loop) -> None:
    health, quality = loop.state.health, loop.state.quality
    record.steps, record.skipped_steps, record.training_s = health.steps, health.skipped, loop.seconds
    record.first_loss, record.last_loss = health.first_loss, health.last_loss
    record.valid_bleu, record.seconds_to_target_bleu = quality.best_bleu, quality.seconds_to_target


def describe_speed(record: Record, loop: Loop) -> None:
    """Every rank calls this."""
    stepper, config, total = loop.stepper, loop.config, loop.stepper.throughput.total
    own_rates, joules = zip(*loop.team.gather((total.own_sentences / total.seconds, stepper.joules)), strict=True)
    stepper.throughput.fill(record)
    if config.is_short_benchmark:
        saved = "" if config.saves_checkpoints else ", which saves no checkpoint"
        record.warnings.append(
            f"This was a short benchmark{saved}. To train, give max_epochs, max_steps or max_seconds."
        )
    if record.emulated:
        record.warnings.append(f"This CPU has no {record.precision} instructions, so the rate is that of an emulation.")
    if not total.sentences:
        return
    sizes = loop.corpus.source.tokenizer.vocab_size, loop.corpus.target.tokenizer.vocab_size
    flops = config.model.training_flops(sizes[1], total.source_tokens, total.target_tokens)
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


def describe_peaks(record: Record, device: torch.device, precision: Precision) -> None:
    """Measuring them takes memory, so call this after the model is gone."""
    if device.type == "cpu" and record.config["memory_limit_gb"]:
        return  # the supervisor would count that memory against the run
    gc.collect()
    phase.enter("measuring the hardware's peaks")
    try:
        found = peaks(device, PRECISIONS["fp32"] if record.emulated else precision)  # what does the work
    except torch.OutOfMemoryError:
        return
    record.peak_tflops, record.peak_bytes_per_s = found.tflops, found.bytes_per_s


def interrupted(loop: Loop) -> Failure:
    saved = loop.config.saves_checkpoints and not loop.state.health.looks_diverged
    remedy = f"Its checkpoint is saved: continue with resume={loop.folder}." if saved else None
    return Failure(f"Interrupted after update {loop.state.steps:,}.", remedy, "training", loop.state.steps)


def peer_lost() -> Failure:
    return Failure(f"Another rank died or was killed during {phase.current()}.", phase=phase.current())

"""What a user watches during a run: the progress bar, lines in the log, and TensorBoard's scalars."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from nmt.measure.memory import peak_memory_bytes
from nmt.measure.record import GB
from nmt.measure.throughput import Work
from nmt.training.health import Report

LONGEST_SILENCE_S = 5.0  # the loss is plotted once a pool, or this often if that is sooner
LINE_EVERY_S = 15.0
REOPEN_AFTER_S = 2.0

log = logging.getLogger(__name__)


class Monitor:
    def __init__(self, folder: Path, device: torch.device, resumed_at: int | None) -> None:
        self.folder, self.device = folder, device
        self.writer: SummaryWriter | None = None
        # A run that was killed has plotted beyond its checkpoint: TensorBoard drops those points.
        self.purge_step = None if resumed_at is None else resumed_at + 1
        self.bar = tqdm(
            total=1, bar_format="{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}", leave=False, disable=None
        )
        self.step, self.pool = resumed_at or 0, Work()
        self.cost, self.tokens, self.silence = 0.0, 0, 0.0
        self.latest: dict[str, float] = {}
        self.status, self.line_at, self.failed_at = "", time.monotonic(), -math.inf
        self.draw(lambda writer: None)  # opening it takes time, which is not for the clock to see

    def draw(self, write: Callable[[SummaryWriter], None]) -> None:
        """Write to TensorBoard. A failure costs these points and never the run; the next ones go to a new file."""
        if time.monotonic() < self.failed_at + REOPEN_AFTER_S:
            return
        try:
            self.writer = self.writer or SummaryWriter(str(self.folder), purge_step=self.purge_step)
            self.purge_step = None
            write(self.writer)
        except Exception as error:
            if self.failed_at == -math.inf:
                log.warning(f"TensorBoard will have a gap at update {self.step:,}: {type(error).__name__}: {error}")
            self.failed_at = time.monotonic()
            self._close_writer()

    def observe(
        self, step: int, work: Work, report: Report, tokens: int, lr: float, skipped: int, ends_pool: bool
    ) -> None:
        self.step, self.pool, self.silence = step, self.pool + work, self.silence + work.seconds
        self.cost, self.tokens = self.cost + report.cost, self.tokens + tokens
        self.latest = {
            "gradient_norm": report.gradient_norm,
            "loss_scale": report.loss_scale,
            "skipped_updates": skipped,
            "learning_rate": lr,
        }
        if ends_pool or self.silence > LONGEST_SILENCE_S or step == 1:
            self._plot_learning()
        if ends_pool:  # a single batch's rate would say more about its length than about the machine
            self._plot_rates()

    def _plot_learning(self) -> None:
        loss, rate = self.cost / self.tokens, self.pool.sentences / self.pool.seconds
        self._plot("train", loss=loss, **self.latest)
        self._plot("memory", peak_gb=peak_memory_bytes(self.device) / GB)
        self.status = f"update {self.step:,}, loss {loss:.3f}, {rate:,.0f} sentences/s"
        self.bar.set_postfix_str(self.status, refresh=False)
        self.cost, self.tokens, self.silence = 0.0, 0, 0.0

    def _plot_rates(self) -> None:
        amounts = {name: getattr(self.pool, name) for name in ("sentences", "source_tokens", "target_tokens")}
        self._plot("speed", **{f"{name}_per_s": amount / self.pool.seconds for name, amount in amounts.items()})
        self.pool = Work()

    def _plot(self, group: str, **scalars: float) -> None:
        def write(writer: SummaryWriter) -> None:
            for name, value in scalars.items():
                if math.isfinite(value):
                    writer.add_scalar(f"{group}/{name}", value, self.step)

        self.draw(write)

    def show(self, progress: float) -> None:
        self.bar.update(min(progress, 1) - self.bar.n)
        if self.status and time.monotonic() - self.line_at >= LINE_EVERY_S:
            self.line_at = time.monotonic()
            log.info(f"{min(progress, 1):.0%} trained: {self.status}")

    def close(self, succeeded: bool) -> None:
        """Plots the last pool too, though it is partial."""
        if self.tokens:
            self._plot_learning()
        if succeeded and self.pool.seconds:
            self._plot_rates()
        self.bar.close()
        self._close_writer()

    def _close_writer(self) -> None:
        writer, self.writer = self.writer, None
        if writer:
            with suppress(OSError):
                writer.close()

"""What a user watches during a run: the progress bar and TensorBoard's scalars."""

import math
from pathlib import Path

import torch
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from nmt.measure.memory import peak_memory_bytes
from nmt.measure.record import GB
from nmt.measure.throughput import Work
from nmt.training.health import Report

LONGEST_SILENCE_S = 5.0  # the loss is logged once a pool, or this often if that is sooner


class Monitor:
    def __init__(self, folder: Path, device: torch.device, resumed_at: int) -> None:
        self.device = device
        # A run that was killed has logged beyond its checkpoint: TensorBoard drops those points.
        self.writer = SummaryWriter(str(folder), purge_step=resumed_at + 1 if resumed_at else None)
        self.bar = tqdm(
            total=1, bar_format="{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}", leave=False, disable=None
        )
        self.step, self.pool = resumed_at, Work()
        self.cost, self.tokens, self.silence = 0.0, 0, 0.0
        self.has_rates = False

    def observe(
        self, step: int, work: Work, report: Report, tokens: int, lr: float, skipped: int, ends_pool: bool
    ) -> None:
        self.step, self.pool, self.silence = step, self.pool + work, self.silence + work.seconds
        self.cost, self.tokens = self.cost + report.cost, self.tokens + tokens
        if ends_pool or self.silence > LONGEST_SILENCE_S or step == 1:
            loss = self.cost / self.tokens
            self._log("train", loss=loss, gradient_norm=report.gradient_norm, loss_scale=report.loss_scale)
            self._log("train", skipped_updates=skipped, learning_rate=lr)
            self._log("memory", peak_gb=peak_memory_bytes(self.device) / GB)
            rate = self.pool.sentences / self.pool.seconds
            self.bar.set_postfix_str(f"update {step:,}, loss {loss:.3f}, {rate:,.0f} sentences/s", refresh=False)
            self.cost, self.tokens, self.silence = 0.0, 0, 0.0
        if ends_pool:  # a single batch's rate would say more about its length than about the machine
            self._log_rates()

    def _log_rates(self) -> None:
        amounts = {name: getattr(self.pool, name) for name in ("sentences", "source_tokens", "target_tokens")}
        self._log("speed", **{f"{name}_per_s": amount / self.pool.seconds for name, amount in amounts.items()})
        self.pool, self.has_rates = Work(), True

    def _log(self, group: str, **scalars: float) -> None:
        for name, value in scalars.items():
            if math.isfinite(value):
                self.writer.add_scalar(f"{group}/{name}", value, self.step)

    def show(self, progress: float) -> None:
        self.bar.update(min(progress, 1) - self.bar.n)

    def close(self, succeeded: bool) -> None:
        if succeeded and not self.has_rates:
            self._log_rates()
        self.bar.close()
        self.writer.close()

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

SLOW_UPDATE_S = 0.25  # slower updates are logged one by one, faster ones by the pool


class Monitor:
    def __init__(self, folder: Path, device: torch.device, resumed_at: int) -> None:
        self.device = device
        # A run that was killed has logged beyond its checkpoint: TensorBoard drops those points.
        self.writer = SummaryWriter(str(folder), purge_step=resumed_at + 1 if resumed_at else None)
        self.bar = tqdm(
            total=1, bar_format="{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}", leave=False, disable=None
        )
        self.work, self.cost, self.tokens = Work(), 0.0, 0

    def observe(
        self, step: int, work: Work, report: Report, tokens: int, lr: float, skipped: int, ends_pool: bool
    ) -> None:
        self.work, self.cost, self.tokens = self.work + work, self.cost + report.cost, self.tokens + tokens
        if not (ends_pool or work.seconds > SLOW_UPDATE_S or step == 1):
            return
        work, loss = self.work, self.cost / self.tokens
        scalars = {
            "speed/sentences_per_s": work.sentences / work.seconds,
            "speed/source_tokens_per_s": work.source_tokens / work.seconds,
            "speed/target_tokens_per_s": work.target_tokens / work.seconds,
            "train/loss": loss,
            "train/gradient_norm": report.gradient_norm,
            "train/loss_scale": report.loss_scale,
            "train/skipped_updates": skipped,
            "train/learning_rate": lr,
            "memory/peak_gb": peak_memory_bytes(self.device) / GB,
        }
        for tag, value in scalars.items():
            if math.isfinite(value):
                self.writer.add_scalar(tag, value, step)
        status = f"update {step:,}, loss {loss:.3f}, {work.sentences / work.seconds:,.0f} sentences/s"
        self.bar.set_postfix_str(status, refresh=False)
        self.work, self.cost, self.tokens = Work(), 0.0, 0

    def show(self, progress: float) -> None:
        self.bar.update(min(progress, 1) - self.bar.n)

    def close(self) -> None:
        self.bar.close()
        self.writer.close()

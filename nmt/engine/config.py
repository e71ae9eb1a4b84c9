"""The `optim.*` settings. Imports nothing slow."""

from dataclasses import dataclass


@dataclass
class OptimConfig:
    lr: float = 1e-4
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    weight_decay: float = 0.0
    clip_norm: float = 1.0
    label_smoothing: float = 0.0
    warmup_steps: int = 0
    decay: str = "none"  # or linear, inverse_sqrt

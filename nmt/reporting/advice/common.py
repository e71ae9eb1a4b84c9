"""What both kinds of advice are made of."""

from dataclasses import dataclass, field

from nmt.reporting.variants import Variant

HOST_BOUND = "The host bounded that run, and not the GPU, so it says nothing about which precision is faster."


@dataclass
class Advice:
    paragraphs: list[str]
    winners: list[Variant] = field(default_factory=list)
    target_bleu: float | None = None  # by which they were chosen
    caveats: list[str] = field(default_factory=list)

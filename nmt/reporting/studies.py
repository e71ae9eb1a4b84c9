"""A study: the variants that can be set side by side, and so share a section of the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from nmt.reporting.settings import chosen, group, spell, telling_keys, varying
from nmt.reporting.variants import HELD_OUT, Variant


@dataclass
class Study:
    title: str
    variants: list[Variant]

    @cached_property
    def differing(self) -> list[str]:
        return varying([variant.settings for variant in self.variants])

    @cached_property
    def keys(self) -> list[str]:
        """The settings that name its variants."""
        return telling_keys([variant.settings for variant in self.variants]) or ["precision"]

    @cached_property
    def followers(self) -> list[str]:
        """The settings that differ too, but that names leave out."""
        return [key for key in self.differing if key not in self.keys]

    def name(self, variant: Variant) -> str:
        return spell(chosen(variant.settings, self.keys)) or "the default"


def studies(variants: Sequence[Variant]) -> list[Study]:
    """Those that were trained for a BLEU come first."""
    found = []
    for place, here in group(variants, lambda variant: f"{variant.corpus_name} on {variant.hardware}").items():
        parts = group(here, _kind)
        found += [Study(place if len(parts) == 1 else f"{place}, {kind}", same) for kind, same in parts.items()]
    return sorted(found, key=lambda study: not study.variants[0].is_scored)


def _kind(variant: Variant) -> str:
    """BLEU on the same sentences compares any two models. Speed alone compares only those of one family."""
    if variant.is_scored:
        held_out = chosen(variant.method, [key for key in variant.method if key.startswith(HELD_OUT)])
        return f"BLEU {spell(held_out)}".strip()
    return f"speed of the {variant.work['model.family']} family"

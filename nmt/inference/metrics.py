"""Corpus BLEU and chrF, as sacreBLEU defines them: cased, on detokenised text."""

from functools import lru_cache
from typing import NamedTuple

from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.metrics.base import Metric

from nmt.errors import UserError


class Score(NamedTuple):
    value: float  # 0 to 100
    signature: str


def bleu(translations: list[str], references: list[str]) -> Score:
    _require_one_each(translations, references)
    return _score(_bleu_against(tuple(references)), translations)


def chrf(translations: list[str], references: list[str]) -> Score:
    _require_one_each(translations, references)
    return _score(CHRF(references=[references]), translations)


@lru_cache(maxsize=1)
def _bleu_against(references: tuple[str, ...]) -> BLEU:
    """Training validates against the same references again and again. `force` allows already split text."""
    return BLEU(references=[references], force=True)


def _score(metric: Metric, translations: list[str]) -> Score:
    return Score(metric.corpus_score(translations, None).score, str(metric.get_signature()))


def _require_one_each(translations: list[str], references: list[str]) -> None:
    """sacreBLEU would silently score only as many as the shorter list has."""
    if not references or len(translations) != len(references):
        raise UserError(f"Cannot score {len(translations)} translations against {len(references)} references.")

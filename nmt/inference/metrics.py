"""Corpus BLEU and chrF, as sacreBLEU defines them: cased, with `@@ ` pieces joined and accents composed."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import Any, NamedTuple

from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.metrics.base import Metric

from nmt.data.languages import BLEU_TOKENIZERS, bleu_tokenizer_for, language_tag
from nmt.data.sentences import split_references
from nmt.data.text import composed
from nmt.errors import UserError

PIECE_MARK = re.compile("@@( |$)")

# One text for each translation, perhaps of tab-separated references. Or several such lists, with None for a gap.
References = Sequence[str] | Sequence[Sequence[str | None]]
_ReferenceSets = tuple[tuple[str | None, ...], ...]


class Score(NamedTuple):
    value: float  # 0 to 100
    signature: str


def bleu(
    translations: list[str], references: References, language: str | None = None, tokenizer: str | None = None
) -> Score:
    """Unless it is named, the tokeniser follows the target language, or else the references' script."""
    if tokenizer not in (None, *BLEU_TOKENIZERS):
        raise UserError(f"BLEU's tokenizer must be one of {', '.join(BLEU_TOKENIZERS)}, not {tokenizer}.")
    if language and not language_tag(language):
        raise UserError(f"The language must be a code such as de, zho or pt-BR, not {language}.")
    return _score(_bleu_against(_reference_sets(references, len(translations)), language, tokenizer), translations)


def chrf(translations: list[str], references: References) -> Score:
    sets: Any = _reference_sets(references, len(translations))
    return _score(CHRF(references=sets), translations)


@lru_cache(maxsize=1)
def _bleu_against(sets: Any, language: str | None, tokenizer: str | None) -> BLEU:
    """Training validates against the same references again and again. `force` allows already split text."""
    tokenizer = tokenizer or bleu_tokenizer_for(language, filter(None, sets[0]))
    return BLEU(references=sets, tokenize=tokenizer, force=True)


def _score(metric: Metric, translations: list[str]) -> Score:
    return Score(metric.corpus_score(list(map(_as_read, translations)), None).score, str(metric.get_signature()))


def _reference_sets(references: Any, count: int) -> _ReferenceSets:
    if references and isinstance(references[0], str):
        references = list(zip_longest(*split_references(references)))
    for each in references or [[]]:
        if not count or len(each) != count:  # sacreBLEU would silently score only as many as the shorter list has
            raise UserError(f"Cannot score {count} translations against {len(each)} references.")
    return tuple(tuple(text and _as_read(text) for text in each) for each in references)


def _as_read(text: str) -> str:
    return composed(PIECE_MARK.sub("", text))

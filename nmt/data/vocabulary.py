"""The two tokenizers of a corpus: loaded where the settings name one, learnt from the text otherwise."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from nmt.data.config import SIDES, DataConfig
from nmt.data.corpus import Tokenizer
from nmt.data.pairs import ParallelText, Rows, parse
from nmt.data.tokenizers import SentencePieceTokenizer, WhitespaceTokenizer
from nmt.data.workers import map_chunks
from nmt.errors import UserError

SAMPLE_PAIRS, SAMPLE_CHARACTERS = 200_000, 40_000_000
SAMPLE_WORD_CHARACTERS = 3_000_000  # in one side's distinct words; BPE training takes about 150 bytes for each
MAX_COUNTED_WORDS = 2_000_000  # distinct ones a side; beyond it the rarest are forgotten


def named_tokenizer(config: DataConfig, side: str) -> Tokenizer | None:
    if vocab := config.path(f"{side}_vocab"):
        return WhitespaceTokenizer.from_nematus_json(vocab, config.vocab_size)
    if model := config.path(f"{side}_model"):
        return SentencePieceTokenizer.from_file(model)
    return None


def learn_tokenizers(config: DataConfig, text: ParallelText, sides: list[str]) -> dict[str, Tokenizer]:
    if not sides:
        return {}
    if config.tokenizer_kind == "whitespace":
        counts = _count_words(text, max(MAX_COUNTED_WORDS, 2 * config.vocab_size))
        return {side: WhitespaceTokenizer.from_counts(counts[side], config.vocab_size) for side in sides}
    sample = text.sample(SAMPLE_PAIRS, SAMPLE_CHARACTERS)
    sentences = {"source": _thinned(sample.sources), "target": _thinned(sample.targets)}
    with ThreadPoolExecutor() as pool:
        learnt = pool.map(lambda side: SentencePieceTokenizer.train(sentences[side], config.vocab_size), sides)
        return dict(zip(sides, learnt, strict=True))


def joint_tokenizer(config: DataConfig, text: ParallelText, named: list[Tokenizer]) -> Tokenizer:
    """The one that the settings name for either side, or else one learnt from both sides' text."""
    if named:
        if named[0].state() != named[-1].state():
            raise UserError(
                "model.share_embeddings needs one vocabulary for both languages, but the source's and the target's "
                "differ. Name the same file for both, or set model.share_embeddings=false."
            )
        return named[0]
    if config.tokenizer_kind == "whitespace":
        counts = _count_words(text, max(MAX_COUNTED_WORDS, 2 * config.vocab_size))
        return WhitespaceTokenizer.from_counts(counts["source"] + counts["target"], config.vocab_size)
    sample = text.sample(SAMPLE_PAIRS, SAMPLE_CHARACTERS)
    return SentencePieceTokenizer.train(_thinned(sample.sources) + _thinned(sample.targets), config.vocab_size)


def _thinned(sentences: list[str]) -> list[str]:
    """Fewer sentences where words seldom repeat, as in scripts written without spaces."""
    words = {word for sentence in sentences for word in sentence.split(" ")}
    return sentences[:: 1 + sum(map(len, words)) // SAMPLE_WORD_CHARACTERS]


def _count_words(text: ParallelText, limit: int) -> dict[str, Counter[str]]:
    totals: dict[str, Counter[str]] = {side: Counter() for side in SIDES}
    for counts in map_chunks(_count_chunk, text, "Counting words"):
        for side, count in zip(SIDES, counts, strict=True):
            totals[side].update(count)
            if len(totals[side]) > limit:
                totals[side] = Counter(dict(totals[side].most_common(limit // 2)))
    return totals


def _count_chunk(rows: Rows) -> list[Counter[str]]:
    pairs = parse(rows)
    return [Counter(" ".join(sentences).split()) for sentences in (pairs.sources, pairs.targets)]

"""The two tokenizers of a corpus: loaded where the settings name one, learnt from the text otherwise."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from nmt.data.config import SIDES, DataConfig
from nmt.data.corpus import Tokenizer, Tokenizers
from nmt.data.pairs import ParallelText, Rows, parse
from nmt.data.text import composed
from nmt.data.tokenizers import SentencePieceTokenizer, TooFewIds, WhitespaceTokenizer
from nmt.data.workers import map_chunks
from nmt.errors import UserError

SAMPLE_PAIRS, SAMPLE_CHARACTERS = 200_000, 40_000_000
SAMPLE_WORD_CHARACTERS = 3_000_000  # in one side's distinct words; BPE training takes about 150 bytes for each
MAX_COUNTED_WORDS = 2_000_000  # distinct ones a side; beyond it the rarest are forgotten


def named_tokenizers(config: DataConfig, joint: bool) -> dict[str, Tokenizer]:
    """By side. With `joint`, one that is named for either side serves both."""
    named = {side: tokenizer for side in SIDES if (tokenizer := _named(config, side, config.vocab_size))}
    if not (joint and named):
        return named
    first, *others = named.values()
    if any(other.state() != first.state() for other in others):
        raise UserError(
            "model.share_embeddings needs one vocabulary for both languages, but the source's and the target's "
            "differ. Name the same file for both, or set model.share_embeddings=false."
        )
    return dict.fromkeys(SIDES, first)


def make_tokenizers(config: DataConfig, text: ParallelText, named: dict[str, Tokenizer], joint: bool) -> Tokenizers:
    """Learns those that are not named."""
    missing = [side for side in SIDES if side not in named]
    groups = [missing] if joint else [[side] for side in missing]  # the sides that each vocabulary serves
    tokenizers = dict(named)
    if missing:
        learn = _count_vocabularies if config.tokenizer_kind == "whitespace" else _train_vocabularies
        for sides, tokenizer in zip(groups, learn(text, groups, config.vocab_size), strict=True):
            tokenizers |= dict.fromkeys(sides, tokenizer)
    return tokenizers["source"], tokenizers["target"]


def require_agreement(config: DataConfig, tokenizers: Tokenizers) -> None:
    """Refuses a setting that asks for other tokenizers than a model's own."""

    def contradiction(key: str, fact: str) -> UserError:
        return UserError(f"data.{key}={getattr(config, key)} contradicts the model, {fact}. Leave the setting out.")

    for side, tokenizer in zip(SIDES, tokenizers, strict=True):
        state = tokenizer.state()
        kind = "whitespace" if state["kind"] == "whitespace" else "sentencepiece"
        if config.tokenizer not in (None, kind):
            raise contradiction("tokenizer", f"whose {side} tokenizer is {kind}")
        if named := _named(config, side, tokenizer.vocab_size):
            key, content = (f"{side}_vocab", "words") if config.path(f"{side}_vocab") else (f"{side}_model", "model")
            if named.state()[content] != state.get(content):
                raise contradiction(key, f"which has another {side} vocabulary")
    sizes = [tokenizer.vocab_size for tokenizer in tokenizers]
    is_chosen = config.name == "synthetic" and config.vocab_size != DataConfig.vocab_size  # presets set it too
    if is_chosen and config.vocab_size not in sizes:
        raise contradiction("vocab_size", f"whose vocabularies have {sizes[0]:,} and {sizes[1]:,} entries")


def _named(config: DataConfig, side: str, vocab_size: int) -> Tokenizer | None:
    if vocab := config.path(f"{side}_vocab"):
        return WhitespaceTokenizer.from_nematus_json(vocab, vocab_size, config.verbatim)
    if model := config.path(f"{side}_model"):
        return SentencePieceTokenizer.from_file(model)
    return None


def _train_vocabularies(text: ParallelText, groups: list[list[str]], vocab_size: int) -> list[Tokenizer]:
    sample = text.sample(SAMPLE_PAIRS, SAMPLE_CHARACTERS)
    by_side = {
        side: _thinned(sentences if text.reading.verbatim else list(map(composed, sentences)))
        for side, sentences in zip(SIDES, (sample.sources, sample.targets), strict=True)
    }
    texts = [[sentence for side in sides for sentence in by_side[side]] for sides in groups]
    size = vocab_size
    while True:  # the size that is enough for one side, or without byte pieces, may still be too small
        try:
            with ThreadPoolExecutor() as pool:
                learnt: list[Tokenizer] = list(pool.map(partial(SentencePieceTokenizer.train, vocab_size=size), texts))
            break
        except TooFewIds as error:
            size = error.needed
    if size > vocab_size:
        raise UserError(
            f"data.vocab_size={vocab_size} is too small for the text's characters. "
            f"data.vocab_size={size} is the least that works, and more makes sentences shorter."
        )
    return learnt


def _thinned(sentences: list[str]) -> list[str]:
    """Fewer sentences where words seldom repeat, as in scripts written without spaces."""
    words = {word for sentence in sentences for word in sentence.split(" ")}
    return sentences[:: 1 + sum(map(len, words)) // SAMPLE_WORD_CHARACTERS]


def _count_vocabularies(text: ParallelText, groups: list[list[str]], vocab_size: int) -> list[Tokenizer]:
    limit = max(MAX_COUNTED_WORDS, 2 * vocab_size)
    totals: dict[str, Counter[str]] = {side: Counter() for side in SIDES}
    for counts in map_chunks(partial(_count_words, text.reading.verbatim), text, "Counting words"):
        for side, count in zip(SIDES, counts, strict=True):
            totals[side].update(count)
            if len(totals[side]) > limit:
                totals[side] = Counter(dict(totals[side].most_common(limit // 2)))
    return [
        WhitespaceTokenizer.from_counts(sum(map(totals.__getitem__, sides), Counter()), vocab_size) for sides in groups
    ]


def _count_words(verbatim: bool, rows: Rows) -> list[Counter[str]]:
    pairs = parse(rows)
    texts = " ".join(pairs.sources), " ".join(pairs.targets)
    return [Counter((text if verbatim else composed(text)).split()) for text in texts]

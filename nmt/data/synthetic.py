"""A random corpus that costs as much to train on as the Europarl sample of Nematus's speed test."""

import hashlib

import numpy as np

from nmt.data.corpus import EOS, Corpus, Side, Tokenizers
from nmt.data.tokenizers import RESERVED, WhitespaceTokenizer, state_digest

PAIRS = 50_000
MAX_PADDED_TOKENS = 20_000_000  # a side; very long sentences come in fewer pairs
FITTED_LENGTH, FITTED_PAIRS = 50, 500


def synthetic_corpus(vocab_size: int, max_length: int, tokenizers: Tokenizers | None = None) -> Corpus:
    """With a model's `tokenizers`, the ids are drawn from those."""
    random = np.random.RandomState(0)  # unlike default_rng, its stream is the same in every NumPy release
    pairs = min(PAIRS, MAX_PADDED_TOKENS // max_length)
    fingerprint = hashlib.sha256(
        f"synthetic {list(map(state_digest, tokenizers)) if tokenizers else vocab_size}".encode()
    )
    if not tokenizers:
        numbered = WhitespaceTokenizer([*RESERVED, *(f"w{i}" for i in range(len(RESERVED), vocab_size))])
        tokenizers = numbered, numbered
    sides = []
    for tokenizer, lengths in zip(tokenizers, _lengths(random, pairs, max_length), strict=True):
        offsets = np.concatenate([[0], lengths.cumsum()])
        ids = _zipf_ids(random, offsets[-1], min(tokenizer.banned_ids, default=tokenizer.vocab_size))
        ids[offsets[1:] - 1] = EOS
        fingerprint.update(ids.data)
        sides.append(Side(ids, offsets, int(lengths.max()), tokenizer))
    note = "The corpus is synthetic: random words with realistic sentence lengths. It measures speed, not quality."
    return Corpus("synthetic", fingerprint.hexdigest()[:16], sides[0], sides[1], notes=[note])


def _lengths(random: np.random.RandomState, pairs: int, max_length: int) -> np.ndarray:
    """[2, pairs], with eos. The constants are fitted to the real sample's moments and batch shapes."""
    target = 3 + 28.75 * random.weibull(1.78, 2000)
    source = 0.98 * target - 0.12 + np.sqrt(target) * random.gumbel(0, 0.83, len(target))
    drawn = np.rint([source, target])
    kept = drawn[:, (drawn.min(0) >= 2) & (drawn.max(0) <= FITTED_LENGTH)]
    # A large batch of the real sample repeats its few pairs, so it meets fewer outliers than fresh draws would give.
    lengths = kept[:, random.permutation(pairs) % FITTED_PAIRS]
    stretched = np.rint((lengths + random.uniform(-0.5, 0.5, lengths.shape)) * (max_length / FITTED_LENGTH))
    stretched[:, 0] = max_length
    return stretched.clip(2, max_length).astype(np.int64)


def _zipf_ids(random: np.random.RandomState, count: int, vocab_size: int) -> np.ndarray:
    """The word of rank r has a probability of about 1 / (r ln V)."""
    words = vocab_size - len(RESERVED)
    ranks = np.exp(random.random_sample(count) * np.log(words + 1)).astype(np.int32).clip(1, words)
    return ranks + (len(RESERVED) - 1)

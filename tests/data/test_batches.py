from itertools import islice, pairwise

import numpy as np
import pytest

from nmt.data.batches import POOL_BATCHES, Batches, BySentences, ByTokens, Place, bucket, filler, shuffled
from nmt.data.corpus import Corpus, Side
from nmt.errors import UserError


def numbered_corpus(random, pairs, longest):
    """Every token of a sentence is the pair's number, negated on the target side."""
    sides = []
    for sign in (1, -1):
        lengths = random.integers(1, longest + 1, pairs)
        ids = np.repeat(sign * np.arange(pairs), lengths)
        sides.append(Side(ids, np.concatenate([[0], np.cumsum(lengths)]), int(lengths.max()), None))
    return Corpus("numbered", "", *sides)


@pytest.mark.parametrize("size", [1, 2, 3, 16, 17, 841, 5000])
def test_each_epoch_is_a_permutation(size):
    for epoch in shuffled(np.arange(3 * size), size, 7).reshape(3, size):
        assert sorted(epoch) == list(range(size))


def test_permutations_look_random_and_differ_by_epoch_and_seed():
    size = 10_000
    orders = [
        np.arange(size),
        *shuffled(np.arange(2 * size), size, 1).reshape(2, -1),
        shuffled(np.arange(size), size, 2),
    ]
    orders.append(np.roll(orders[1], 1))
    assert np.abs(np.corrcoef(orders) - np.eye(len(orders))).max() < 0.04


@pytest.mark.parametrize("seed", range(40))
def test_batches_cover_the_epochs_aligned_and_within_known_shapes(seed):
    random = np.random.default_rng(seed)
    pairs, longest, shares, epochs = (int(random.integers(1, most)) for most in (300, 150, 4, 4))
    corpus, tokens = numbered_corpus(random, pairs, longest), bucket(longest) + int(random.integers(900))
    size = int(random.integers(1, 30)) if seed % 4 else int(random.integers(256, 260)) * shares
    sizing = ByTokens(corpus, tokens, shares) if seed % 2 else BySentences(corpus, size, shares)
    batches, shapes, seen = Batches(corpus, sizing, seed, epochs), sizing.shapes(), []
    for selection in batches.selections(Place()):
        if seed % 2:
            longer = max(selection.source_lengths.max(), selection.target_lengths.max())
            assert len(selection.pairs) * longer <= tokens
        for index in range(shares):
            batch = batches.share(selection, index, shares, 1)
            numbers, shape = selection.pairs[index::shares], batch.shape
            assert np.array_equal(batch.source.ids, np.repeat(numbers, np.diff(corpus.source.offsets)[numbers]))
            assert np.array_equal(batch.target.ids, np.repeat(-numbers, np.diff(corpus.target.offsets)[numbers]))
            assert len(numbers) <= shape.rows
            assert len(batch.source.ids) <= shape.source_tokens <= shape.rows * shape.source_steps
            assert len(batch.target.ids) <= shape.target_tokens <= shape.rows * shape.target_steps
            assert batch.source.lengths.max(initial=0) <= shape.source_steps
            assert batch.target.lengths.max(initial=0) <= shape.target_steps
            for size in range(1, len(shape)):
                assert (shape.rows, shape[size]) in {(known.rows, known[size]) for known in shapes}
            seen += numbers.tolist()
    assert np.array_equal(np.bincount(seen), np.full(pairs, epochs))
    for shape in shapes:
        full = filler(shape)
        assert (full.source.lengths.sum(), full.target.lengths.sum()) == (shape.source_tokens, shape.target_tokens)
        assert full.source.lengths.max() <= shape.source_steps and full.target.lengths.max() <= shape.target_steps


def test_the_stream_continues_from_any_place():
    corpus = numbered_corpus(np.random.default_rng(0), 101, 9)
    batches = Batches(corpus, BySentences(corpus, 3, 1), seed=5)
    whole = list(islice(batches.selections(Place()), 70))
    for done in (1, 19, 20, 21, 47):
        rest = islice(batches.selections(whole[done - 1].then), 70 - done)
        assert [s.pairs.tolist() for s in rest] == [s.pairs.tolist() for s in whole[done:]]


def test_pools_are_full_sorted_and_balanced_in_couples():
    corpus = numbered_corpus(np.random.default_rng(0), 841, 50)
    pool = list(islice(Batches(corpus, BySentences(corpus, 40, 1), 1).selections(Place()), POOL_BATCHES))
    assert [s.ends_pool for s in pool] == [False] * 19 + [True]
    assert {len(s.pairs) for s in pool} == {40}
    ratio = sum(s.target_lengths.sum() for s in pool) / sum(s.source_lengths.sum() for s in pool)
    lengths = [np.maximum(s.target_lengths, 0.9 * ratio * s.source_lengths).round(6) for s in pool]
    assert all(shorter.max() <= longer.min() for shorter, longer in pairwise(sorted(lengths, key=np.mean)))
    ranks = np.argsort(np.argsort([batch.mean() for batch in lengths]))
    assert set(ranks.reshape(-1, 2).sum(1)) == {19}


@pytest.mark.parametrize("source_stretch", [1, 3])
def test_sorting_spares_the_encoder_many_steps_and_costs_the_decoder_few(source_stretch):
    random = np.random.default_rng(0)
    target = random.integers(5, 45, 800)
    source = (source_stretch * target * random.lognormal(0, 0.2, 800)).round().astype(int)
    batches = np.array(BySentences(numbered_corpus(random, 1, 1), 40, 1).cut(source, target))
    by_target = np.argsort(target).reshape(20, 40)
    assert source[batches].max(1).mean() < 0.85 * source[by_target].max(1).mean()
    assert target[batches].max(1).mean() < 1.06 * target[by_target].max(1).mean()


def test_buckets_waste_little_and_are_few():
    assert all(length <= bucket(length) <= length * 1.0625 for length in range(1, 5000))
    assert len({bucket(length) for length in range(1, 1025)}) <= 128


def test_a_token_budget_below_the_longest_sentence_is_refused():
    with pytest.raises(UserError, match="batch_tokens=20 cannot hold"):
        ByTokens(numbered_corpus(np.random.default_rng(0), 500, 30), 20, 1)

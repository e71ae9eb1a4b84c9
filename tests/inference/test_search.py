from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pytest
import torch

from nmt.engine.kernels.layout import Choices, Outcomes
from nmt.engine.kernels.plain import host
from nmt.inference import beam, search
from nmt.inference.search import beam_search, negative_log_likelihoods, output_limit, padded
from nmt.model.families import FAMILIES

# Triton's interpreter runs the kernels where there is no GPU.
KERNEL_DEVICES = [pytest.param("cuda", marks=pytest.mark.gpu) if torch.cuda.is_available() else "cpu"]


@pytest.fixture(params=["nematus", "transformer"])
def random_model(request):
    sizes = {
        "nematus": {"dim_word": 6, "dim": 7},
        "transformer": {
            "dim": 8,
            "heads": 2,
            "encoder_layers": 1,
            "decoder_layers": 2,
            "tie_embeddings": False,
            "scale_embeddings": False,
        },
    }
    return partial(lively, FAMILIES[request.param](**sizes[request.param]))


def lively(config, seed, vocab_size, dropout=0.0):
    """Large weights, so that the next word depends strongly on the source and on the words before."""
    model = replace(config, dropout=dropout).build(11, vocab_size).double()
    generator = torch.Generator().manual_seed(seed)
    for name, parameter in model.named_parameters():
        parameter.data.normal_(std=0.1 if name.endswith("bias") else 0.9, generator=generator)
    return model


def random_sentences(seed, count, vocab_size=11):
    rng = np.random.default_rng(seed)
    return [[*rng.integers(1, vocab_size, rng.integers(0, 9)).tolist(), 0] for _ in range(count)]


@torch.no_grad()
def costs(model, source, targets):
    return model(*padded(model, [source] * len(targets)), *padded(model, targets))


def test_a_wide_beam_equals_exhaustive_search(random_model, monkeypatch):
    monkeypatch.setattr(search, "output_limit", lambda source_length: 4 + source_length % 3)
    missed_by_greedy = 0
    for seed in range(8):
        model, sources = random_model(seed, 4), random_sentences(seed, 8)
        expected = []
        for source in sources:
            everything = [[*words, 0] for n in range(4 + len(source) % 3) for words in product((1, 2, 3), repeat=n)]
            per_token = costs(model, source, everything) / torch.tensor([len(target) for target in everything])
            expected.append(everything[per_token.argmin()])
        assert beam_search(model, sources, beam_size=4**5) == expected
        missed_by_greedy += sum(map(list.__ne__, beam_search(model, sources, beam_size=1), expected))
    assert missed_by_greedy > 10, "these models are too easy to show anything"


@pytest.mark.parametrize("seed", range(4))
def test_a_narrow_beam_follows_the_documented_rule(random_model, seed):
    model, sources, beam_size = random_model(seed, 5), random_sentences(seed, 4), 3

    def scored(source, targets):
        return sorted(zip(costs(model, source, targets).tolist(), targets, strict=True))

    def one_at_a_time(source):
        live, ended = [(0, [])], []
        for length in range(1, output_limit(len(source)) + 1):
            endings = scored(source, [[*words, 0] for _, words in live])
            live = scored(source, [[*words, word] for _, words in live for word in range(1, 5)])[:beam_size]
            at_limit = length == output_limit(len(source))
            ended += [(cost / length, words) for cost, words in endings if at_limit or cost < live[-1][0]]
            if len(ended) >= beam_size and min(ended)[0] <= live[0][0] / length:
                break
        return min(ended)[1]

    assert beam_search(model, sources, beam_size) == [one_at_a_time(source) for source in sources]


@pytest.mark.parametrize("seed", range(3))
def test_beam_one_is_greedy(random_model, seed):
    model, sources = random_model(seed, 6), random_sentences(seed, 5)
    for source, found in zip(sources, beam_search(model, sources, 1), strict=True):
        logits = model.logits(*padded(model, [source]), torch.tensor([found]))
        free = output_limit(len(source)) - 1  # eos is forced after this many
        assert logits[0].argmax(-1).tolist()[:free] == found[:free]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("batch_bytes", "cached_values"), [(30_000, 2**30), (2**30, 2**30), (2**30, 15)])
def test_neighbours_and_batch_size_change_nothing(random_model, seed, batch_bytes, cached_values, monkeypatch):
    monkeypatch.setattr(host, "CACHED_VALUES", cached_values)
    monkeypatch.setitem(search.FEWEST_DROPPED, "cpu", 1 + 4 * seed)
    monkeypatch.setitem(search.BATCH_BYTES, "cpu", batch_bytes)
    model, sources, targets = random_model(seed, 7), random_sentences(seed, 12), random_sentences(seed + 9, 12, 7)
    assert beam_search(model, sources, 3) == [beam_search(model, [source], 3)[0] for source in sources]
    alone = [costs(model, source, [target]).item() for source, target in zip(sources, targets, strict=True)]
    assert negative_log_likelihoods(model, sources, targets).tolist() == pytest.approx(alone, abs=1e-10)


def test_batches_stay_within_the_budget_when_the_long_sides_differ(random_model, monkeypatch):
    monkeypatch.setitem(search.BATCH_BYTES, "cpu", 8 * 1000)
    sizes = np.random.default_rng(0).integers(1, 700, (200, 2)) // np.arange(1, 201)[:, None] + 1
    batches = list(search._batches(random_model(0, 4), sizes))
    assert sorted(index for batch in batches for index in batch) == list(range(200))
    assert all(len(batch) == 1 or len(batch) * sizes[batch].max(0).sum() <= 1000 for batch in batches)
    assert len(batches) < 20


def test_a_model_that_never_ends_is_stopped_at_the_limit(random_model):
    model, sources = random_model(0, 7), random_sentences(0, 4)
    model.decoder.output.bias.data[0] = -1e4
    assert [len(ids) for ids in beam_search(model, sources, 2)] == [2 * len(ids) + 10 for ids in sources]


def test_a_nan_model_gives_empty_translations(random_model):
    model = random_model(0, 7)
    model.decoder.output.bias.data[3] = torch.nan
    assert beam_search(model, random_sentences(0, 2), 2) == [[0], [0]]


def test_no_sentences(random_model):
    model = random_model(0, 7)
    assert beam_search(model, [], 5) == negative_log_likelihoods(model, [], []).tolist() == []


def test_mode_and_random_state_are_left_alone(random_model):
    model, sources = random_model(0, 7, dropout=0.5), random_sentences(0, 4)
    random_state = torch.get_rng_state()
    while_training = beam_search(model.train(), sources, 3)
    assert all(module.training for module in model.modules())
    assert beam_search(model.eval(), sources, 3) == while_training
    assert not any(module.training for module in model.modules())
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.gpu
def test_a_gpu_finds_what_a_cpu_finds(random_model):
    model, sources, targets = random_model(0, 7), random_sentences(0, 30), random_sentences(1, 30, 7)
    translations, scores = beam_search(model, sources, 5), negative_log_likelihoods(model, sources, targets).tolist()
    assert beam_search(model.cuda(), sources, 5) == translations
    assert negative_log_likelihoods(model, sources, targets).tolist() == pytest.approx(scores, abs=1e-9)


@pytest.mark.parametrize("device", KERNEL_DEVICES)
def test_the_fused_kernels_find_what_the_plain_model_finds(random_model, device, monkeypatch):
    monkeypatch.setitem(search.FEWEST_DROPPED, "cpu", 9)  # as on a GPU, finished sentences stay in the batch
    model, sources = random_model(1, 7).to(device), [ids[-3:] for ids in random_sentences(3, 2)]
    expected = beam_search(model, sources, 2, banned=[4])
    scores = negative_log_likelihoods(model, sources, [[3, 1, 0], [0]]).tolist()
    model.fused_search = True
    assert beam_search(model, sources, 2, banned=[4]) == expected
    assert negative_log_likelihoods(model, sources, [[3, 1, 0], [0]]).tolist() == pytest.approx(scores, abs=1e-10)


@pytest.mark.parametrize("device", KERNEL_DEVICES)
@pytest.mark.parametrize("beams", [1, 3])
def test_a_fused_step_ends_the_same_hypotheses(device, beams):
    from nmt.engine.kernels.fused.search import advance_

    torch.manual_seed(beams)
    with torch.device(device):
        choices = Choices(-9 * torch.rand(40, 3 * beams), torch.randint(9, (40, 3 * beams)), -9 * torch.rand(40, beams))
        history, done = torch.randint(9, (40 * beams, 80)) * (torch.arange(80) < 69), torch.rand(40) < 0.2
        counts = torch.randint(70, 80, [40]), torch.randint(3, [40])
        plain = Outcomes(*counts, -torch.rand(40) / 9, torch.zeros(40, 80, dtype=torch.int64), done)
    fused, step = Outcomes(*map(torch.clone, plain)), (choices, *choices.scores.topk(3), history, 70, 3)
    torch.testing.assert_close(advance_(fused, *step), beam.advance_(plain, *step))
    torch.testing.assert_close(fused, plain)


@pytest.mark.parametrize("device", KERNEL_DEVICES)
@pytest.mark.parametrize(("words", "count"), [(3, 3), (700, 5), (2051, 9)])
def test_the_likeliest_words_with_ties_and_crowded_lanes(device, words, count):
    from nmt.engine.kernels.fused.search import LANES, likeliest_words

    generator = torch.Generator().manual_seed(words)
    logits, so_far = torch.randn(4, words, generator=generator), torch.randn(4, 1, generator=generator)
    logits[1, 2::LANES] += 9
    logits[2], logits[3, 1::2] = logits[2].round(), -torch.inf
    barred = torch.isin(torch.arange(words), torch.tensor([0, logits[0].argmax()]))
    scores, chosen, endings = (
        part.cpu() for part in likeliest_words(logits.to(device), so_far.to(device), barred.to(device), count)
    )
    totals = logits.double().log_softmax(1) + so_far
    expected = totals.masked_fill(barred, -torch.inf).sort(descending=True, stable=True)
    possible = expected.values[:, :count].isfinite()
    torch.testing.assert_close((scores, endings), (expected.values[:, :count].float(), totals[:, :1].float()))
    assert torch.equal(chosen[possible], expected.indices[:, :count][possible]) and chosen.max() < words


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_fused_search_in_each_precision_and_with_nan(random_model, dtype):
    model, sources = random_model(0, 7), random_sentences(0, 40)
    expected = beam_search(model, sources, 3)
    model.to("cuda", dtype).fused_search = True
    same = sum(map(list.__eq__, beam_search(model, sources, 3), expected))
    assert same == 40 if dtype == torch.float32 else same >= 10  # rounding changes these erratic models' choices
    model.decoder.output.bias.data[3] = torch.nan
    assert beam_search(model, sources[:2], 2) == [[0], [0]]

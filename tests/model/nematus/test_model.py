from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from nmt.model.interface import beyond
from nmt.model.nematus.config import NematusConfig
from nmt.model.nematus.model import Nematus
from nmt.model.nematus.original import PARAMETERS, state_dict_from_original

ORACLE = dict(np.load(Path(__file__).parents[2] / "oracle" / "small.npz"))
BATCH = [torch.from_numpy(ORACLE[f"batch0/{name}"]) for name in ("source", "source_length", "target", "target_length")]
EXACT = {"rtol": 0, "atol": 1e-10}


def oracle_group(prefix):
    return {name.removeprefix(prefix): array for name, array in ORACLE.items() if name.startswith(prefix)}


@pytest.fixture
def model():
    model = Nematus(NematusConfig(dim_word=12, dim=16), 37, 41).double()
    model.load_state_dict(state_dict_from_original(oracle_group("param/")))
    return model


def test_every_original_parameter_is_accounted_for():
    assert set(oracle_group("param/")) == PARAMETERS


def test_cost_and_alignment_match_the_original(model):
    costs, alignment = model(*BATCH), model.alignment(*BATCH[:3])
    real = ~beyond(BATCH[3], alignment.shape[1])
    torch.testing.assert_close(costs, torch.from_numpy(ORACLE["cost"]), **EXACT)
    torch.testing.assert_close(alignment[real], torch.from_numpy(ORACLE["alignment"])[real], **EXACT)


def test_every_gradient_matches_the_original(model):
    model(*BATCH).mean().backward()
    original = oracle_group("grad/")
    # The folded biases each have the gradient of the one that is left, and c_tt has none.
    for folded in ("ff_logit_lstm_b", "ff_logit_ctx_b"):
        np.testing.assert_allclose(original[folded], original["ff_logit_prev_b"], **EXACT)
        original[folded] = np.zeros_like(original[folded])
    np.testing.assert_allclose(original["decoder_c_tt"], 0, **EXACT)
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    torch.testing.assert_close(gradients, state_dict_from_original(original), **EXACT)


@pytest.mark.parametrize(("dim_word", "dim", "original"), [(256, 512, 31_533_617), (512, 1024, 79_945_521)])
def test_parameter_count_is_the_originals_less_the_folded_ones(dim_word, dim, original):
    with torch.device("meta"):
        model = Nematus(NematusConfig(dim_word=dim_word, dim=dim), 30_000, 30_000)
    assert sum(parameter.numel() for parameter in model.parameters()) == original - 1 - 2 * dim_word


@pytest.mark.parametrize("seed", range(10))
def test_padding_and_neighbours_never_change_a_loss(model, seed):
    rng = np.random.default_rng(seed)
    count, smoothing = rng.integers(2, 7), rng.choice([0, 0.1])

    def side():
        return [torch.tensor([*rng.integers(1, 37, rng.integers(0, 12)), 0]) for _ in range(count)]

    def padded_with_noise(sentences):
        lengths = torch.tensor([len(sentence) for sentence in sentences])
        ids = torch.nn.functional.pad(pad_sequence(sentences, batch_first=True), (0, rng.integers(0, 4)))
        return torch.where(
            beyond(lengths, ids.shape[1]), torch.from_numpy(rng.integers(0, 37, ids.shape)), ids
        ), lengths

    sources, targets = side(), side()
    together = model(*padded_with_noise(sources), *padded_with_noise(targets), smoothing)
    alone = [
        model(source[None], torch.tensor([len(source)]), target[None], torch.tensor([len(target)]), smoothing)
        for source, target in zip(sources, targets, strict=True)
    ]
    torch.testing.assert_close(together, torch.cat(alone), **EXACT)

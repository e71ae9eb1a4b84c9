"""The plain Transformer, against torch's own layers and against itself."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode
from updates import lively_model

from nmt.errors import UserError
from nmt.inference.search import padded
from nmt.model.family import Totals
from nmt.model.interface import beyond
from nmt.model.transformer.config import TransformerConfig
from nmt.model.transformer.layers import ACTIVATIONS

EXACT = {"rtol": 0, "atol": 1e-10}
SIZES = {"dim": 12, "dim_feedforward": 20, "heads": 3, "encoder_layers": 2, "decoder_layers": 3, "dropout": 0}


def sentences(random, count, words=17):
    return [[*random.integers(1, words, random.integers(0, 11)).tolist(), 0] for _ in range(count)]


def copy_attention(theirs, ours, *projections):
    theirs.in_proj_weight.data = torch.cat([each.weight.view(-1, theirs.embed_dim) for each in projections])
    theirs.in_proj_bias.data = torch.cat([each.bias.flatten() for each in projections])
    theirs.out_proj.load_state_dict(ours.output.state_dict())


def torchs_layer(config, ours):
    kind = nn.TransformerDecoderLayer if hasattr(ours, "cross_attention") else nn.TransformerEncoderLayer
    options = {"batch_first": True, "norm_first": config.norm == "pre", "dtype": torch.float64}
    theirs = kind(config.dim, config.heads, config.hidden, 0, ACTIVATIONS[config.activation], **options)
    copy_attention(theirs.self_attn, ours.attention, ours.attention.input)
    if cross := getattr(ours, "cross_attention", None):
        copy_attention(theirs.multihead_attn, cross, cross.input, cross.memory)
    theirs.linear1, theirs.linear2 = ours.feed_forward.input, ours.feed_forward.output
    for number, block in enumerate(ours.children(), 1):
        setattr(theirs, f"norm{number}", block.norm)
    return theirs


def embedded(words):
    """The equation of the input, written out."""
    dim = words.shape[2]
    angles = np.array([[position / 10000 ** (2 * i / dim) for i in range(dim // 2)] for position in range(20)])
    return words * dim**0.5 + torch.tensor(np.hstack([np.sin(angles), np.cos(angles)]))[: words.shape[1]]


@pytest.mark.parametrize(("norm", "activation"), [("pre", "relu"), ("pre", "gelu"), ("post", "swish")])
def test_it_matches_torchs_own_layers(norm, activation):
    config, random = TransformerConfig(**SIZES, norm=norm, activation=activation), np.random.default_rng(0)
    model = lively_model(config, (17, 17))
    (source, length), (target, _) = padded(model, sentences(random, 4)), padded(model, sentences(random, 4))
    padding, later = beyond(length, source.shape[1]), torch.ones(target.shape[1], target.shape[1]).triu(1).bool()
    memory = embedded(model.encoder.embedding.weight[source])
    for layer in model.encoder.layers:
        memory = torchs_layer(config, layer)(memory, src_key_padding_mask=padding)
    memory = model.encoder.norm(memory)
    x = embedded(torch.cat([model.decoder.start.expand(4, 1, -1), model.decoder.embedding.weight[target[:, :-1]]], 1))
    for layer in model.decoder.layers:
        x = torchs_layer(config, layer)(x, memory, later, memory_key_padding_mask=padding)
    expected = model.decoder.norm(x) @ model.decoder.embedding.weight.T + model.decoder.output.bias
    torch.testing.assert_close(model.logits(source, length, target), expected, **EXACT)
    assert isinstance(model.decoder.norm, nn.LayerNorm) == (norm == "pre")


@pytest.mark.parametrize("seed", range(6))
def test_padding_and_neighbours_never_change_a_loss(seed):
    random = np.random.default_rng(seed)
    model = lively_model(TransformerConfig(**SIZES, norm=("pre", "post")[seed % 2]), (17, 17))

    def with_noise(side):
        ids, lengths = padded(model, side)
        ids = nn.functional.pad(ids, (0, random.integers(4)))
        return ids.where(~beyond(lengths, ids.shape[1]), torch.tensor(random.integers(17, size=ids.shape))), lengths

    sources, targets = sentences(random, 5), sentences(random, 5)
    alone = [model(*padded(model, [s]), *padded(model, [t]), 0.1) for s, t in zip(sources, targets, strict=True)]
    torch.testing.assert_close(model(*with_noise(sources), *with_noise(targets), 0.1), torch.cat(alone), **EXACT)


def test_an_alignment_spreads_each_target_word_over_the_real_source_words():
    model = lively_model(TransformerConfig(**SIZES), (17, 17))
    alignment = model.alignment(*padded(model, [[3, 4, 5, 0], [6, 0]]), torch.tensor([[2, 3, 0], [4, 5, 0]]))
    torch.testing.assert_close(alignment.sum(2), torch.ones(2, 3).double())
    assert alignment[0].all() and alignment[1, :, :2].all() and not alignment[1, :, 2:].any()


@pytest.mark.parametrize(
    ("tied", "shared", "tables", "looked_up"), [(0, 0, 3, 2), (1, 0, 2, 1), (0, 1, 2, 1), (1, 1, 1, 0)]
)
def test_tied_and_shared_embeddings(tied, shared, tables, looked_up):
    config = TransformerConfig(**SIZES, tie_embeddings=tied, share_embeddings=shared)
    assert sum(parameter.shape == (17, 12) for parameter in config.build(17, 17).parameters()) == tables
    assert config.looked_up_parameters(17, 17) == looked_up * 17 * 12


def test_flops_match_torchs_own_count_of_the_products():
    config = TransformerConfig(**SIZES)
    model = config.build(17, 300).initialize(0)
    with FlopCounterMode(display=False) as counter:
        model(*padded(model, [[1] * 9]), *padded(model, [[1] * 5])).backward()
    products = sum(counter.get_flop_counts()["Global"][op] for op in (torch.ops.aten.mm, torch.ops.aten.addmm))
    assert config.training_flops(Totals(17, 300, 1, 9, 5)) == products


@pytest.mark.parametrize(("dim", "heads"), [(512, 8), (96, 2), (320, 5), (1000, 20), (7, 1), (2048, 32)])
def test_the_heads_and_the_feed_forward_width_follow_dim(dim, heads):
    config = TransformerConfig(dim=dim)
    assert (config.heads, config.dim_feedforward) == (heads, 4 * dim)


def test_heads_must_divide_the_width():
    with pytest.raises(UserError, match="model.heads=7 does not divide model.dim=512. Use 4 or 8 heads"):
        TransformerConfig(heads=7).validate()

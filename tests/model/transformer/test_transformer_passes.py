"""The explicit passes, on plain operations and on Triton kernels, against autograd in fp64."""

import numpy as np
import pytest
import torch
from updates import (
    CPU,
    CUDA,
    INTERPRETED,
    TOLERANCES,
    assert_close,
    both_kernels,
    check_dropout_slope,
    check_gradients,
    full,
    gradients,
    interpreter,
    on_the_cpu,
    random_batch,
    updater,
)

from nmt.data.batches import Batch, Words
from nmt.engine.backends import EXPLICIT, FUSED
from nmt.engine.config import OptimConfig
from nmt.model.transformer.config import TransformerConfig
from nmt.model.transformer.kernels import load_kernels
from nmt.model.transformer.kernels.layout import Dropout, Expansion, Joint
from nmt.model.transformer.layers import ACTIVATIONS
from nmt.model.transformer.passes.packing import Packer, token_counts

SMOOTHED = OptimConfig(label_smoothing=0.1)


def config(**settings):
    sizes = {"dim": 10, "dim_feedforward": 13, "heads": 2, "encoder_layers": 1, "decoder_layers": 1, "dropout": 0}
    return TransformerConfig(**sizes | settings)


@on_the_cpu
@pytest.mark.parametrize(
    ("precision", "shape", "settings"),
    [
        ("fp16", full(5, 9, 7), {"decoder_layers": 2}),
        ("fp32", full(4, 21, 6), {"norm": "post", "activation": "swish", "share_embeddings": True}),
        ("fp64", full(2, 40, 35), {"dim": 35, "heads": 1, "activation": "gelu", "tie_embeddings": False}),
        ("fp64", full(3, 5, 4), {}),
    ],
    ids=["short sentences", "post-norm", "long sentences and a wide head", "biases added late"],
)
def test_gradients_at_odd_sizes(backend, precision, shape, settings):
    check_gradients(backend, precision, shape, (23, 23), config(**settings), optim=SMOOTHED)


@pytest.mark.parametrize("norm", ["pre", "post"])
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("shared", [False, True])
def test_gradients_with_every_option_and_filler_rows(norm, tied, shared):
    settings = {"norm": norm, "tie_embeddings": tied, "share_embeddings": shared, "scale_embeddings": tied}
    deeper = config(encoder_layers=3, decoder_layers=2, **settings)
    check_gradients(EXPLICIT, "fp64", full(9, 19, 11), (31, 31), deeper, sentences=7, optim=SMOOTHED)


@pytest.mark.parametrize("precision", ["fp64", "fp32", "fp16"])
@pytest.mark.parametrize("lengths", [(600, 550), (150, 9), (9, 150)])
def test_gradients_of_long_sentences_on_a_cpu(precision, lengths):
    smooth = config(decoder_layers=2, activation="gelu")  # in fp16, rounding flips a ReLU among so many tokens
    check_gradients(EXPLICIT, precision, full(5, *lengths), (31, 31), smooth, sentences=4)


def test_gradients_in_bf16():
    check_gradients(EXPLICIT, "bf16", full(9, 9, 7), (23, 71), config(dim=70, activation="gelu"))


@both_kernels
def test_dropout_gradient_is_the_slope_of_its_cost(backend, device):
    check_dropout_slope(backend, device, config(dropout=0.3, heads=1))


@both_kernels
def test_dropout_keeps_the_mean_and_differs_by_site_and_seed(backend, device):
    def dropped(seed, site):
        x, dropout = torch.ones(100, 64, device=device), Dropout(0.25, torch.tensor(seed, device=device).int(), site)
        load_kernels(backend.kernels).join(Joint(x, torch.empty_like(x), None, dropout, 64, False), None, None)
        return x

    assert dropped(1, 0).unique().tolist() == pytest.approx([0, 4 / 3])
    assert dropped(1, 0).mean().item() == pytest.approx(1, abs=0.03)
    assert torch.equal(dropped(1, 0), dropped(1, 0))
    for other in (dropped(2, 0), dropped(1, 1), dropped(1, 0).roll(1, 0), dropped(1, 0).roll(1, 1)):
        assert (other == dropped(1, 0)).float().mean().item() == pytest.approx(0.625, abs=0.03)


@both_kernels
def test_an_empty_share_has_no_cost_and_no_gradient(backend, device):
    shape, nothing = full(2, 2, 2), Words(np.zeros(0, int), np.zeros(0, int))
    tested = updater(backend, "fp32", [shape], (9, 11), config(heads=1), device)
    gradients(tested, random_batch(np.random.default_rng(0), shape, (9, 11)))
    assert not any(value.any() for value in gradients(tested, Batch(nothing, nothing, full(2, 1, 1), 1, 0)).values())


@pytest.mark.parametrize("seed", range(20))
def test_tiles_cover_every_token_once_and_rehearsals_every_size(seed):
    random = np.random.default_rng(seed)
    rows, longest = int(random.integers(1, 300)), int(random.choice([3, 16, 17, 40]))
    setup = updater(EXPLICIT, "fp32", [full(rows, longest, longest)], (9, 9), config(), CPU).passes.space.setup
    packer = Packer(setup, tile=16)
    rehearsed = [packer.pack(batch) for batch in packer.rehearsals()]
    batch = random_batch(random, full(rows, *random.integers(1, longest + 1, 2).tolist()), (9, 9))
    packed = packer.pack(batch)
    assert all(size in {each.size[side] for each in rehearsed} for side, size in enumerate(packed.size))
    with packer.inbox.holding(packed.buffer):
        held = []
        for side, size in zip(packer.inbox.on_device[-2:], packed.size, strict=True):
            starts = side.sentences.tile_starts[: side.sentences.tiles[0] + 1].tolist()
            assert starts[0] == 0 and starts[-1] == size.tokens and set(np.diff(starts)) <= set(range(17))
            held.append([set(tile.tolist()) for tile in side.sentences.of_token[: size.tokens].tensor_split(starts)])
    if packed.size[0].short:
        assert [tile - {-1} for tile in held[0]] == [tile - {-1} for tile in held[1]]
        assert sum(len(tile - {-1}) for tile in held[0]) == rows


def test_usual_batches_are_rounded_up_by_little_and_sizes_are_few():
    for tokens in (4096, 13_824, 25_000, 60_000):
        counts = np.array(token_counts([tokens - 40, tokens]))
        usual = counts[counts > 0.65 * tokens]
        assert len(counts) < 64 and (np.diff(usual) <= 64 + 0.017 * usual[1:]).all()


@both_kernels
def test_a_relus_gradient_passes_only_where_it_was_open(backend, device):
    shapes, generator = ((130, 128), (128, 192), (130, 192)), torch.manual_seed(0)
    d_output, weight, hidden = (torch.randn(shape, generator=generator).half() for shape in shapes)
    expected = (d_output.double() @ weight.double()) * (hidden > 0)
    ops, hidden = load_kernels(backend.kernels), hidden.relu().to(device)
    d_hidden, sums = torch.empty_like(hidden), torch.zeros(ops.SUM_COPIES, 192, device=device)
    ops.expand_backward(d_output.to(device), weight.to(device), Expansion("relu", hidden, d_hidden), sums)
    assert_close({"all": d_hidden.cpu(), "bias": sums.sum(0).cpu()}, {"all": expected, "bias": expected.sum(0)}, 1e-3)


@both_kernels
@pytest.mark.parametrize(
    ("tokens", "depth", "width"),
    [(1, 128, 64), (67, 128, 128), (131, 128, 128), (131, 128, 192), (300, 128, 256)]
    + [(67, 192, 128), (300, 192, 128), (300, 128, 512)],
)
@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_products_of_every_tile_stay_within_their_tokens(backend, device, tokens, depth, width, activation):
    tokens *= 1 if device == CPU else 19  # a real card takes more to fill
    shapes, generator = ((tokens, depth), (width, depth), (width,)), torch.manual_seed(0)
    x, weight, bias = (torch.randn(shape, generator=generator).half().to(device) for shape in shapes)
    ops, found = load_kernels(backend.kernels), x.new_full((3, tokens + 1, width), 7)
    ops.expand(x, weight, bias, Expansion(activation, found[0, :-1], found[1, :-1]))
    ops.project(x, weight.T.contiguous(), found[2, :-1])
    product = x.double() @ weight.double().T
    expected = {0: ACTIVATIONS[activation](product + bias), 2: product}
    expected |= {} if activation == "relu" else {1: product + bias}
    assert_close({part: found[part, :-1].cpu() for part in expected}, {k: v.cpu() for k, v in expected.items()}, 1e-3)
    assert (found[:, -1] == 7).all()


@both_kernels
@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_a_relu_passes_nan_on(backend, device, dtype):
    x, weight, bias = (torch.ones(shape, dtype=dtype, device=device) for shape in ((2, 64), (64, 64), (64,)))
    x[1, 0], hidden = torch.nan, torch.empty_like(x)
    load_kernels(backend.kernels).expand(x, weight, bias, Expansion("relu", hidden, torch.empty_like(x)))
    assert (hidden[0] == 65).all() and hidden[1].isnan().all()


@interpreter
def test_fp32_gradients_as_an_h100_computes_them(monkeypatch):
    """Attention multiplies in fp64, and the layers' weight gradients are taken in turn."""
    from nmt.engine.kernels.fused import card, tiles

    monkeypatch.setattr(card, "current", lambda: card.Card(2, 99 * 1024, False, is_full_hopper=True))
    monkeypatch.setattr(tiles, "multiplies_in_turn", lambda *_: True)
    check_gradients(INTERPRETED, "fp32", full(2, 35, 5), (23, 23), config(decoder_layers=2, heads=1))


@pytest.mark.parametrize("tokens", [700, 4096, 25_000])
def test_the_samples_for_compiling_meet_every_tile_of_a_product(monkeypatch, tokens):
    card = pytest.importorskip("nmt.engine.kernels.fused.card")
    from nmt.model.transformer.kernels.fused.tiles import projection

    monkeypatch.setattr(card, "current", lambda: card.Card(132, 227 * 1024, True))
    passes = updater(EXPLICIT, "fp32", [full(tokens // 50, 50, 50)], (9, 9), config(), CPU).passes
    for sizes in ((256, 256), (256, 1024), (1024, 256), (512, 1536)):
        sampled, met = (
            {projection(len(batch.target.ids), sizes, torch.float16) for batch in batches}
            for batches in (passes.kernel_samples(), passes.rehearsals())
        )
        assert sampled == met


# Activations are smooth here, and a post-norm's input is small. A ReLU that rounding flips, or a saturated softmax,
# would make even exact kernels differ from fp64 by far more than their precision.
GPU_SETTINGS = {
    "short": (full(75, 31, 23), {"dim": 300, "dim_feedforward": 700, "heads": 6, "activation": "gelu"}),
    "long": (full(5, 1024, 300), {"dim": 192, "norm": "post", "activation": "swish", "scale_embeddings": False}),
    "wide": (full(9, 70, 40), {"dim": 1100, "activation": "gelu", "share_embeddings": True}),
}


@pytest.mark.gpu
@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("name", GPU_SETTINGS)
def test_gradients_on_a_gpu(precision, name):
    shape, settings = GPU_SETTINGS[name]
    check_gradients(FUSED, precision, shape, (1003, 1003), config(**settings), CUDA, shape.rows - 2, SMOOTHED)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["bf16", "fp64"])
def test_gradients_of_the_base_model_on_a_gpu(precision):
    base = TransformerConfig(dropout=0, encoder_layers=2, decoder_layers=2)
    check_gradients(FUSED, precision, full(80, 50, 50), (500, 30_000), base, CUDA, optim=SMOOTHED)

"""The explicit passes, on plain operations and on Triton kernels, against autograd in fp64."""

from importlib import import_module
from pathlib import Path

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
from nmt.engine.backends import EXPLICIT, FUSED, REFERENCE
from nmt.engine.config import OptimConfig
from nmt.measure.device import PRECISIONS
from nmt.model.nematus.config import NematusConfig
from nmt.model.nematus.model import Nematus
from nmt.model.nematus.original import state_dict_from_original
from nmt.training.update import Updater

products = import_module("nmt.engine.kernels.plain.matmul")  # the package exports a function of that name


@on_the_cpu
@pytest.mark.parametrize("precision", ["fp64", "fp32", "fp16"])
def test_gradients_at_odd_sizes(backend, precision):
    check_gradients(backend, precision, full(3, 7, 4), (23, 71), NematusConfig(dim=19, dim_word=7))


def test_gradients_in_bf16():
    check_gradients(EXPLICIT, "bf16", full(5, 9, 7), (23, 71), NematusConfig(dim=70, dim_word=33))


@on_the_cpu
def test_gradients_with_every_option_and_filler_rows(backend):
    config = NematusConfig(dim=65, dim_word=5, tie_embeddings=True, scale_embeddings=True)
    check_gradients(
        backend, "fp64", full(4, 19, 3), (9, 130), config, sentences=2, optim=OptimConfig(label_smoothing=0.1)
    )


@both_kernels
def test_dropout_gradient_is_the_slope_of_its_cost(backend, device):
    check_dropout_slope(backend, device, NematusConfig(dim=6, dim_word=5, dropout=0.3))


@on_the_cpu
def test_cost_and_gradients_match_the_original_nematus(backend):
    oracle = np.load(Path(__file__).parents[2] / "oracle" / "small.npz")

    def words(side):
        ids, lengths = oracle[f"batch0/{side}"], oracle[f"batch0/{side}_length"]
        return Words(ids[np.arange(ids.shape[1]) < lengths[:, None]], lengths)

    def tensors(prefix):
        return state_dict_from_original({k.removeprefix(prefix): oracle[k] for k in oracle if k.startswith(prefix)})

    model, shape = Nematus(NematusConfig(dim_word=12, dim=16), 37, 41).double(), full(5, 10, 10)
    model.load_state_dict(tensors("param/"))
    tested = Updater(model, OptimConfig(), backend, CPU, PRECISIONS["fp64"], [shape])
    expected = tensors("grad/") | {"cost": torch.tensor(oracle["cost"].sum())}
    expected["decoder.readout.previous.bias"] /= 3  # the mapping adds up three biases, each with this gradient
    assert_close(gradients(tested, Batch(words("source"), words("target"), shape, 5, 0)), expected, 1e-10)


@both_kernels
def test_an_empty_share_has_no_cost_and_no_gradient(backend, device):
    shape, nothing = full(2, 2, 2), Words(np.zeros(0, int), np.zeros(0, int))
    tested = updater(backend, "fp32", [shape], (9, 11), NematusConfig(dim=6, dim_word=5), device)
    gradients(tested, random_batch(np.random.default_rng(0), shape, (9, 11)))
    assert not any(value.any() for value in gradients(tested, Batch(nothing, nothing, full(2, 1, 1), 1, 0)).values())


@interpreter
@pytest.mark.parametrize("rows", [40, 130])
def test_encoder_steps_in_an_h100s_tiles(monkeypatch, rows):
    """Several tiles of rows, one of them idle, and a depth that is cut into parts."""
    from nmt.engine.kernels.fused import card
    from nmt.model.nematus.kernels.fused import tiles

    monkeypatch.setattr(card, "current", lambda: card.Card(132, 227 * 1024, False))
    shape, units = full(rows, 2, 1), 256
    assert tiles.step("backward", 2, rows, units, 3 * units, torch.half).parts > 1
    lengths = np.where(np.arange(rows) < 30, 2, 1)
    batch = Batch(Words(np.arange(lengths.sum()) % 9, lengths), Words(0 * lengths, 0 * lengths + 1), shape, rows, 0)
    results = []
    for backend, precision in ((INTERPRETED, "fp16"), (EXPLICIT, "fp64")):
        tested = updater(backend, precision, [shape], (9, 11), NematusConfig(dim=units, dim_word=5))
        space, encoder = tested.passes.space, tested.passes.encoder
        with space.inbox.holding(space.pack(batch)):
            pass
        for buffer in (encoder.from_input, encoder.d_annotations):
            buffer.copy_(torch.randn(buffer.shape, generator=torch.manual_seed(0)).half())
        encoder.encode(rows, 2)
        encoder.encode_backward(rows, 2)
        encoder.recurrent_gradients(shape.source_tokens)
        outputs = encoder.annotations, encoder.d_input, space.blocks["encoder_recurrent"].gradient
        results.append({index: output.double() for index, output in enumerate(outputs)})
    assert_close(*results, 1e-3)


@pytest.mark.parametrize(("key", "query"), [(30, -30), (30, -60), (-30, 60), (100, -100), (-100, 100)])
def test_attention_with_keys_and_queries_whose_exponentials_overflow(key, query):
    """Half of the attention's columns are shifted so far. Where the shifts cancel, their tanh is not saturated."""
    shape, vocabularies, results = full(3, 5, 4), (9, 11), []
    for backend, precision in ((EXPLICIT, "fp32"), (REFERENCE, "fp64")):
        tested = updater(backend, precision, [shape], vocabularies, NematusConfig(dim=6, dim_word=5))
        model = tested.weights.model
        with torch.no_grad():  # keys have no bias, so one column of the annotations is held at 1
            model.encoder.forward_cell.input.bias[1:, 0] = torch.tensor([-50, 50])
            model.decoder.attention.key.weight[:6, 0] = key
            model.decoder.attention.query.bias[:6] = query
        results.append(gradients(tested, random_batch(np.random.default_rng(0), shape, vocabularies)))
    assert_close(*results, TOLERANCES["fp32"])


@both_kernels
def test_dropout_keeps_the_mean_and_differs_by_site_and_seed(backend, device):
    def dropped(seed, site):
        x = torch.ones(100, 64, device=device)
        backend.ops.dropout_(x, 0.25, torch.tensor(seed, dtype=torch.int32, device=device), site)
        return x

    assert dropped(1, 0).unique().tolist() == pytest.approx([0, 4 / 3])
    assert dropped(1, 0).mean().item() == pytest.approx(1, abs=0.03)
    assert torch.equal(dropped(1, 0), dropped(1, 0))
    for other in (dropped(2, 0), dropped(1, 1)):
        assert (other == dropped(1, 0)).float().mean().item() == pytest.approx(0.625, abs=0.03)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("rows", [37, 259])
def test_gradients_on_a_gpu(precision, rows):
    config, optim = NematusConfig(dim=300, dim_word=100), OptimConfig(label_smoothing=0.1)
    check_gradients(FUSED, precision, full(rows, 71, 12), (1003, 33_001), config, CUDA, rows - 2, optim)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("rows", "dim"), [(1, 64), (40, 512), (256, 512), (80, 1024), (256, 1024), (600, 500), (600, 2048)]
)
def test_gradients_in_each_tiling(rows, dim):
    check_gradients(FUSED, "fp16", full(rows, 50, 9), (500, 30_000), NematusConfig(dim=dim, dim_word=dim // 2), CUDA)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["bf16", "tf32", "fp32", "fp64"])
@pytest.mark.parametrize("rows", [80, 256])
def test_gradients_of_the_large_model_in_other_precisions(precision, rows):
    check_gradients(FUSED, precision, full(rows, 50, 9), (500, 20_000), NematusConfig(dim=1024, dim_word=64), CUDA)


@pytest.fixture(params=["MKL", "oneDNN"])
def either_library(request, monkeypatch):
    use_onednn = request.param == "oneDNN" and torch.backends.mkldnn.is_available()
    monkeypatch.setattr(products, "_mkl_is_slow", lambda: use_onednn)


def test_gradients_where_the_products_are_large(monkeypatch, either_library):
    """Several chunks of the loss, and step weights that are rearranged."""
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    config, optim = NematusConfig(dim=300, dim_word=70), OptimConfig(label_smoothing=0.1)
    check_gradients(EXPLICIT, "fp32", full(24, 5, 8), (23, 4001), config, sentences=22, optim=optim)


@pytest.mark.parametrize("transposed", [False, True])
def test_large_cpu_products_on_every_route(either_library, transposed):
    a, b, bias = torch.randn(700, 130, generator=torch.manual_seed(0)), torch.randn(130, 9000), torch.randn(8000)
    a, b = (b.T[:8000], a.T) if transposed else (a, b[:, :8000])  # strided, as the passes' views are
    for add in (None, bias[: b.shape[1]]):
        out = torch.empty(len(a), b.shape[1])
        EXPLICIT.ops.matmul(a, b, out, add)
        assert_close({"out": out}, {"out": a.double() @ b.double() + (0 if add is None else add)}, 1e-6)
    weight = torch.randn(2100, 130)
    chunks = products.product_in_chunks(a[:150], weight.T, 64, torch.empty(150, 2104)[:, :2100])
    assert_close({"out": torch.cat(list(chunks))}, {"out": a[:150].double() @ weight.double().T}, 1e-6)


@pytest.mark.parametrize("transposed", [False, True])
def test_repeated_cpu_products_on_every_route(monkeypatch, either_library, transposed):
    """The encoder's later steps have fewer rows than the weights were arranged for."""
    monkeypatch.setattr(torch, "get_num_threads", lambda: 6)
    a, bs = torch.randn(5, 2, 333, generator=torch.manual_seed(0)), torch.randn(2, 333, 999)
    bs = bs.mT.contiguous().mT if transposed else bs
    one, both = products.repeated_product(bs[1], 5), products.repeated_products(bs, 5)
    for rows in (5, 3, 1):
        expected = torch.einsum("rdk,dkn->rdn", a[:rows].double(), bs.double())
        assert_close({1: one(a[:rows, 1]), 2: both(a[:rows])}, {1: expected[:, 1], 2: expected}, 1e-6)

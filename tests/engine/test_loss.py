"""The output layer and the loss, with logits that are stored and that are computed again, against autograd in fp64."""

import pytest
import torch
from updates import CPU, CUDA, TOLERANCES, assert_close

from nmt.engine.kernels import plain
from nmt.engine.kernels.fused import loss, recomputed_loss, tiles
from nmt.engine.kernels.layout import Objective, OutputLayer

ON_A_GPU = [pytest.mark.gpu] * torch.cuda.is_available()
WAYS = {"plain": plain.make_loss, "stored": loss.StoredLogits, "recomputed": recomputed_loss.RecomputedLogits}
every_way = pytest.mark.parametrize("way", ["plain", *(pytest.param(way, marks=ON_A_GPU) for way in list(WAYS)[1:])])
SCALE, SENTENCES = 4096.0, 2


def computed(way, hidden, weight, bias, labels, smoothing):
    """After a larger batch, whose values are left in every buffer."""
    device, (words, width) = CUDA if way != "plain" and ON_A_GPU else CPU, weight.shape
    if way == "recomputed" and not tiles.recomputes_logits(width, weight.dtype):
        pytest.skip("this card stores its logits")
    padding = 0 if way == "plain" else -words % 64
    weight, bias = (torch.cat([x, x.new_zeros(padding, *x.shape[1:])]).to(device) for x in (weight, bias))
    layer = OutputLayer(weight, bias, *(torch.zeros_like(x, dtype=torch.float32) for x in (weight, bias)), words)
    objective = Objective(smoothing, *(torch.tensor(x, device=device) for x in (SCALE, SENTENCES)))
    tested = WAYS[way](layer, objective, len(labels) + 3)
    larger = torch.cat([hidden[:3], hidden]), torch.zeros(len(labels) + 3)
    for x, y in (larger, (hidden, labels)):
        x, y = x.to(device), y.int().to(device)
        costs, d_hidden = torch.full_like(y, torch.nan, dtype=torch.float32), torch.full_like(x, torch.nan)
        tested.forward(x, y, costs)
        tested.hidden_gradient(y, d_hidden)
        tested.layer_gradients(x, y)
    if hidden.isfinite().all():
        assert not layer.d_weight[words:].any() and not layer.d_bias[words:].any()
    found = {"costs": costs, "hidden": d_hidden, "weight": layer.d_weight[:words], "bias": layer.d_bias[:words]}
    return {name: value.double().cpu() for name, value in found.items()}


def exact(hidden, weight, bias, labels, smoothing):
    hidden, weight, bias = (x.double().requires_grad_() for x in (hidden, weight, bias))
    options = {"ignore_index": -1, "label_smoothing": smoothing, "reduction": "none"}
    costs = torch.nn.functional.cross_entropy(hidden @ weight.T + bias, labels, **options)
    (costs.sum() * SCALE / SENTENCES).backward()
    return {"costs": costs.detach(), "hidden": hidden.grad, "weight": weight.grad, "bias": bias.grad}


def giving(logits):
    """Hidden vectors, a weight and a bias. That weight's gradient holds the logits' own."""
    weight = logits.new_zeros(logits.shape[1], 64)
    weight[:, : len(logits)] = logits.T
    return torch.eye(len(logits), 64, dtype=logits.dtype), weight, logits.new_zeros(len(weight))


def random_inputs(tokens, words, width, dtype):
    generator = torch.manual_seed(0)
    hidden, weight, bias = (
        torch.randn(shape, generator=generator) for shape in ((tokens, width), (words, width), words)
    )
    labels = torch.randint(words, (tokens,), generator=generator)
    labels[1], labels[2] = -1, words - 1
    return hidden.to(dtype), (weight * 3 / width**0.5).to(dtype), bias.to(dtype), labels


@every_way
@pytest.mark.parametrize(("words", "smoothing"), [(100, 0.0), (100, 0.1), (1000, 0.0), (32_800, 0.1)])
def test_the_loss_keeps_its_precision_when_the_model_is_sure(way, words, smoothing):
    """In half precision, 1 minus a rounded probability would be noise. The widest rows take another kernel."""
    if way == "recomputed" and words > 1000 and not ON_A_GPU:
        pytest.skip("too many steps for the interpreter")
    logits, labels = torch.randn(4, words, generator=torch.manual_seed(0)).half(), torch.tensor([7, words - 1, -1, 0])
    logits[[0, 1], labels[:2]] = 19
    inputs = *giving(logits), labels, smoothing
    got, expected = computed(way, *inputs), exact(*inputs)
    assert got["costs"].tolist() == pytest.approx(expected["costs"].tolist(), rel=TOLERANCES["fp32"], abs=1e-5)
    assert not got["weight"][:, 2].any() and not got["hidden"][2].any()
    chosen = labels[[0, 1, 3]], [0, 1, 3]
    assert got["weight"][chosen].tolist() == pytest.approx(expected["weight"][chosen].tolist(), rel=2e-3, abs=2e-3)
    assert_close(got, expected, 1e-3)


@every_way
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_loss_of_a_word_whose_probability_underflows(way, smoothing):
    logits, labels = torch.zeros(3, 64), torch.tensor([1, 2, 3])
    logits[[0, 1], labels[:2]] = torch.tensor([-95.0, -500.0])
    inputs = *giving(logits.half() if way == "recomputed" else logits), labels, smoothing
    assert computed(way, *inputs)["costs"].tolist() == pytest.approx(exact(*inputs)["costs"].tolist(), rel=1e-6)


@every_way
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_a_value_that_is_not_finite_reaches_its_tokens_cost(way, value):
    hidden, *others = random_inputs(4, 70, 64, torch.float16)
    hidden[3, 5] = value
    assert computed(way, hidden, *others, 0.0)["costs"].isfinite().tolist() == [True, True, True, False]


@pytest.mark.parametrize("way", [pytest.param("recomputed", marks=ON_A_GPU)])
@pytest.mark.parametrize(("tokens", "words", "width"), [(3, 2, 64), (131, 321, 192), (600, 60, 256)])
def test_sizes_that_fill_no_tile(way, tokens, words, width):
    """Blocks share a tile's words in the second of these, and a word's tokens in the third."""
    inputs = *random_inputs(tokens, words, width, torch.float16), 0.1
    assert_close(computed(way, *inputs), exact(*inputs), TOLERANCES["fp16"] / 10)


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "dtype"), [("fp16", torch.float16), ("bf16", torch.bfloat16)])
@pytest.mark.parametrize(("tokens", "words", "width"), [(40, 30_000, 256), (3700, 6000, 128), (20_001, 1003, 64)])
def test_recomputed_logits_at_real_sizes(precision, dtype, tokens, words, width):
    inputs = *random_inputs(tokens, words, width, dtype), 0.1
    assert_close(computed("recomputed", *inputs), exact(*inputs), TOLERANCES[precision] / 10)

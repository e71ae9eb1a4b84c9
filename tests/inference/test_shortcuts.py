import pickle
from importlib import import_module
from pathlib import Path

import pytest
import torch

from nmt import Translator
from nmt.inference.shortcuts import Shortcuts
from nmt.model.layers import Linear, StackedLinear

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
products = import_module("nmt.engine.kernels.plain.matmul")

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "checkpoint_v1.pt"
SOURCES, TARGETS = ["The dog runs.", "It rains."], ["Der Hund läuft.", "Es regnet."]


@pytest.fixture(autouse=True)
def every_layer_has_a_shortcut(monkeypatch):
    monkeypatch.setattr(products, "_is_amd", lambda: True)
    monkeypatch.setattr(products, "_mkl_is_slow", lambda: False)
    monkeypatch.setattr(products, "is_emulated", lambda dtype, device: dtype.itemsize == 2)
    monkeypatch.setattr(products, "LARGE_MATRIX", 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("rows", [(1,), (5, 1), (7, 3, 2), (products.FEW_ROWS, 2)])
@pytest.mark.parametrize("make", [lambda: Linear(37, 99), lambda: StackedLinear(3, 37, 33, bias=False)])
def test_a_shortcut_is_the_same_map(make, rows, dtype):
    torch.manual_seed(0)
    layer, x = make().to(dtype), torch.randn(*rows, 50).to(dtype)[..., :37]
    for parameter in layer.parameters():
        parameter.data.normal_()
    expected = x.double() @ layer.weight.double().flatten(0, -2).T + (0 if layer.bias is None else layer.bias.double())
    with Shortcuts(layer).lent(), torch.inference_mode():
        assert layer.shortcut
        torch.testing.assert_close(layer(x), expected.to(dtype))


def test_later_weights_count_even_after_a_failed_search():
    """As in training, where each validation has a new translator around the same model."""
    layer, x = Linear(2, 1, bias=False), torch.ones(1, 2)
    layer.weight.data.fill_(1)
    with pytest.raises(KeyboardInterrupt), Shortcuts(layer).lent():
        raise KeyboardInterrupt
    layer.weight.data.fill_(3)
    assert layer(x).item() == 6
    with Shortcuts(layer).lent():
        assert layer(x).item() == 6


def test_a_translator_that_has_worked_can_be_sent_to_another_process():
    translator = Translator.load(VERSION_1, "cpu")
    exact = Translator.load(VERSION_1, "cpu", "fp64").score(SOURCES, TARGETS)
    assert translator.translate(SOURCES) == TARGETS
    copy = pickle.loads(pickle.dumps(translator))
    assert copy.translate(SOURCES) == TARGETS
    assert copy.score(SOURCES, TARGETS) == pytest.approx(exact, abs=1e-5)

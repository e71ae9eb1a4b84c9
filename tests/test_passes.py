"""The hand-written passes, on plain operations and on Triton kernels, against autograd in fp64."""

from pathlib import Path

import numpy as np
import pytest
import torch
from updates import CPU, INTERPRETED, assert_close, full, gradients, random_batch, updater

from nmt.config import ModelConfig, OptimConfig
from nmt.data.batches import Batch, Words
from nmt.kernels.layout import Control
from nmt.measure.device import PRECISIONS
from nmt.model.nematus import Nematus
from nmt.model.original import state_dict_from_original
from nmt.training.backends import EXPLICIT, FUSED, REFERENCE
from nmt.training.update import Updater

CUDA = torch.device("cuda")
TOLERANCES = {"fp64": 1e-11, "fp32": 2e-5, "tf32": 1e-2, "fp16": 1e-2, "bf16": 6e-2}
interpreter = pytest.mark.skipif(torch.cuda.is_available(), reason="the kernels run on the GPU instead")
on_the_cpu = pytest.mark.parametrize(
    "backend", [EXPLICIT, pytest.param(INTERPRETED, marks=interpreter)], ids=["plain", "interpreted"]
)


def check_gradients(backend, precision, shape, vocabularies, device=CPU, sentences=None, **settings):
    random = np.random.default_rng(0)
    tested = updater(backend, precision, [shape], vocabularies, device, **settings)
    tested.optimizer.loss_scale.clamp_(max=256)
    gradients(tested, random_batch(random, shape, vocabularies))  # leaves stale values in every buffer
    smaller = shape._replace(source_steps=shape.source_steps - 1, target_steps=shape.target_steps - 1)
    batch = random_batch(random, smaller, vocabularies, sentences)
    got = gradients(tested, batch)
    expected = gradients(updater(REFERENCE, "fp64", [shape], vocabularies, device, **settings), batch)
    assert_close(got, expected, TOLERANCES[precision])
    padding = tested.weights.gradient.clone()
    for view in tested.weights.named(padding).values():
        view.zero_()
    assert not padding.any()


@on_the_cpu
@pytest.mark.parametrize("precision", ["fp64", "fp32", "fp16"])
def test_gradients_at_odd_sizes(backend, precision):
    check_gradients(backend, precision, full(3, 7, 4), (23, 71), dim=19, dim_word=7)


def test_gradients_in_bf16():
    check_gradients(EXPLICIT, "bf16", full(5, 9, 7), (23, 71), dim=70, dim_word=33)


@on_the_cpu
def test_gradients_with_every_option_and_filler_rows(backend):
    settings = {"tie_embeddings": True, "scale_embeddings": True, "optim": OptimConfig(label_smoothing=0.1)}
    check_gradients(backend, "fp64", full(4, 19, 3), (9, 130), sentences=2, dim=65, dim_word=5, **settings)


@on_the_cpu
def test_dropout_gradient_is_the_slope_of_its_cost(backend):
    shape, vocabularies = full(2, 3, 3), (9, 11)
    tested = updater(backend, "fp64", [shape], vocabularies, dim=6, dim_word=5, dropout=0.3)
    batch = random_batch(np.random.default_rng(0), shape, vocabularies)
    cost = gradients(tested, batch)["cost"]
    direction = torch.randn(len(tested.weights.master), dtype=torch.float64, generator=torch.manual_seed(0))
    direction *= tested.weights.master != 0
    slope = tested.weights.gradient @ direction * batch.sentences
    tested.weights.master += 1e-8 * direction
    assert (gradients(tested, batch)["cost"] - cost) / 1e-8 == pytest.approx(slope.item(), rel=1e-5)


@pytest.mark.parametrize("backend", [REFERENCE, EXPLICIT, pytest.param(INTERPRETED, marks=interpreter)])
def test_three_updates_follow_the_original_nematus(backend):
    oracle = np.load(Path(__file__).parent / "oracle" / "small.npz")

    def batch(name):
        sides = []
        for side in ("source", "target"):
            ids, lengths = oracle[f"{name}/{side}"], oracle[f"{name}/{side}_length"]
            sides.append(Words(ids[np.arange(ids.shape[1]) < lengths[:, None]], lengths))
        return Batch(*sides, full(5, 10, 10), 5, 0)

    def weights(prefix):
        return state_dict_from_original({k.removeprefix(prefix): oracle[k] for k in oracle if k.startswith(prefix)})

    model = Nematus(ModelConfig(dim_word=12, dim=16), 37, 41).double()
    model.load_state_dict(weights("param/"))
    tested = Updater(model, OptimConfig(), backend, CPU, PRECISIONS["fp64"], [full(5, 10, 10)])
    tested.optimizer.control[Control.EPS] = 1e-8 / (1 - 0.999) ** 0.5  # Nematus's eps, in torch's terms
    tested.update([tested.passes.pack(batch("batch0"))], 1e-2)
    assert tested.optimizer.log[0, 0] / 5 == pytest.approx(oracle["costs_during_training"][0], rel=1e-10)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", TOLERANCES)
def test_gradients_on_a_gpu(precision):
    check_gradients(FUSED, precision, full(37, 71, 12), (1003, 33_001), CUDA, sentences=35, dim=300, dim_word=100)


@pytest.mark.gpu
@pytest.mark.parametrize(("rows", "dim"), [(1, 64), (40, 512), (256, 512), (80, 1024), (256, 1024)])
def test_gradients_in_each_tiling(rows, dim):
    check_gradients(FUSED, "fp16", full(rows, 50, 9), (500, 30_000), CUDA, dim=dim, dim_word=dim // 2)

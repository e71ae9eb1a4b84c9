"""Small models and batches for comparing back ends."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from nmt.data.batches import Batch, Shape, Words
from nmt.engine.backends import EXPLICIT, FUSED, REFERENCE
from nmt.engine.config import OptimConfig
from nmt.measure.device import select_precision
from nmt.training.update import Updater

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
INTERPRETED = replace(FUSED, graphs=False)
TRITON = pytest.param(FUSED, CUDA, marks=pytest.mark.gpu) if torch.cuda.is_available() else (INTERPRETED, CPU)
TOLERANCES = {"fp64": 1e-11, "fp32": 2e-5, "tf32": 1e-2, "fp16": 1e-2, "bf16": 6e-2}
interpreter = pytest.mark.skipif(torch.cuda.is_available(), reason="the kernels run on the GPU instead")
both_kernels = pytest.mark.parametrize(("backend", "device"), [(EXPLICIT, CPU), TRITON], ids=["plain", "triton"])
on_the_cpu = pytest.mark.parametrize(
    "backend", [EXPLICIT, pytest.param(INTERPRETED, marks=interpreter)], ids=["plain", "interpreted"]
)


def lively_model(config, vocabularies, seed=0):
    """Unlike a fresh model, one whose biases, gates and attention all matter."""
    model = config.build(*vocabularies).double()
    generator = torch.Generator().manual_seed(seed)
    for name, parameter in model.named_parameters():
        std = 0.3 if "bias" in name else 0.5 if "embedding" in name else 1.5 / (1, *parameter.shape)[-1] ** 0.5
        parameter.data.normal_(mean=float(name.endswith("norm.weight")), std=std, generator=generator)
    for buffer in (buffer for buffer in model.buffers() if buffer.is_floating_point()):
        buffer.normal_(std=0.5, generator=generator)
    return model


def random_batch(random, shape, vocabularies, sentences=None):
    sentences = shape.rows if sentences is None else sentences
    sides = []
    for steps, vocabulary in zip((shape.source_steps, shape.target_steps), vocabularies, strict=True):
        lengths = random.integers(1, steps + 1, sentences)
        lengths[random.integers(sentences)] = steps
        sides.append(Words(random.integers(vocabulary, size=lengths.sum()), lengths))
    tokens = (-(-len(side.ids) // shape.rows) * shape.rows for side in sides)
    return Batch(*sides, Shape(*shape[:3], *tokens), sentences, int(random.integers(2**31)))


def full(rows, source_steps, target_steps):
    return Shape(rows, source_steps, target_steps, rows * source_steps, rows * target_steps)


def updater(backend, precision, shapes, vocabularies, config, device=CPU, optim=None, **options):
    model, precision = lively_model(config, vocabularies), select_precision(precision, device)
    return Updater(model, optim or OptimConfig(), backend, device, precision, shapes, **options)


def gradients(updater, batch):
    updater.passes.compute(updater.passes.pack(batch), lambda *groups: None)
    weights = updater.weights
    unscaled = weights.gradient.double() / updater.optimizer.loss_scale
    return weights.named(unscaled.cpu()) | {"cost": weights.cost.cpu().clone()}


def relative_errors(got, expected):
    return {name: ((got[name] - value).norm() / value.norm()).item() for name, value in expected.items()}


def assert_close(got, expected, tolerance):
    errors = relative_errors(got, expected)
    too_large = {name: error for name, error in errors.items() if not error < tolerance}
    assert not too_large, too_large


def check_gradients(backend, precision, shape, vocabularies, config, device=CPU, sentences=None, optim=None):
    random = np.random.default_rng(0)
    tested = updater(backend, precision, [shape], vocabularies, config, device, optim)
    tested.optimizer.loss_scale.clamp_(max=256)
    gradients(tested, random_batch(random, shape, vocabularies))  # leaves stale values in every buffer
    smaller = shape._replace(source_steps=shape.source_steps - 1, target_steps=shape.target_steps - 1)
    batch = random_batch(random, smaller, vocabularies, sentences)
    got = gradients(tested, batch)
    expected = gradients(updater(REFERENCE, "fp64", [shape], vocabularies, config, device, optim), batch)
    assert_close(got, expected, TOLERANCES[precision])
    padding = tested.weights.gradient.clone()
    for view in tested.weights.named(padding).values():
        view.zero_()
    assert not padding.any()


def check_dropout_slope(backend, device, config):
    """With the same masks, a small step changes the cost as the gradient says."""
    shape, vocabularies = full(2, 3, 3), (9, 11)
    tested = updater(backend, "fp64", [shape], vocabularies, config, device)
    batch = random_batch(np.random.default_rng(0), shape, vocabularies)
    cost = gradients(tested, batch)["cost"]
    direction = torch.randn(len(tested.weights.master), dtype=torch.float64, generator=torch.manual_seed(0))
    direction = direction.to(tested.device)
    direction *= tested.weights.master != 0
    slope = tested.weights.gradient @ direction * batch.sentences
    tested.weights.master += 1e-8 * direction
    assert (gradients(tested, batch)["cost"] - cost) / 1e-8 == pytest.approx(slope.item(), rel=1e-5)

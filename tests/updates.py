"""Small models and batches for comparing back ends."""

from dataclasses import replace

import pytest
import torch

from nmt.data.batches import Batch, Shape, Words
from nmt.engine.backends import FUSED
from nmt.engine.config import OptimConfig
from nmt.measure.device import select_precision
from nmt.model.nematus.config import NematusConfig
from nmt.model.nematus.model import Nematus
from nmt.training.update import Updater

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
INTERPRETED = replace(FUSED, graphs=False)
TRITON = pytest.param(FUSED, CUDA, marks=pytest.mark.gpu) if torch.cuda.is_available() else (INTERPRETED, CPU)


def lively_model(config, vocabularies, seed=0):
    """Unlike a fresh model, one whose biases, gates and attention all matter."""
    model = Nematus(config, *vocabularies).double()
    generator = torch.Generator().manual_seed(seed)
    for name, parameter in model.named_parameters():
        std = 0.3 if "bias" in name else 0.5 if "embedding" in name else 1.5 / parameter.shape[-1] ** 0.5
        parameter.data.normal_(std=std, generator=generator)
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


def updater(backend, precision, shapes, vocabularies, device=CPU, optim=None, **model):
    model = lively_model(NematusConfig(**model), vocabularies)
    return Updater(model, optim or OptimConfig(), backend, device, select_precision(precision, device), shapes)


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

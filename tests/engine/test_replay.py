"""backend=graphed, and choosing a back end. On a CPU, a graph is a list of the operations that were dispatched."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from updates import CPU, CUDA, assert_close, check_dropout_slope, full, random_batch, updater

from nmt.engine import backends
from nmt.engine.backends import GRAPHED, REFERENCE, select_backend
from nmt.engine.config import OptimConfig
from nmt.engine.kernels import plain
from nmt.engine.kernels.plain import host
from nmt.engine.queues import Queue
from nmt.errors import CannotRunHere
from nmt.measure.device import PRECISIONS
from nmt.model.custom.config import CustomConfig
from nmt.model.nematus.config import NematusConfig
from nmt.model.transformer.config import TransformerConfig

WORDS = 13, 17
MODELS = [
    NematusConfig(dim=7, dim_word=5),
    TransformerConfig(dim=8, heads=2, encoder_layers=1, decoder_layers=1, dropout=0),
]
devices = pytest.mark.parametrize("device", [CPU, pytest.param(CUDA, marks=pytest.mark.gpu)], ids=str)


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if func != torch.ops.aten.promote_types.default:
            assert all(part is None or isinstance(part, torch.Tensor) for part in tree_leaves(result)), func
            self.calls.append((func, args, kwargs or {}, result))
        return result

    def replay(self):
        """As in a real graph, each result goes to the memory that it had when it was captured."""
        with torch.inference_mode():
            for func, args, kwargs, result in self.calls:
                if "empty" not in str(func):
                    args, kwargs = tree_map(lambda x: x.data if isinstance(x, torch.Tensor) else x, (args, kwargs))
                    for old, new in zip(tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True):
                        if old is not None and old.data_ptr() != new.data_ptr():
                            old.data.copy_(new)


class TapeQueue(Queue):
    def __init__(self):
        self.capturing, self.graphs = False, {}

    def start_capturing(self):
        self.capturing = True

    def run(self, stage, *sizes):
        if not self.capturing:
            stage(*sizes)
        elif (stage, *sizes) in self.graphs:
            self.graphs[stage, *sizes].replay()
        else:
            with Tape() as self.graphs[stage, *sizes]:
                stage(*sizes)


@pytest.fixture
def as_on_a_gpu(monkeypatch, device):
    if device == CPU:
        monkeypatch.setattr("nmt.training.update.GraphQueue", TapeQueue)
        monkeypatch.setattr(host, "can_see", lambda tensor: False)


def train(backend, precision, config, device):
    """The losses, and how far each weight moved."""
    generator, shapes = np.random.default_rng(0), [full(5, length, length) for length in range(6, 0, -1)]
    tested = updater(backend, precision, shapes, WORDS, config, device, OptimConfig(eps=1e-4, label_smoothing=0.1))
    tested.optimizer.loss_scale.clamp_(max=256)
    before = tested.weights.master.clone()
    tested.warm_up()
    graphs = len(getattr(tested.queue, "graphs", ()))
    for _ in range(12):
        shape = full(5, *generator.integers(1, 7, 2).tolist())
        tested.update([tested.passes.pack(random_batch(generator, shape, WORDS, generator.integers(3, 6)))], 2**-8)
    tested.finish()
    assert len(getattr(tested.queue, "graphs", ())) == graphs
    moved = tested.weights.named((tested.weights.master - before).double().cpu())
    return tested.backend, moved | {"losses": tested.optimizer.log[:12, 0].cpu()}


@devices
@pytest.mark.parametrize("config", MODELS, ids=lambda config: config.family)
def test_replayed_updates_equal_the_references(as_on_a_gpu, device, config):
    backend, found = train(GRAPHED, "fp64", config, device)
    assert backend == GRAPHED
    assert_close(found, train(REFERENCE, "fp64", config, CPU)[1], 1e-9)


@pytest.mark.gpu
@pytest.mark.parametrize("config", MODELS, ids=lambda config: config.family)
def test_replayed_half_precision_gives_the_references_losses(config):
    (backend, found), (_, expected) = train(GRAPHED, "fp16", config, CUDA), train(REFERENCE, "fp64", config, CPU)
    assert backend == GRAPHED and found["losses"].tolist() == pytest.approx(expected["losses"].tolist(), rel=1e-2)


@devices
@pytest.mark.parametrize("config", MODELS, ids=lambda config: config.family)
def test_each_replay_has_the_dropout_masks_of_its_seed(as_on_a_gpu, device, config):
    tested = updater(GRAPHED, "fp64", [full(5, 4, 4)], WORDS, replace(config, dropout=0.3), device)
    tested.warm_up()
    batch, costs = random_batch(np.random.default_rng(0), full(5, 4, 4), WORDS), []
    for seed in (1, 2, 1):
        tested.passes.compute(tested.passes.pack(replace(batch, seed=seed)), lambda *groups: None)
        costs.append(tested.weights.cost.item())
    assert costs[0] == pytest.approx(costs[2], rel=1e-12) and costs[0] != pytest.approx(costs[1], rel=1e-6)


@pytest.mark.parametrize("device", [CPU])
def test_dropout_without_a_look_at_its_seed(as_on_a_gpu, device):
    check_dropout_slope(GRAPHED, device, NematusConfig(dim=6, dim_word=5, dropout=0.3))
    masks = [torch.ones(100, 64) for _ in range(3)]
    for x, (seed, site) in zip(masks, ((1, 0), (2, 0), (1, 1)), strict=True):
        plain.dropout_(x, 0.25, torch.tensor(seed, dtype=torch.int32), site)
    assert masks[0].mean().item() == pytest.approx(1, abs=0.03)
    assert [(other == masks[0]).float().mean().item() for other in masks[1:]] == pytest.approx([0.625] * 2, abs=0.03)


class Habit(torch.nn.Module):
    def __init__(self, source_vocab_size, target_vocab_size, habit):
        super().__init__()
        self.table, self.habit = torch.nn.Embedding(source_vocab_size, target_vocab_size), habit

    def forward(self, source, source_length, target):
        scale = {
            "none": lambda: 1,
            "item": lambda: source_length.max().item() > 0,
            "mask": lambda: source[source < 0].sum() + 1,
            "random": lambda: random.random() < 2,
            "cpu": lambda: source_length.cpu().min() > 0,
        }[self.habit]()
        return self.table(source[:, :1]).expand(-1, target.shape[1], -1) * scale


@devices
@pytest.mark.parametrize(
    ("habit", "cause"),
    [("none", None), ("item", ".item()"), ("mask", "a mask"), ("random", "random"), ("cpu", "copies")],
)
def test_a_module_that_cannot_be_captured_runs_on_the_reference_and_says_why(as_on_a_gpu, device, habit, cause):
    config = CustomConfig(_target_="test_replay.Habit", options={"habit": habit})
    backend, found = train(GRAPHED, "fp64", config, device)
    if cause is None or (habit, device) == ("cpu", CPU):
        assert backend == GRAPHED
    else:
        assert backend.name == "reference" and cause in backend.note
    assert_close(found, train(REFERENCE, "fp64", config, CPU)[1], 1e-9)


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        ({}, None),
        ({"capability": (7, 5)}, "compute capability 8.0"),
        ({"capability": (9, 4), "hip": "7.0"}, "an NVIDIA GPU"),
        ({"programs": None}, "a C compiler"),
        ({"headers": False}, "Python's headers"),
        ({"triton": None}, "Triton, which is not installed"),
    ],
)
def test_auto_takes_graphs_wherever_the_fused_path_cannot_run(monkeypatch, tmp_path, machine, cause):
    if machine.get("headers", True):
        (tmp_path / "Python.h").touch()
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: machine.get("capability", (9, 0)))
    monkeypatch.setattr(torch.version, "hip", machine.get("hip"))
    monkeypatch.setattr(backends.shutil, "which", lambda name: machine.get("programs", name))
    monkeypatch.setattr(backends.sysconfig, "get_path", lambda name: tmp_path)
    monkeypatch.setattr(backends, "find_spec", lambda name: machine.get("triton", name))
    chosen = select_backend("auto", CUDA, PRECISIONS["fp16"], MODELS[0])
    assert chosen.name == ("graphed" if cause else "fused") and (cause or "None") in str(chosen.note)
    if cause:
        with pytest.raises(CannotRunHere, match=cause):
            select_backend("fused", CUDA, PRECISIONS["fp16"], MODELS[0])
    own = [select_backend("auto", device, PRECISIONS["fp16"], CustomConfig()) for device in (CUDA, CPU)]
    assert own == [GRAPHED, REFERENCE]

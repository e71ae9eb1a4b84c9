"""On a CPU, what a GPU's lanes would do: no two may touch the same memory without an order between them."""

import re
from collections import defaultdict
from contextlib import contextmanager
from inspect import signature

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from updates import full, random_batch, updater

from nmt.engine import kernels
from nmt.engine.backends import EXPLICIT
from nmt.engine.queues import Lane, Queue
from nmt.engine.weights import Layout, Update
from nmt.model.nematus import kernels as nematus_kernels
from nmt.model.nematus.config import NematusConfig
from nmt.model.transformer import kernels as transformer_kernels
from nmt.model.transformer.config import TransformerConfig

TINY = {"dim": 4, "heads": 2, "encoder_layers": 1, "decoder_layers": 1}
MODELS = [
    *(NematusConfig(dim=3, dim_word=2, tie_embeddings=tied) for tied in (False, True)),
    *(TransformerConfig(**TINY, tie_embeddings=bool(i & 1), share_embeddings=bool(i & 2)) for i in range(4)),
]
LANES = list(Lane)


class RecordingQueue(Queue):
    """Each lane has a vector clock: how far into every lane's work its own is known to come after."""

    def __init__(self):
        self.current, self.clocks = Lane.MAIN, {lane: np.zeros(len(LANES), int) for lane in Lane}

    def _follow(self, clock):
        if clock is not None:
            self.clocks[self.current] = np.maximum(self.clocks[self.current], clock)

    @contextmanager
    def lane(self, lane, after=None):
        outer, self.current = self.current, lane
        self._follow(after.event if after and after.event is not None else self.clocks[outer])
        yield
        self.current = outer

    def announce(self, milestone):
        milestone.event = self.clocks[self.current].copy()

    def wait_for(self, milestone):
        self._follow(milestone.event)

    def join(self, lanes=(Lane.SIDE, Lane.EXCHANGE)):
        for lane in lanes:
            self._follow(self.clocks[lane])

    def run(self, stage, *sizes):
        stage(*sizes)  # outside inference mode, views reach the dispatcher as views


class Races(TorchDispatchMode):
    """Keeps, for each element of memory, when each lane last read it and last wrote it."""

    def __init__(self, queue):
        super().__init__()
        self.queue, self.found, self.times, self.alive = queue, defaultdict(int), {}, []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if not func.is_view:
            values = dict(zip((argument.name for argument in func._schema.arguments), args, strict=False)) | kwargs
            self.queue.clocks[self.queue.current][LANES.index(self.queue.current)] += 1
            for argument in func._schema.arguments:
                for tensor in tree_leaves(values.get(argument.name)):
                    if isinstance(tensor, torch.Tensor) and tensor.numel():
                        self._touch(func, tensor, bool(argument.alias_info and argument.alias_info.is_write))
        return func(*args, **kwargs)

    def _touch(self, func, tensor, writes):
        storage, lane = tensor.untyped_storage(), self.queue.current
        self.alive.append(storage)  # so that its address is not used again
        size = storage.nbytes() // tensor.itemsize
        times = self.times.setdefault(storage.data_ptr(), np.zeros((2, size, len(LANES)), int))
        strides = [stride * 8 for stride in tensor.stride()]
        own = np.lib.stride_tricks.as_strided(np.arange(size)[tensor.storage_offset() :], tensor.shape, strides).ravel()
        clock = self.queue.clocks[lane]
        if (times[0 if writes else 1 :, own] > clock).any():
            self.found[f"{func} in {lane}"] += 1
        times[int(writes), own, LANES.index(lane)] = clock[LANES.index(lane)]


def races(monkeypatch, config, shares, queue):
    monkeypatch.setattr("nmt.training.update.Queue", lambda: queue)
    shape, random = full(2, 2, 2), np.random.default_rng(0)
    tested = updater(EXPLICIT, "fp32", [shape], (5, 5), config, accumulates=shares > 1)
    # The plain Adam would write to the gradient, as if it were the unscaled one. The kernel only reads it.
    adam_ = tested.optimizer.ops.adam_
    monkeypatch.setattr(tested.optimizer.ops, "adam_", lambda g, c: adam_(g._replace(gradient=g.gradient.clone()), c))
    batches = [[tested.passes.pack(random_batch(random, shape, (5, 5))) for _ in range(shares)] for _ in range(2)]
    with Races(queue) as watch:
        for lr, batch in zip((0.1, 0.2), batches, strict=True):
            tested.update(batch, lr)
        tested.finish()
        tested.weights.master.sum()
    return dict(watch.found)


@pytest.mark.parametrize("shares", [1, 2])
@pytest.mark.parametrize("config", MODELS, ids=lambda config: config.family)
def test_lanes_never_race(monkeypatch, config, shares):
    assert races(monkeypatch, config, shares, RecordingQueue()) == {}


@pytest.mark.parametrize("config", [MODELS[0], MODELS[-1]], ids=lambda config: config.family)
def test_a_missing_wait_would_be_found(monkeypatch, config):
    class Forgetful(RecordingQueue):
        def wait_for(self, milestone):
            pass

    assert races(monkeypatch, config, 1, Forgetful())


def test_any_number_of_jobs_run_together():
    done = []
    RecordingQueue().together(*(lambda job=job: done.append(job) for job in range(6)))
    assert sorted(done) == list(range(6))


@pytest.mark.parametrize(
    ("groups", "updated", "wrong"),
    [
        ({"a": {"x": ["w"]}}, ("a",), "b"),
        ({"a": {"x": ["w", "b"], "y": ["b"]}}, ("a",), "b"),
        ({"a": {"x": ["w", "b", "typo"]}}, ("a",), "typo"),
        ({"a": {"x": ["w"]}, "forgotten": {"y": ["b"]}}, ("a",), "forgotten"),
    ],
)
def test_a_layout_must_train_every_parameter_once(groups, updated, wrong):
    with pytest.raises(ValueError, match=f"exactly once: {wrong}$"):
        Layout(groups, (Update(Lane.MAIN, updated),)).require_covers(["w", "b"])


@pytest.mark.parametrize("package", [kernels, nematus_kernels, transformer_kernels], ids=lambda each: each.__name__)
def test_a_kernel_and_its_plain_twin_have_one_signature(package):
    fused, plain = package.load_kernels("fused"), package.load_kernels("plain")
    assert fused.__all__ == plain.__all__
    for name in filter(lambda name: callable(getattr(plain, name)), plain.__all__):
        first, second = (re.sub(r"nmt[\w.]*\.", "", str(signature(getattr(ops, name)))) for ops in (fused, plain))
        assert first == second, name

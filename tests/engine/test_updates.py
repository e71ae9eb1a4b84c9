"""Whole updates: the optimiser, loss scaling, warm-up, CUDA graphs and the diagnosis of a NaN."""

import numpy as np
import pytest
import torch
from updates import CPU, CUDA, TRITON, assert_close, both_kernels, full, lively_model, random_batch, updater

from nmt.engine.backends import EXPLICIT, FUSED, REFERENCE
from nmt.engine.config import OptimConfig
from nmt.engine.kernels.layout import GROWTH_INTERVAL, MOST_OWED, Control, Outcome
from nmt.engine.optimizer import learning_rate
from nmt.model.nematus.config import NematusConfig
from nmt.model.transformer.config import TransformerConfig
from nmt.training.health import Report, diagnose

SHAPE, WORDS, MODEL = full(2, 2, 2), (9, 11), NematusConfig(dim=5, dim_word=3)
TRANSFORMER = TransformerConfig(dim=6, heads=1, encoder_layers=1, decoder_layers=1, dropout=0)
every_backend = pytest.mark.parametrize(
    ("backend", "device"), [(REFERENCE, CPU), (EXPLICIT, CPU), TRITON], ids=["reference", "explicit", "triton"]
)
both_families = pytest.mark.parametrize(
    "config",
    [NematusConfig(dim=70, dim_word=33), TransformerConfig(dim=70, encoder_layers=2, decoder_layers=2, dropout=0)],
    ids=lambda config: config.family,
)


def update(tested, batch, lr=0.01):
    tested.update([tested.passes.pack(batch)], lr)
    tested.finish()
    log = tested.optimizer.log
    return Report(*log[(int(tested.optimizer.control[Control.ATTEMPTED]) - 1) % len(log)].tolist())


def weights_of(tested):
    tested.finish()
    return {name: weight.detach().double().cpu() for name, weight in tested.weights.model.named_parameters()}


@every_backend
def test_updates_equal_torchs_clipping_and_adamw(backend, device):
    config, random = OptimConfig(weight_decay=0.1, clip_norm=0.5, beta1=0.8), np.random.default_rng(0)
    tested = updater(backend, "fp64", [SHAPE], WORDS, MODEL, device, config)
    tested.warm_up()
    model = lively_model(MODEL, WORDS)
    adamw = torch.optim.AdamW(model.parameters(), betas=(0.8, 0.999), weight_decay=0.1)
    for lr in (0.01, 0.03, 0.02):
        batch = random_batch(random, SHAPE, WORDS)
        sides = (batch.source, batch.target)
        costs = model(*(torch.as_tensor(x) for side in sides for x in (side.padded(2, 0), side.lengths)))
        adamw.zero_grad()
        costs.mean().backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        adamw.param_groups[0]["lr"] = lr
        adamw.step()
        assert update(tested, batch, lr) == pytest.approx((costs.sum().item(), norm.item(), 1, Outcome.APPLIED))
    assert_close(weights_of(tested), dict(model.named_parameters()), 1e-9)


@both_kernels
def test_an_embeddings_rows_get_every_update_however_seldom_they_are_used(backend, device):
    """Rows are read between updates, one update is skipped, and the run is longer than any row may be put off."""
    config, random = OptimConfig(weight_decay=0.1, clip_norm=1e9), np.random.default_rng(0)
    tested = updater(backend, "fp64", [SHAPE], WORDS, MODEL, device, config)
    optimizer, weights, name = tested.optimizer, tested.weights, "encoder.embedding.weight"
    table, gradient = weights.named(weights.master)[name], weights.named(weights.gradient)[name]
    expected = table.cpu().clone().requires_grad_()
    adamw = torch.optim.AdamW([expected], weight_decay=0.1)
    for step in range(MOST_OWED + 5):
        rows, lr = random.integers(9 if step < 3 else 4, size=2), 0.01 + step / 100
        optimizer.catch_up("source_embedding", torch.tensor([*rows, -1], dtype=torch.int32, device=device))
        torch.testing.assert_close(table[rows].cpu(), expected[rows], rtol=0, atol=1e-12)
        expected.grad = torch.zeros_like(expected)
        expected.grad[rows] = torch.tensor(random.normal(size=3))
        gradient.copy_(expected.grad)
        weights.touched["source_embedding"].zero_()[rows] = 1
        optimizer.control[Control.LR], optimizer.loss_scale[()] = lr, 2 if step == 7 else 1
        optimizer.squares.fill_(torch.inf if step == 7 else 0)
        optimizer._judge_and_update("source_embedding")
        if step != 7:
            adamw.param_groups[0]["lr"] = lr
            adamw.step()
    tested.finish()
    torch.testing.assert_close(table.cpu(), expected, rtol=0, atol=1e-12)


@both_kernels
def test_loss_scale_halves_on_overflow_grows_when_clean_and_has_a_floor(backend, device):
    tested = updater(backend, "fp16", [SHAPE], WORDS, MODEL, device)
    optimizer, control, master = tested.optimizer, tested.optimizer.control, tested.weights.master
    tested.weights.gradient.fill_(1)

    def step(square):
        before = master.clone()
        optimizer.squares.fill_(square)
        optimizer.step(0.01)
        tested.finish()
        outcome = optimizer.log[int(control[Control.ATTEMPTED]) - 1, 3].item()
        return outcome, control[Control.LOSS_SCALE].item(), not torch.equal(master, before)

    control[Control.LOSS_SCALE], control[Control.CLEAN_STREAK] = 2, GROWTH_INTERVAL - 2
    assert step(1) == (Outcome.APPLIED, 2, True)
    assert step(1) == (Outcome.APPLIED, 4, True)
    assert step(torch.inf) == (Outcome.SKIPPED, 2, False)
    assert step(torch.nan) == (Outcome.SKIPPED, 1, False)
    assert step(torch.inf) == (Outcome.FAILED, 1, False)
    assert step(1) == (Outcome.FAILED, 1, False)
    assert control[Control.APPLIED] == 2
    assert tested.weights.copies
    for group, copy in tested.weights.copies.items():
        assert torch.equal(copy, master[tested.weights.groups[group]].half())


@both_kernels
@pytest.mark.parametrize("config", [MODEL, TRANSFORMER], ids=lambda config: config.family)
def test_an_overflow_leaves_nothing_behind_for_the_next_batch(backend, device, config):
    shape, random = full(3, 4, 3), np.random.default_rng(1)
    tested, control = (updater(backend, "fp16", [shape], WORDS, config, device) for _ in range(2))
    tested.optimizer.loss_scale.fill_(2.0**24)
    assert update(tested, random_batch(random, shape, WORDS)).outcome == Outcome.SKIPPED
    batch = random_batch(random, full(3, 2, 2), WORDS, sentences=2)
    for each in (tested, control):
        each.optimizer.loss_scale.fill_(64)
    assert update(tested, batch) == pytest.approx(update(control, batch), rel=1e-5)


@every_backend
@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_diagnosis_names_where_a_nan_began(monkeypatch, backend, device, phase):
    if phase == "forward" and backend.kernels == "fused":  # logits that are never stored cannot overflow
        monkeypatch.setattr("nmt.engine.kernels.fused.tiles.recomputes_logits", lambda *_: False)
    tested = updater(backend, "fp16", [SHAPE], WORDS, MODEL, device)
    decoder = tested.weights.model.decoder
    with torch.no_grad():  # every weight stays finite in fp16
        if phase == "forward":
            tested.weights.model.encoder.backward_cell.input.bias[:] = torch.tensor([[0], [-9], [9]])
            decoder.attention.key.weight[:, 5:] = 6e4
        else:
            decoder.readout.previous.bias[:] = decoder.readout.previous.weight[:] = decoder.readout.state.weight[:] = 0
            decoder.readout.context.weight[:] = 0
            decoder.output.weight[:], decoder.output.bias[:] = 6e4, 0
            decoder.output.weight[0], decoder.output.bias[0] = -6e4, 20
    tested.weights.refresh_copies()
    tested.optimizer.loss_scale.fill_(1)
    batch = random_batch(np.random.default_rng(0), full(1, 2, 2), WORDS)
    batch.target.ids[:] = 3
    if phase == "forward":  # infinite keys alone would only saturate the tanh
        with torch.no_grad():
            decoder.readout.previous.bias[:], decoder.output.weight[:] = 9, 6e4
        tested.weights.refresh_copies()
    report = update(tested, batch)
    assert report.outcome == Outcome.FAILED
    failure = diagnose(tested, [batch], 1, report).failure
    expected = "decoder.attention.key" if phase == "forward" else "decoder.readout"
    assert (failure.step, failure.phase) == (1, phase)
    assert failure.module.startswith(expected)
    assert "bf16" in failure.remedy
    assert ("collapsed" in failure.message) == (phase == "backward")


@every_backend
@pytest.mark.parametrize("module", ["encoder.layers.0.feed_forward.input", "decoder.layers.0.cross_attention.memory"])
def test_diagnosis_names_the_transformers_layer_that_overflowed(backend, device, module):
    tested = updater(backend, "fp16", [SHAPE], WORDS, TRANSFORMER, device)
    with torch.no_grad():
        tested.weights.model.get_submodule(module).bias.fill_(6.5e4)
        tested.weights.model.get_submodule(module).weight.mul_(5e3)
    tested.weights.refresh_copies()
    batch = random_batch(np.random.default_rng(0), SHAPE, WORDS)
    failure = diagnose(tested, [batch], 1, update(tested, batch)).failure
    assert (failure.phase, failure.module) == ("forward", module)


def test_weights_that_the_optimiser_broke_are_not_blamed_on_the_loss_scale():
    tested = updater(EXPLICIT, "fp16", [SHAPE], WORDS, MODEL)
    tested.optimizer.loss_scale.fill_(64)
    batch = random_batch(np.random.default_rng(0), SHAPE, WORDS)
    update(tested, batch, lr=1e39)
    failure = diagnose(tested, [batch], 2, update(tested, batch)).failure
    assert (failure.step, failure.phase) == (1, "optimizer")
    assert "collapsed" not in failure.message and "bf16" not in failure.remedy


@pytest.mark.parametrize(("seconds", "met"), [(1e9, 3), (0, 1)])
def test_a_cpus_warm_up_meets_every_shape_if_it_can_afford_to(seconds, met):
    shapes, seen = [full(2, length, length) for length in (3, 2, 1)], set()
    tested = updater(EXPLICIT, "fp32", shapes, WORDS, MODEL)
    before, pack = tested.weights.master.clone(), tested.passes.pack
    tested.passes.pack = lambda batch: seen.add(batch.shape) or pack(batch)
    tested.warm_up(seconds)
    assert seen == set(shapes[:met])
    assert torch.equal(tested.weights.master, before)


def test_learning_rate_schedules():
    linear, root = (OptimConfig(lr=2, warmup_steps=4, decay=decay) for decay in ("linear", "inverse_sqrt"))
    assert [learning_rate(linear, step, (step - 1) / 16) for step in (1, 4, 9, 16)] == [0.5, 1.625, 1, 0.125]
    assert [learning_rate(root, step, 0) for step in (2, 4, 16)] == [1, 2, 1]
    assert learning_rate(OptimConfig(lr=2), 1, 0.9) == 2


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("rows", "precision", "tolerance"), [(5, "fp64", 1e-9), (260, "fp64", 1e-9), (40, "fp16", 0.03)]
)
@both_families
def test_graph_replay_equals_plain_updates_over_many_shapes(config, rows, precision, tolerance):
    random, words = np.random.default_rng(0), (301, 503)
    shapes = [full(rows, length, length) for length in range(20, 0, -1)]
    fused, plain = (
        updater(backend, name, shapes, words, config, CUDA, OptimConfig(eps=1e-4))
        for backend, name in ((FUSED, precision), (REFERENCE, "fp64"))
    )
    fused.optimizer.loss_scale.clamp_(max=1024)
    before = weights_of(fused)
    fused.warm_up()
    assert all(torch.equal(weight, before[name]) for name, weight in weights_of(fused).items())
    assert not fused.optimizer.mean.any()
    graphs = len(fused.queue.graphs)
    batches = [random_batch(random, full(rows, *random.integers(1, 21, 2).tolist()), words) for _ in range(60)]
    for each in (fused, plain):
        for batch in batches:  # back to back, so that a missing dependency between lanes would show
            each.update([each.passes.pack(batch)], 2**-10)  # exact in fp32, which is all that torch's Adam takes
    assert len(fused.queue.graphs) == graphs
    moved, expected = ({name: w - before[name] for name, w in weights_of(each).items()} for each in (fused, plain))
    assert_close(moved, expected, tolerance)


@pytest.mark.gpu
@both_families
def test_an_update_never_waits_for_the_gpu(config):
    tested = updater(FUSED, "fp16", [SHAPE], WORDS, config, CUDA)
    tested.warm_up()
    batch = random_batch(np.random.default_rng(0), SHAPE, WORDS)
    torch.cuda._sleep(2 * 10**9)  # about a second of queued work
    for lr in (0.01, 0.02, 0.03):
        tested.update([tested.passes.pack(batch)], lr)
    assert not torch.cuda.current_stream().query()
    torch.cuda.synchronize()

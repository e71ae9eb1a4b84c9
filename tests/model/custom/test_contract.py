"""A user's module: what its contract allows, and the message for each way to break it."""

import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch
from stand_ins import exit_code
from torch import nn
from updates import CUDA, full, random_batch, updater

from nmt import Translator
from nmt.cli import command
from nmt.config import TrainConfig
from nmt.data.tokenizers import WhitespaceTokenizer
from nmt.engine.backends import GRAPHED, REFERENCE
from nmt.errors import UserError
from nmt.inference.config import ScoreConfig
from nmt.model.custom.config import CustomConfig
from nmt.model.families import model_config
from nmt.model.family import Totals
from nmt.score import score
from nmt.training import checkpoint

DOCS = Path(__file__).parents[3] / "docs"
sys.path.append(str(DOCS / "examples"))
from my_model import BagOfWords  # noqa: E402


class Faulty(BagOfWords):
    def __init__(self, source_vocab_size, target_vocab_size, fault):
        super().__init__(source_vocab_size, target_vocab_size, 4)
        self.fault = fault
        if fault in ("no step", "no decoding"):
            self.step, self.start = None, self.start if fault == "no step" else None
        if fault == "frozen":
            self.requires_grad_(False)
        if fault == "lazy":
            self.output = nn.LazyLinear(target_vocab_size)

    def forward(self, source, source_length, target):
        if self.fault == "replaces":
            self.output.bias.data = self.output.bias.clamp(-1, 1)
        whole = torch.full_like(source_length, source.shape[1]) if self.fault == "padding" else source_length
        state, logits = BagOfWords.start(self, source, whole), []
        for words in target.unbind(1) if self.fault == "peeks" else [None, *target.unbind(1)[:-1]]:
            next_logits, state = BagOfWords.step(self, words, state)
            logits.append(next_logits)
        logits = torch.stack(logits, 1)
        return {"tuple": (logits,), "axes": logits.mT, "detached": logits.detach()}.get(self.fault, logits)

    def start(self, source, source_length):
        state = super().start(source, source_length)
        return {"state": state[None], "other": state + 1}.get(self.fault, state)


class NoLengths(BagOfWords):
    def forward(self, source, target):
        return source


class ExtraState(BagOfWords):
    def get_extra_state(self):
        return {"epoch": 1}


class Masked(BagOfWords):
    def __init__(self, *sizes):
        super().__init__(*sizes, 4)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(3))
        self.register_buffer("highest", torch.tensor(-torch.inf))


class Unusual(nn.Module):
    """With a frozen table, a scalar, a parameter that is never used, running statistics and an LSTM."""

    def __init__(self, source_vocab_size, target_vocab_size):
        super().__init__()
        self.table, self.norm = nn.Embedding(source_vocab_size, 4).requires_grad_(False), nn.BatchNorm1d(4)
        self.scale, self.unused = nn.Parameter(torch.tensor(1.0)), nn.Linear(2, 2)
        self.lstm, self.output = nn.LSTM(4, 4, batch_first=True), nn.Linear(4, target_vocab_size)

    def forward(self, source, source_length, target):
        self.lstm.flatten_parameters()
        words = self.table(source[:, :1]).expand(-1, target.shape[1], -1)
        return self.output(self.lstm(self.norm(words.mT).mT)[0]) * self.scale


def built(target, **options):
    return model_config({"family": "custom", "_target_": target, **options}).build(9, 11).initialize(1)


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("nowhere.Model", {}, "Cannot import model._target_=nowhere.Model"),
        ("my_model.Missing", {}, "Cannot import"),
        ("torch.zeros", {}, "not a subclass of torch.nn.Module"),
        ("my_model.BagOfWords", {"widht": 3}, "unexpected keyword argument 'widht'"),
        ("test_contract.ExtraState", {}, "may hold only tensors, and _extra_state"),
        ("test_contract.Faulty", {}, "missing a required argument: 'fault'"),
        ("test_contract.NoLengths", {}, r"cannot be called as forward\(source, source_length, target\)"),
        *(
            ("test_contract.Faulty", {"fault": fault}, message)
            for fault, message in {
                "tuple": r"must give logits of shape \[2, 3, 11\], not tuple",
                "axes": r"not torch.float32 \[2, 11, 3\]",
                "detached": "do not depend on its parameters",
                "frozen": "no parameters to train",
                "lazy": "has a lazy output.weight",
                "peeks": "only on the words before",
                "padding": "change with the source's padding",
                "no step": "decoding needs start and step",
                "state": "tensors of 2 rows each",
                "other": "other logits than forward",
            }.items()
        ),
    ],
)
def test_a_broken_contract_is_named(target, options, message):
    with pytest.raises(UserError, match=message):
        built(target, **options)


@pytest.mark.parametrize("value", [float("inf"), [float("nan")]])
def test_an_option_that_no_result_could_hold_is_refused(value):
    with pytest.raises(UserError, match="model.limit=.* cannot be stored"):
        CustomConfig(_target_="my_model.BagOfWords", options={"limit": value}).validate()


def test_the_seed_decides_the_first_weights_and_decoding_is_optional():
    first, second = (built("test_contract.Faulty", fault="no decoding") for _ in range(2))
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    words = WhitespaceTokenizer(list("abcdefghi"))
    assert Translator(first, words, words).score(["c d"], ["e"])[0] > 0
    with pytest.raises(UserError, match="cannot translate: it has no start and step"):
        Translator(first, words, words).translate(["c d"])


def test_only_trainable_parameters_move_and_warm_up_moves_nothing():
    shape = full(3, 4, 4)
    tested = updater(REFERENCE, "fp64", [shape], (9, 11), CustomConfig(_target_="test_contract.Unusual"))
    model = tested.weights.model
    before = {name: value.clone() for name, value in model.state_dict().items()}
    tested.warm_up()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    tested.update([tested.passes.pack(random_batch(np.random.default_rng(0), shape, (9, 11)))], 0.1)
    unmoved = {name for name, value in model.state_dict().items() if torch.equal(value, before[name])}
    assert unmoved == {"module.table.weight", "module.unused.weight", "module.unused.bias"}


def test_a_parameter_that_would_never_train_is_refused():
    config = CustomConfig(_target_="test_contract.Faulty", options={"fault": "replaces"})
    with pytest.raises(UserError, match="replaces its parameter module.output.bias"):
        updater(REFERENCE, "fp32", [full(3, 4, 4)], (9, 11), config).warm_up()


@pytest.mark.gpu
def test_a_cudnn_lstm_trains_from_graphs():
    shape, config = full(3, 4, 4), CustomConfig(_target_="test_contract.Unusual")
    tested = updater(GRAPHED, "fp16", [shape], (9, 11), config, CUDA)
    tested.optimizer.loss_scale.fill_(64)
    tested.warm_up()
    batch = random_batch(np.random.default_rng(0), shape, (9, 11))
    for _ in range(15):
        tested.update([tested.passes.pack(batch)], 0.05)
    assert tested.backend == GRAPHED and tested.optimizer.log[14, 0] < 0.9 * tested.optimizer.log[0, 0]


def test_flops_are_those_of_the_products():
    totals = Totals(9, 11, sentences=10, source_tokens=50, target_tokens=50)
    found = CustomConfig(_target_="test_contract.Unusual").training_flops(totals)
    assert found == pytest.approx(6 * 50 * (4 * 11 + 2 * 4 * 16), rel=0.05)


def test_a_checkpoint_never_imports_the_class_that_it_names(tmp_path, monkeypatch):
    (tmp_path / "stranger.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    config = TrainConfig(model=CustomConfig(_target_="stranger.Model", options={"width": 3}))
    words = [WhitespaceTokenizer([f"w{i}" for i in range(size)]).state() for size in (9, 11)]
    weights = dict(built("my_model.BagOfWords", width=3).state_dict())
    checkpoint.save(tmp_path, "last", checkpoint.Checkpoint(asdict(config), weights, *words))
    with pytest.raises(UserError, match="trained with model._target_=stranger.Model.*give model._target_ again"):
        Translator.load(tmp_path, "cpu")
    assert len(Translator.load(tmp_path, "cpu", target="my_model.BagOfWords").translate(["w2 w3"])) == 1
    (tmp_path / "text").write_text("w2 w3\n")
    pairs = [f"checkpoint={tmp_path}", f"source={tmp_path / 'text'}", f"target={tmp_path / 'text'}"]
    assert exit_code(command, "score", ScoreConfig, score, pairs) == 2
    assert exit_code(command, "score", ScoreConfig, score, [*pairs, "model._target_=my_model.BagOfWords"]) == 0
    assert not (tmp_path / "ran").exists()


def test_a_module_with_an_infinite_mask_is_saved_and_opened(tmp_path):
    model = built("test_contract.Masked")
    model.module.highest.fill_(3)
    words = [WhitespaceTokenizer([f"w{i}" for i in range(size)]).state() for size in (9, 11)]
    config = asdict(TrainConfig(model=model.config))
    checkpoint.save(tmp_path, "last", checkpoint.Checkpoint(config, dict(model.state_dict()), *words))
    opened = Translator.load(tmp_path, "cpu", target="test_contract.Masked").model
    torch.testing.assert_close(dict(opened.named_buffers()), dict(model.named_buffers()))


def test_the_manual_shows_the_example_that_is_tested():
    assert (DOCS / "examples" / "my_model.py").read_text() in (DOCS / "models.md").read_text()

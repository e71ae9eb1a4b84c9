import os
import random
import resource
import signal
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch

from nmt.config import TrainConfig
from nmt.errors import UserError
from nmt.files import checkpoint_path
from nmt.inference.checkpoint import FORMAT, VERSION, best_or_last, read_checkpoint
from nmt.training.checkpoint import Checkpoint, load, save


def checkpoint(value=1.0, size=100):
    return Checkpoint({"seed": 1}, {"w": torch.full((size,), value)}, {"model": b"\x00\xff"}, {"words": ["ü"]})


def assert_first_survives(folder):
    assert load(folder, "last").weights["w"].tolist() == [1.0] * 100


def test_everything_comes_back(tmp_path):
    plain = {"step": 7, "best": float("-inf"), "big": 2**100, "none": None, "place": (1, [2.5, True]), 3: "x"}
    saved = replace(checkpoint(), training={"plain": plain, "random": torch.get_rng_state()})
    save(tmp_path, "last", saved)
    loaded = load(tmp_path, "last")
    assert loaded.training["plain"] == plain
    assert torch.equal(loaded.training["random"], torch.get_rng_state())
    assert replace(loaded, weights={}, training=None, config=saved.config) == replace(saved, weights={}, training=None)
    assert loaded.config == asdict(TrainConfig(seed=1))  # brought up to date


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_views_are_saved_without_their_buffer_and_tied_weights_once(tmp_path, dtype, device):
    buffer = torch.randn(1000, 1000, dtype=dtype, device=device)
    weights = {"a": buffer[:100, :100], "tied": buffer[:100, :100], "transposed": buffer[:100, :100].T}
    save(tmp_path, "best", replace(checkpoint(), weights=weights))
    expected = {name: weight.cpu() for name, weight in weights.items()}
    torch.testing.assert_close(load(tmp_path, "best").weights, expected, rtol=0, atol=0)
    assert checkpoint_path(tmp_path, "best").stat().st_size < 2.5 * 100 * 100 * dtype.itemsize


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_non_finite_weights_never_replace_good_ones(tmp_path, value):
    save(tmp_path, "last", checkpoint())
    with pytest.raises(FloatingPointError, match="w is not finite"):
        save(tmp_path, "last", checkpoint(value))
    assert_first_survives(tmp_path)


def test_what_could_not_be_loaded_is_not_saved(tmp_path):
    with pytest.raises(TypeError, match="float64"):
        save(tmp_path, "last", replace(checkpoint(), training={"loss": np.float64(1)}))


@pytest.mark.parametrize("room", [0, 100_000, 400_500])
def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch, room):
    monkeypatch.setattr("nmt.files.RETRY_AFTER_S", (0,))
    save(tmp_path, "last", checkpoint())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(UserError, match="Cannot save .*last.pt: File too large"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
            save(tmp_path, "last", checkpoint(2.0, 100_000))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_first_survives(tmp_path)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["last.pt"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_kills_leave_the_last_checkpoint_whole_and_do_not_pile_up(tmp_path):
    save(tmp_path, "last", checkpoint())
    for _ in range(2):
        if not (child := os.fork()):
            try:
                os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
                save(tmp_path, "last", checkpoint(2.0))
            finally:
                os._exit(1)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        assert_first_survives(tmp_path)
        assert len(list((tmp_path / "checkpoints").iterdir())) == 2
    save(tmp_path, "best", checkpoint())
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["best.pt", "last.pt"]


def test_a_run_means_its_best_checkpoint_or_else_its_last(tmp_path):
    with pytest.raises(UserError, match="checkpoint.save=true"):
        best_or_last(tmp_path)
    with pytest.raises(UserError, match="no checkpoint .*last.pt"):
        load(tmp_path, "last")
    for which in ("last", "best"):
        save(tmp_path, which, checkpoint())
        assert best_or_last(tmp_path).name == f"{which}.pt"


def test_damage_is_refused_or_harmless(tmp_path):
    save(tmp_path, "last", checkpoint())
    path, rng = checkpoint_path(tmp_path, "last"), random.Random(0)
    whole = path.read_bytes()
    for length in range(0, len(whole), 37):
        path.write_bytes(whole[:length])
        with pytest.raises(UserError, match="cut short"):
            load(tmp_path, "last")
    entry = whole.rindex(b"archive/data/0") - 46  # the weight's header in the archive's directory
    flips = [(position, rng.randrange(8)) for position in range(len(whole))]
    for position, bit in flips + list(product(range(entry, entry + 46), range(8))):
        damaged = bytearray(whole)
        damaged[position] ^= 1 << bit
        path.write_bytes(damaged)
        with suppress(UserError):
            assert_first_survives(tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"weight": torch.zeros(1)}, "not an nmt checkpoint"),
        ([1, 2], "not an nmt checkpoint"),
        ({"format": FORMAT, "version": VERSION + 1}, "newer release"),
        ({"format": FORMAT, "version": VERSION, "config": {}}, "has no weights"),
    ],
)
def test_foreign_and_newer_files_are_named_as_such(tmp_path, content, message):
    torch.save(content, tmp_path / "other.pt")
    with pytest.raises(UserError, match=message):
        read_checkpoint(tmp_path / "other.pt")


def test_loading_runs_no_code(tmp_path):
    class TouchesAFile:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"format": FORMAT, "version": VERSION, "config": TouchesAFile()}, tmp_path / "code.pt")
    with pytest.raises(UserError, match="more than tensors and plain values"):
        read_checkpoint(tmp_path / "code.pt")
    assert not (tmp_path / "ran").exists()

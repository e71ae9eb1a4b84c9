import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from nmt import Translator
from nmt.errors import UserError
from nmt.inference.stored import model_files

ORACLE = Path(__file__).parents[2] / "oracle" / "checkpoint"
ARRAYS = dict(np.load(ORACLE / "model.npz"))
OPTIONS = json.loads((ORACLE / "model.npz.json").read_text())
SOURCES, TARGETS, SCORES = (
    (ORACLE / f"{name}.txt").read_text().splitlines() for name in ("score_source", "score_target", "scores")
)
EXPECTED = pytest.approx([float(score) for score in SCORES], abs=1e-5, rel=0)


@pytest.fixture
def variant(tmp_path):
    """Writes the oracle's model with some arrays and options changed; None removes one."""
    shutil.copytree(ORACLE, tmp_path / "model", copy_function=shutil.copyfile)

    def changed(original, changes):
        return {name: value for name, value in (original | changes).items() if value is not None}

    def variant(arrays=None, **options):
        np.savez(tmp_path / "model" / "model.npz", **changed(ARRAYS, arrays or {}))
        (tmp_path / "model" / "model.npz.json").write_text(json.dumps(changed(OPTIONS, options)))
        return tmp_path / "model" / "model.npz"

    return variant


def scores(path, device="cpu"):
    return Translator.load(path, device).score(SOURCES, TARGETS)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_scores_match_the_original(device):
    assert scores(ORACLE / "model.npz", device) == EXPECTED


@pytest.mark.parametrize(
    "options",
    [
        {"use_dropout": True},
        {"model_version": None, "factors": None, "enc_depth": None, "layer_normalisation": None},
        {"dictionaries": ["/elsewhere/data/vocab.src.json", "data/vocab.trg.json"]},
        {"dec_deep_context": True, "decoder_deep": "lstm", "objective": "MRT"},
    ],
)
def test_options_that_change_nothing_are_accepted(variant, options):
    assert scores(variant(**options)) == EXPECTED


@pytest.mark.parametrize(
    "options",
    [
        {"layer_normalisation": True, "enc_depth": 4},
        {"weight_normalisation": True},
        {"factors": 2},
        {"dec_depth": 2},
        {"encoder": "lstm", "decoder": "lstm_cond"},
        {"enc_recurrence_transition_depth": 2},
        {"dec_base_recurrence_transition_depth": 3},
        {"deep_fusion_lm": "lm.npz"},
        {"use_dropout": True, "model_version": 0},
    ],
)
def test_unimplemented_options_are_refused_by_name(variant, options):
    with pytest.raises(UserError) as refusal:
        scores(variant(**options))
    assert all(f"{name}={value}" in str(refusal.value) for name, value in options.items())


def test_dropout_from_before_model_versions_is_refused(variant):
    with pytest.raises(UserError, match="use_dropout"):
        scores(variant(use_dropout=True, model_version=None))


def test_tied_embeddings_equal_their_untied_copies(variant):
    shared = ARRAYS["Wemb_dec"]
    untied = scores(variant({"ff_logit_W": shared.T}))
    assert scores(variant({"ff_logit_W": None}, tie_decoder_embeddings=True)) == untied
    untied = scores(variant({"Wemb": shared, "ff_logit_W": shared.T}))
    tied = {"Wemb": shared, "Wemb_dec": None, "ff_logit_W": None}
    assert scores(variant(tied, tie_decoder_embeddings=True, tie_encoder_decoder_embeddings=True)) == untied


def test_pickles_are_never_read(variant, tmp_path):
    class TouchesAFile:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    pickled = np.array([TouchesAFile()])
    assert scores(variant({"zipped_params": pickled, "history_errs": [], "adam_Wemb_mean": 0.0})) == EXPECTED
    with pytest.raises(UserError, match="Cannot read"):
        scores(variant({"Wemb": pickled}))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"decoder_U": None}, {}, "lacks Nematus parameters: decoder_U"),
        ({"encoder_2_W": np.zeros(3)}, {}, "not implemented here: encoder_2_W"),
        ({"decoder_U": np.zeros((3, 3))}, {}, "shapes"),
        ({"ff_state_W": np.zeros((3, 3))}, {}, "do not make a model"),
        ({"ff_state_b": np.full(16, np.nan)}, {}, "ff_state_b"),
        ({}, {"dictionaries": None}, "dictionaries"),
        ({}, {"dictionaries": ["vocab.src.json", "gone.json"]}, "Put gone.json in"),
        ({}, {"dictionaries": ["en/vocab.src.json", "de/vocab.src.json"]}, "cannot be both"),
    ],
)
def test_a_broken_model_is_explained(variant, arrays, options, message):
    with pytest.raises(UserError, match=message):
        scores(variant(arrays, **options))


@pytest.mark.parametrize("index", range(4))
def test_each_file_is_named_when_cut_short_or_missing(variant, index):
    path = variant()
    file = model_files(path)[index]
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(UserError, match=file.name):
        scores(path)
    file.unlink()
    with pytest.raises(UserError, match=file.name):
        scores(path)


def test_a_folder_holding_an_original_model_points_to_the_file():
    with pytest.raises(UserError, match="a model's file"):
        scores(ORACLE)

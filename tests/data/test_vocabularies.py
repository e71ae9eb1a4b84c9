"""Which tokenizers a corpus gets, and how they treat accents and lengths."""

import json
import re
import unicodedata
from pathlib import Path

import pytest
from prepared import CASES, pairs_of, saved, sentences, split_corpus, words

from nmt.data.config import DataConfig
from nmt.data.prepare import prepare
from nmt.data.text import read_lines
from nmt.data.tokenizers import SentencePieceTokenizer, WhitespaceTokenizer, from_state
from nmt.errors import UserError
from nmt.stored_config import up_to_date

CLEAN = {"source": str(CASES / "clean" / "train.en"), "target": str(CASES / "clean" / "train.de")}
GERMAN = list(read_lines(Path(CLEAN["target"])))
DECOMPOSED = [unicodedata.normalize("NFD", line) for line in GERMAN]


def tokenizers_of(corpus):
    return corpus.source.tokenizer, corpus.target.tokenizer


@pytest.mark.parametrize("tokenizer", ["sentencepiece", "whitespace"])
def test_a_joint_vocabulary_covers_both_languages(tokenizer):
    config = DataConfig(tokenizer=tokenizer, vocab_size=900, **CLEAN)
    apart, joint = prepare(config), prepare(config, joint=True)
    assert joint.source.tokenizer.state() == joint.target.tokenizer.state()
    assert pairs_of(joint) == pairs_of(apart) and joint.fingerprint != apart.fingerprint


def test_one_named_vocabulary_serves_both_sides(tmp_path):
    files = saved(tmp_path, tsv="a\tA\n", target_vocab='{"A": 2, "a": 3}')
    corpus = prepare(DataConfig(**files), joint=True)
    assert (sentences(corpus.source), sentences(corpus.target)) == ([[3, 0]], [[2, 0]])
    assert corpus.notes[0].startswith("The shared vocabulary has 4 entries, which is what target_vocab holds")
    with pytest.raises(UserError, match="model.share_embeddings needs one vocabulary"):
        prepare(DataConfig(**files, **saved(tmp_path, source_vocab='{"a": 2}')), joint=True)


def test_a_models_tokenizers_replace_learning_and_key_the_cache(tmp_path):
    config = DataConfig(**saved(tmp_path, tsv="a b\tA\n"))
    for order, ids in ((["a", "b"], [2, 3, 0]), (["b", "a"], [3, 2, 0])):
        given = WhitespaceTokenizer(["eos", "UNK", *order]), WhitespaceTokenizer(["eos", "UNK", "A"])
        corpus = prepare(config, tokenizers=given)
        assert (sentences(corpus.source), corpus.notes) == ([ids], [])
        assert [each.state() for each in tokenizers_of(corpus)] == [each.state() for each in given]


def test_synthetic_text_is_drawn_from_a_models_tokenizers():
    source, target = (WhitespaceTokenizer(list("abcdefgh"[:size])) for size in (5, 8))
    target.banned_ids = (7,)
    corpus = prepare(DataConfig(), tokenizers=(source, target))
    assert tokenizers_of(corpus) == (source, target)
    assert (corpus.source.ids.max(), corpus.target.ids.max()) == (4, 6)


def test_a_setting_may_repeat_the_models_tokenizers_but_not_contradict_them(tmp_path):
    given = tokenizers_of(first := prepare(DataConfig(vocab_size=150, **CLEAN)))
    files = saved(tmp_path, source_model=given[0].model, target_model=given[0].model, target_vocab='{"a": 2}')
    agreeing = {"tokenizer": "sentencepiece", "vocab_size": 150, "source_model": files.pop("source_model")}
    assert prepare(DataConfig(**CLEAN, **agreeing), tokenizers=given).fingerprint == first.fingerprint
    for key, value in (files | {"tokenizer": "whitespace", "vocab_size": 200}).items():
        with pytest.raises(UserError, match=f"data.{key}=.* contradicts the model"):
            prepare(DataConfig(**CLEAN, **{key: value}), tokenizers=given)


def test_the_markers_of_later_nematus_vocabularies(tmp_path):
    vocab = json.dumps({"<EOS>": 0, "<GO>": 1, "<UNK>": 2, "a": 3})
    corpus = split_corpus(**saved(tmp_path, tsv="a new <UNK> <EOS>\tA\n", source_vocab=vocab))
    assert sentences(corpus.source) == [[3, 1, 1, 1, 0]] and corpus.source.tokenizer.vocab_size == 4


@pytest.mark.parametrize("learnt_from", [GERMAN, DECOMPOSED])
def test_text_is_brought_into_the_form_of_the_vocabulary(learnt_from):
    listed = WhitespaceTokenizer(["eos", "UNK", *sorted(set(" ".join(learnt_from).split()))])
    for tokenizer in map(from_state, (listed.state(), SentencePieceTokenizer.train(learnt_from, 200).state())):
        assert tokenizer.encode(GERMAN) == tokenizer.encode(DECOMPOSED)
        assert tokenizer.decode(tokenizer.encode(GERMAN)) == learnt_from


def test_a_vocabulary_that_mixes_both_forms_keeps_all_its_words():
    mixed = ["Bär", "Ba\u0308r", "\u09df"]  # the Bengali letter is in neither form
    assert WhitespaceTokenizer(["eos", "UNK", *mixed]).encode([" ".join(mixed)]) == [[2, 3, 4, 0]]


OLD_TSV = 'en\tde\r\n"A ""b"""\tBa\u0308r <UNK>\t0.5\r\n\r\n' + "".join(
    f"The cat {i}\t{line}\r\n" for i, line in enumerate(GERMAN)
)
OLD_FILES = {
    "tsv": {"tsv": OLD_TSV},
    "nfd": {"source": "\n".join(GERMAN), "target": "\n".join(DECOMPOSED[:1] + GERMAN[1:])},
    "markers": {"tsv": OLD_TSV, "target_vocab": '{"<EOS>": 0, "<GO>": 1, "<UNK>": 2, "Bär": 3}'},
}


@pytest.mark.parametrize(
    ("case", "fingerprint"), [("tsv", "74329f682d9feb56"), ("nfd", "91a6c3c511a6231c"), ("markers", "181eee93783ad480")]
)
def test_a_run_of_release_0_2_0_keeps_its_fingerprint(tmp_path, monkeypatch, case, fingerprint):
    """The fingerprints were computed by that release."""
    monkeypatch.setattr("nmt.data.vocabulary.SAMPLE_CHARACTERS", 1500)
    stored = saved(tmp_path, **OLD_FILES[case]) | {"vocab_size": 1000, "source_language": "en", "target_language": "de"}
    config = DataConfig(**up_to_date({"data": stored})["data"])
    assert prepare(config).fingerprint == fingerprint != prepare(DataConfig(**stored)).fingerprint
    assert config.languages == (None, None)


def test_many_long_pairs_are_told_the_length_that_keeps_them(tmp_path):
    rows = "a\tA\n" * 90 + "a b c\tA\n" * 9 + "a\t" + "A " * 20
    assert "data.max_length=21 would keep them all, and 4 nine in ten" in words(tmp_path, 3, tsv=rows).notes[0]
    assert "too long" not in words(tmp_path, 4, tsv=rows).notes[0]


def test_a_corpus_of_only_very_long_lines(tmp_path):
    files = saved(tmp_path, source=" ".join(GERMAN * 4), target=" ".join(GERMAN * 4))
    with pytest.raises(UserError, match="No usable pair.*1 too long") as error:
        prepare(DataConfig(**files))
    assert len(prepare(DataConfig(max_length=int(re.search(r"max_length=(\d+)", str(error.value))[1]), **files))) == 1

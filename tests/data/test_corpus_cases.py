"""The model-written corpora in tests/corpus_cases, each saved as people do."""

import json
import re

import pytest
from prepared import CASES, pairs_of

from nmt.data.config import DataConfig
from nmt.data.prepare import prepare
from nmt.data.text import read_lines
from nmt.errors import UserError
from nmt.inference import metrics


def case_config(case, **settings):
    keys = {".en": "source", ".de": "target", ".zh": "target", ".tsv": "tsv", ".tar": "tsv"}
    files = {keys[path.suffixes[0]]: path.name for path in (CASES / case).glob("train.*")}
    files |= {f"test_{keys[path.suffixes[0]]}": path.name for path in (CASES / case).glob("test.*")}
    paths = {key: str(CASES / case / name) for key, name in (files | settings).items() if key in DataConfig.path_keys}
    return DataConfig(**settings | paths)


@pytest.mark.parametrize("tokenizer", [None, "whitespace"])
@pytest.mark.parametrize("case", sorted(path.parent.name for path in CASES.glob("*/expect.json")))
def test_training_pairs(case, tokenizer):
    expected = json.loads((CASES / case / "expect.json").read_bytes())
    config = case_config(case, tokenizer=tokenizer, **expected.get("settings", {}))
    if "error_mentions" in expected:
        with pytest.raises(UserError) as error:
            prepare(config)
        assert all(mention in str(error.value) for mention in expected["error_mentions"])
        return
    corpus = prepare(config)
    found = pairs_of(corpus)
    assert (len(found), found[0], found[-1]) == (expected["pairs"], expected["first_pair"], expected["last_pair"])
    assert expected.get("contains_pair", found[0]) in found
    assert sum(corpus.dropped.values()) == (40 - len(corpus) if case == "blank_one_side" else 0)
    assert (corpus.source.ids == 0).sum() == (corpus.target.ids == 0).sum() == len(corpus)


def test_the_fingerprint_follows_the_text_and_not_its_form():
    def fingerprint(case, **settings):
        return prepare(case_config(case, **settings)).fingerprint

    same = {fingerprint(case) for case in ("clean", "bom", "crlf", "gzip", "inner_separators")}
    assert same == {fingerprint("latin1", encoding="latin-1")}
    others = {fingerprint("special_tokens"), fingerprint("clean", vocab_size=200), fingerprint("clean", max_length=9)}
    assert len(same | others) == 4


@pytest.mark.parametrize(
    ("case", "value", "signature"),
    [
        ("bleu_on_bpe", 69.32, "tok:13a"),
        ("bleu_unspaced", 78.00, "tok:zh"),
        ("nfd_text", 100, "tok:13a"),
        ("tab_references", 100, "nrefs:2"),
    ],
)
def test_bleu(case, value, signature):
    config = case_config(case)
    translations = list(read_lines(next((CASES / case).glob("hypothesis.*"))))
    for references in (list(read_lines(config.path("test_target"))), prepare(config).test.references):
        score = metrics.bleu(translations, references)
        assert round(score.value, 2) == value and signature in score.signature
        assert (metrics.chrf(translations, references).value == 100) == (value == 100)


def test_held_out_pairs_in_the_training_text_are_counted():
    notes = prepare(case_config("held_out_in_train")).notes
    assert any(note.startswith("6 of the 8 test pairs are also in the training text") for note in notes)


def test_an_sgml_test_set_has_no_tags():
    test = prepare(case_config("sgml_test_set")).test
    assert test.sources == list(read_lines(CASES / "nfd_text" / "test.en"))
    assert test.targets == list(read_lines(CASES / "nfd_text" / "hypothesis.de"))


@pytest.mark.parametrize(("case", "size"), [("vocab_below_characters", 500), ("clean", 3), ("clean", 10)])
def test_too_small_a_vocabulary_is_told_the_least_that_works(case, size):
    def advised(vocab_size):
        with pytest.raises(UserError, match=f"data.vocab_size={vocab_size} is too small") as error:
            prepare(case_config(case, vocab_size=vocab_size, max_length=100))
        return int(re.search(r"=(\d+) is the least", str(error.value))[1])

    least = advised(size)
    assert advised(least - 1) == least and (least == 1459 or case == "clean")
    assert len(prepare(case_config(case, vocab_size=least, max_length=100))) == 40

import gzip
import json
import runpy
import shutil
import threading
from functools import partial
from hashlib import sha256
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf
from prepared import CASES, pairs_of, saved, sentences, words

from nmt.data import multi30k, pairs, vocabulary
from nmt.data.config import DataConfig
from nmt.data.formats import Reading
from nmt.data.held_out import read_held_out
from nmt.data.prepare import prepare
from nmt.data.tokenizers import SentencePieceTokenizer
from nmt.errors import UserError

ROOT = Path(__file__).parents[2]
EN, DE, TSV = (str(CASES / name) for name in ("clean/train.en", "clean/train.de", "tsv_quotes/train.tsv"))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    kept=st.lists(st.tuples(st.booleans(), st.booleans()), max_size=8),
    blank=st.sampled_from(["", " ", "\r", "\u200b"]),
    endings=st.tuples(*[st.sampled_from(["", "\n", "\r\n", "\n\n \n"])] * 2),
    chunk=st.integers(1, 200),
)
def test_pairs_stay_aligned(tmp_path_factory, kept, blank, endings, chunk):
    kept = [*kept, (True, True)]
    folder = tmp_path_factory.getbasetemp()
    texts = {
        key: "\n".join(f"{key}{i}" if row[side] else blank for i, row in enumerate(kept)) + endings[side]
        for side, key in enumerate(("source", "target"))
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pairs, "CHUNK_CHARACTERS", chunk)
        source, target = map(Path, saved(folder, **texts).values())
        parts = [pairs.TextFiles(source, [target])]
        training = pairs.parse([row for rows in pairs.ParallelText(parts, Reading()).chunks("") for row in rows])
    for found in (training, read_held_out(parts, Reading())[0]):
        assert found.sources == [f"source{i}" for i, row in enumerate(kept) if all(row)]
        assert found.targets == [f"target{i}" for i, row in enumerate(kept) if all(row)]


def test_blank_lines_at_the_end_do_not_hide_a_missing_line(tmp_path):
    with pytest.raises(UserError, match="has 3 lines but .* has 2"):
        words(tmp_path, source="a\nb\nc\n", target="A\nC\n\n\n")
    assert "misaligned" in words(tmp_path, source="a\nb\nc\n", target="A\nC\n\n").notes[0]


def test_dropped_pairs_are_counted_by_reason(tmp_path):
    corpus = words(tmp_path, max_length=3, tsv="title\na b\tA\t0.9\n\n\tB\na\tA B C\nb\tB\n\t\n\n")
    assert pairs_of(corpus) == [["a b", "A"], ["b", "B"]]
    assert corpus.dropped == {"no tab": 1, "empty": 2, "too long": 1}
    assert (corpus.source.longest, corpus.target.longest) == (3, 2)
    assert "Columns after the first 2 were ignored on 1 TSV lines, from line 2" in corpus.notes[0]
    assert "1 TSV lines have no tab" in corpus.notes[1]
    assert "33.3% of the pairs were dropped as too long" in corpus.notes[2]
    assert "source vocabulary has 4 entries" in corpus.notes[3]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"source": "", "target": ""}, "the text is empty"),
        ({"tsv": "a,A\nb,B\n"}, "2 no tab"),
        ({"tsv": "a " * 50 + "\tA\n"}, "1 too long.*data.max_length"),
        ({"tsv": "a\tA\n", "test_source": "a\nb\n", "test_target": "A\n"}, "test_source has 2 lines"),
    ],
)
def test_unusable_corpora(tmp_path, texts, message):
    with pytest.raises(UserError, match=message):
        words(tmp_path, **texts)


def test_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(pairs, "MAX_LINES", 10)
    with pytest.raises(UserError, match="over the limit of 10 lines"):
        words(tmp_path, tsv="a\tA\n" + "\n" * 10)


def test_held_out_sets_keep_long_pairs(tmp_path):
    corpus = words(tmp_path, max_length=2, tsv="a\tA\n", valid_tsv="a b c\tA B C\nd\t\n")
    assert (corpus.valid.sources, corpus.valid.targets, corpus.test) == (["a b c"], ["A B C"], None)
    assert "Validation set: Pairs left out: 1 empty." in corpus.notes


def test_ids_beyond_16_bits_and_a_vocabulary_for_one_side(tmp_path):
    files = saved(tmp_path, tsv="a b\tA\n", source_vocab='{"a": 70000}')
    corpus = prepare(DataConfig(vocab_size=80000, **files))
    assert (sentences(corpus.source), sentences(corpus.target)) == ([[70000, 1, 0]], [[2, 0]])
    assert "33.3% of the source tokens are unknown to the vocabulary." in corpus.notes


def test_an_existing_model_is_used(tmp_path):
    model = prepare(DataConfig(source=EN, target=DE, vocab_size=150)).source.tokenizer.state()["model"]
    (tmp_path / "en.model").write_bytes(model)
    corpus = prepare(DataConfig(source=EN, target=DE, vocab_size=100, source_model=str(tmp_path / "en.model")))
    assert (corpus.source.tokenizer.vocab_size, corpus.target.tokenizer.vocab_size) == (150, 100)
    assert "150 entries, which is what en.model holds" in corpus.notes[-1]


@pytest.mark.parametrize("vocab_size", [100, 1000])
def test_characters_outside_the_sample(tmp_path, monkeypatch, vocab_size):
    monkeypatch.setattr(vocabulary, "SAMPLE_PAIRS", 5)
    rows = [[f"cat {chr(0x732B + i)}", "Katze"] for i in range(60)]
    corpus = prepare(DataConfig(vocab_size=vocab_size, **saved(tmp_path, tsv="\n".join(map("\t".join, rows)))))
    if vocab_size == 1000:
        assert pairs_of(corpus) == rows
    else:
        assert "source tokens are unknown" in corpus.notes[0]


def test_text_without_spaces_gets_a_smaller_sample(tmp_path, monkeypatch):
    sizes, train = set(), SentencePieceTokenizer.train
    monkeypatch.setattr(vocabulary, "SAMPLE_WORD_CHARACTERS", 150)
    monkeypatch.setattr(
        SentencePieceTokenizer, "train", lambda text, vocab_size: sizes.add(len(text)) or train(text, vocab_size)
    )
    prepare(DataConfig(**saved(tmp_path, tsv="".join(f"猫和狗{i:02}\tcat and dog\n" for i in range(100)))))
    assert sizes == {25, 100}


def test_frequent_words_survive_the_bound_on_counting(tmp_path, monkeypatch):
    monkeypatch.setattr(vocabulary, "MAX_COUNTED_WORDS", 10)
    monkeypatch.setattr(pairs, "CHUNK_CHARACTERS", 200)
    files = saved(tmp_path, tsv="".join(f"r{i} the the of\tA\n" for i in range(100)))
    corpus = prepare(DataConfig(tokenizer="whitespace", vocab_size=4, **files))
    assert corpus.source.tokenizer.pieces([2, 3]) == ["the", "of"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"name": "wmt"}, "data.name must be one of"),
        ({"tokenizer": "bpe"}, "data.tokenizer must be one of"),
        ({"vocab_size": 0}, "data.vocab_size"),
        ({"max_length": 1}, "data.max_length"),
        ({"encoding": "utf-9"}, "data.encoding"),
        ({"source": "absent.en", "target": DE}, "data.source: absent.en does not exist"),
        ({"tsv": str(CASES)}, "is not a regular file"),
        ({"source": EN}, "given together"),
        ({"tsv": TSV, "test_target": DE}, "data.test_source and data.test_target"),
        ({"source": EN, "target": DE, "tsv": TSV}, "not both"),
        ({"valid_tsv": TSV}, "data.valid_tsv needs text"),
        ({"root": str(CASES)}, "needs data=multi30k"),
        ({"name": "multi30k", "target_language": "cs"}, "en, de, fr"),
        ({"name": "sample", "target_language": "en"}, "both en"),
        ({"tsv": TSV, "source_vocab": EN, "source_model": EN}, "not both"),
        ({"tsv": TSV, "source_vocab": EN, "tokenizer": "sentencepiece"}, "lists whitespace tokens"),
        ({"tsv": TSV, "target_model": EN, "tokenizer": "whitespace"}, "is a sentencepiece model"),
    ],
)
def test_bad_settings(keys, message):
    with pytest.raises(UserError, match=message):
        DataConfig(**keys).validate()


def test_absolute_paths_work_from_elsewhere(tmp_path, monkeypatch):
    config = DataConfig(source="train.en", target="train.de")
    monkeypatch.chdir(CASES / "clean")
    config.make_paths_absolute()
    monkeypatch.chdir(tmp_path)
    assert len(prepare(config)) == 40


def test_files_replace_a_named_corpus():
    corpus = prepare(DataConfig(name="sample", tsv=TSV))
    assert (corpus.name, len(corpus), corpus.test) == ("train.tsv", 40, None)
    assert "replace data=sample" in corpus.notes[0]


def europarl(corpora):
    names = {"source": "corpus.en", "target": "corpus.de"}
    names |= {"source_vocab": "vocab.en.json", "target_vocab": "vocab.de.json"}
    return prepare(DataConfig(**{key: str(corpora / "europarl1k" / name) for key, name in names.items()}))


def test_europarl_gets_the_ids_of_nematus(corpora):
    def ids(language):
        vocab = json.loads((corpora / "europarl1k" / f"vocab.{language}.json").read_bytes())
        lines = (corpora / "europarl1k" / f"corpus.{language}").read_bytes().decode().split("\n")[:-1]
        return [[vocab[word] if vocab[word] < 30000 else 1 for word in line.split()] + [0] for line in lines]

    corpus = europarl(corpora)
    expected = [pair for pair in zip(ids("en"), ids("de"), strict=True) if max(map(len, pair)) <= 50]
    assert list(zip(sentences(corpus.source), sentences(corpus.target), strict=True)) == expected
    assert (len(corpus), corpus.source.tokenizer.vocab_size, corpus.target.tokenizer.vocab_size) == (841, 30000, 30000)


def test_synthetic_lengths_are_those_of_europarl():
    """The expected values were measured on the 841 pairs of Nematus's speed test."""
    corpus = prepare(DataConfig())
    lengths = np.diff([corpus.source.offsets, corpus.target.offsets])
    assert lengths.mean(1) == pytest.approx([25.33, 24.29], rel=0.015)
    assert lengths.std(1) == pytest.approx([11.18, 10.90], rel=0.03)
    assert np.corrcoef(lengths)[0, 1] == pytest.approx(0.91, abs=0.02)
    for batch_size, longest in ((40, [35.90, 25.42]), (256, [36.76, 25.45])):
        pools = [lengths[:, i : i + 20 * batch_size] for i in range(0, 45_000, 20 * batch_size)]
        batches = np.hstack([pool[:, np.lexsort(pool)] for pool in pools]).reshape(2, -1, batch_size)
        assert batches.max(2).mean(1) == pytest.approx(longest, rel=0.015)


@pytest.mark.parametrize(("vocab_size", "max_length"), [(30000, 50), (3, 2), (100, 200)])
def test_synthetic_corpus(vocab_size, max_length):
    config = DataConfig(vocab_size=vocab_size, max_length=max_length)
    corpus = prepare(config)
    assert "synthetic" in corpus.notes[0]
    assert corpus.fingerprint == prepare(config).fingerprint != prepare(DataConfig(max_length=9)).fingerprint
    for side in (corpus.source, corpus.target):
        lengths, counts = np.diff(side.offsets), np.bincount(side.ids)
        assert side.longest == lengths.max() == max_length and lengths.min() >= 2
        assert lengths.mean() == pytest.approx(max(2, max_length / 2), rel=0.04)
        assert np.array_equal(np.flatnonzero(side.ids == 0) + 1, side.offsets[1:])
        assert len(counts) == side.tokenizer.vocab_size == vocab_size
        if vocab_size == 30000:  # Zipf: each decade of ranks is equally likely
            assert counts[11:101].sum() == pytest.approx(counts[1001:10001].sum(), rel=0.02)


def test_the_sample_is_what_its_generator_writes(tmp_path):
    runpy.run_path(str(ROOT / "scripts" / "make_sample.py"))["main"](tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {path.name for path in ROOT.glob("data/sample/*.[de][en]")}
    for path in tmp_path.iterdir():
        assert path.read_bytes() == (ROOT / "data" / "sample" / path.name).read_bytes()


def test_the_sample_holds_its_test_sentences_out():
    corpus = prepare(DataConfig(**OmegaConf.load(ROOT / "conf" / "data" / "sample.yaml")))
    sources, targets = map(set, zip(*pairs_of(corpus), strict=True))
    held_out = corpus.valid.sources + corpus.test.sources
    assert len(sources | set(held_out)) == len(corpus) + len(held_out)
    assert not targets & {*corpus.valid.targets, *corpus.test.targets}
    assert len(corpus.notes) == 1 and "generated" in corpus.notes[0]


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A local server in place of Multi30k's home, and the folder that it serves."""
    folder = tmp_path / "served"
    folder.mkdir()
    for name in multi30k.SHA256:
        shutil.copy(CASES / "gzip" / ("train.en.gz" if ".en" in name else "train.de.gz"), folder / name)
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    monkeypatch.setenv("NMT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(multi30k, "URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setattr(multi30k, "SHA256", {p.name: sha256(p.read_bytes()).hexdigest() for p in folder.iterdir()})
    yield folder
    server.shutdown()
    server.server_close()


def test_multi30k_downloads_once_and_repairs_damage(home, tmp_path):
    config = DataConfig(name="multi30k", source_language="fr", target_language="en")
    first = prepare(config)
    assert (first.name, len(first), len(first.test.targets)) == ("multi30k fr-en", 40, 40)
    assert first.valid.targets[0] == "The baker opens her shop before sunrise."
    (tmp_path / "cache" / "multi30k" / "train.en.gz").write_bytes(b"damaged")
    (home / "train.fr.gz").unlink()
    assert prepare(config).fingerprint == first.fingerprint


def test_multi30k_refuses_a_bad_download(home, tmp_path):
    (home / "train.en.gz").write_bytes(b"<html>Sign in</html>")
    with pytest.raises(UserError, match="train.en.gz has the wrong checksum.*data.root"):
        prepare(DataConfig(name="multi30k"))
    (home / "train.en.gz").unlink()
    with pytest.raises(UserError, match="404.*data.root"):
        prepare(DataConfig(name="multi30k"))
    assert not list(tmp_path.glob("cache/multi30k/*"))


def test_multi30k_from_a_folder(home):
    config = DataConfig(name="multi30k", root=str(home))
    (home / "val.de").write_bytes(gzip.decompress((home / "val.de.gz").read_bytes()))
    (home / "val.de.gz").unlink()
    assert prepare(config).notes[0].endswith("(unpacked or changed): val.de.")
    (home / "val.de").unlink()
    with pytest.raises(UserError, match="holds no val.de.gz"):
        prepare(config)


def test_real_multi30k(corpora):
    corpus = prepare(DataConfig(name="multi30k", root=str(corpora / "multi30k"), vocab_size=4000, max_length=100))
    assert (len(corpus), len(corpus.valid.sources), len(corpus.test.sources), corpus.notes) == (29000, 1014, 1000, [])
    assert corpus.target.tokenizer.decode(corpus.target.tokenizer.encode(corpus.test.targets)) == corpus.test.targets
    assert all(multi30k.is_published(corpora / "multi30k" / name) for name in multi30k.SHA256)

import io
import json
from collections import Counter
from pathlib import Path

import pytest
import sentencepiece
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nmt.data.text import composed, one_line, read_lines
from nmt.data.tokenizers import NONCHARACTER, SentencePieceTokenizer, WhitespaceTokenizer, from_state
from nmt.errors import UserError

TEXT = list(read_lines(Path(__file__).parents[1] / "corpus_cases" / "special_tokens" / "train.de"))
MARKERS = "eos UNK </s> <s> <unk> <pad> <0x0A>"


@pytest.fixture(scope="module")
def learnt():
    return from_state(SentencePieceTokenizer.train(TEXT, 1000).state())


@settings(derandomize=True, deadline=None, max_examples=200)
@given(line=st.text(st.characters(codec="utf-8", exclude_characters=NONCHARACTER)).map(one_line))
@example(line=MARKERS)
@example(line=" 5 m² und ½ l,  ﬁn\tde\xa0猫 ")
@example(line="▁schon ▁zer legt▁")
def test_any_text_comes_back_exactly(learnt, line):
    [ids] = learnt.encode([line])
    assert ids[-1] == 0 and min(ids[:-1], default=2) >= 2
    assert learnt.decode([[*ids, 5, 6]]) == [composed(line)]


def test_a_small_vocabulary_covers_its_own_text():
    tokenizer = SentencePieceTokenizer.train(TEXT, 120)
    assert tokenizer.vocab_size == 120
    assert tokenizer.decode(tokenizer.encode(TEXT)) == TEXT


def test_no_output_holds_a_line_break(learnt):
    pieces = learnt.pieces(list(range(learnt.vocab_size)))
    assert learnt.decode([[pieces.index(piece) for piece in ("a", "<0x0A>", "<0x0D>", "b")]]) == ["a  b"]


@pytest.mark.parametrize(
    ("special", "size"),
    [({}, 100), ({"pad_id": 0, "bos_id": 1, "unk_id": 7, "eos_id": 3}, 100), ({"eos_id": -1}, 101)],
)
def test_foreign_models_are_renumbered(special, size):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT), model_writer=model, vocab_size=100, minloglevel=2, **special
    )
    theirs = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    ours = from_state(SentencePieceTokenizer(model.getvalue()).state())
    ids, unknown, markers = ours.encode([TEXT[0], "猫", MARKERS])
    assert ours.vocab_size == size
    assert ours.pieces(ids) == [*theirs.encode(TEXT[0], out_type=str), "</s>"]
    assert ours.decode([ids, [0], []]) == [TEXT[0], "", ""]
    assert unknown[-2:] == [1, 0]
    assert markers.count(0) == 1


@pytest.mark.parametrize("content", [b"", b"the\t-3.1\n"])
def test_not_a_model(tmp_path, content):
    (tmp_path / "a.vocab").write_bytes(content)
    with pytest.raises(UserError, match="a.vocab as a sentencepiece model"):
        SentencePieceTokenizer.from_file(tmp_path / "a.vocab")


def test_nematus_vocabulary(tmp_path):
    path = tmp_path / "vocab.json"
    path.write_text(json.dumps({"eos": 0, "UNK": 1, "the": 2, "Bär": 4, "rare": 5}), "utf-8-sig")
    tokenizer = from_state(WhitespaceTokenizer.from_nematus_json(path, 5).state())
    assert tokenizer.vocab_size == 5
    assert tokenizer.encode(["the  Bär rare eos UNK </s>", ""]) == [[2, 4, 1, 1, 1, 1, 0], [0]]
    assert tokenizer.decode([[2, 3, 4, 9, 0, 2]]) == ["the UNK Bär UNK"]
    assert WhitespaceTokenizer.from_nematus_json(path, 30000).vocab_size == 6


@pytest.mark.parametrize("content", ["", "the 12", "[]", "{}", '{"a": "2"}', '{"a": -1}', '{"a": 2, "b": 2}'])
def test_not_a_nematus_vocabulary(tmp_path, content):
    (tmp_path / "vocab.json").write_text(content)
    with pytest.raises(UserError, match="vocab.json"):
        WhitespaceTokenizer.from_nematus_json(tmp_path / "vocab.json", 10)


def test_counted_words_are_ranked_and_markers_are_words():
    tokenizer = WhitespaceTokenizer.from_counts(Counter({"c": 1, "b": 1, "eos": 5, "UNK": 2}), 5)
    assert tokenizer.encode(["eos UNK b c"]) == [[2, 3, 4, 1, 0]]


def test_unknown_state():
    with pytest.raises(UserError, match="wordpiece"):
        from_state({"kind": "wordpiece"})

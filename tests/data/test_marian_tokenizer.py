import json
import random
from pathlib import Path

import pytest

from nmt.data.marian_tokenizer import MarianTokenizer
from nmt.data.text import read_lines
from nmt.data.tokenizers import from_state

ORACLE = Path(__file__).parents[1] / "oracle" / "marian"
ODD_LINES = ["", " ", ">>deu<< The dog", ">>deu<<The", ">>xyz<< a", "a >>deu<<", ">><< a", ">>deu", "猫猫 ﬁ ½  ▁Bär "]
ODD_LINES += ["<unk>", "a <unk> b<unk><unk>>>deu<< c", "Ba\u0308r <s>"]


@pytest.fixture(scope="module")
def pieces():
    """The oracle's, made multilingual."""
    ids = json.loads((ORACLE / "vocab.json").read_bytes())
    *words, pad = sorted(ids, key=ids.get)
    return [*words, ">>deu<<", pad]


def ours(side, pieces):
    return from_state(MarianTokenizer((ORACLE / f"{side}.spm").read_bytes(), pieces).state())


@pytest.mark.filterwarnings("ignore:Recommended")
def test_ids_and_text_are_those_of_transformers(pieces, tmp_path):
    transformers = pytest.importorskip("transformers")
    (tmp_path / "vocab.json").write_text(json.dumps({piece: i for i, piece in enumerate(pieces)}))
    theirs = transformers.MarianTokenizer(
        str(ORACLE / "source.spm"), str(ORACLE / "target.spm"), str(tmp_path / "vocab.json")
    )
    lines = [*read_lines(ORACLE / "source.txt"), *read_lines(ORACLE / "target.txt"), *ODD_LINES]
    assert ours("source", pieces).encode(lines) == theirs(lines).input_ids
    assert ours("target", pieces).encode(lines) == theirs(text_target=lines).input_ids
    draw = random.Random(0)
    outputs = [[*draw.choices(range(1, len(pieces)), k=draw.randrange(12)), 0] for _ in range(500)]
    assert ours("target", pieces).decode(outputs) == theirs.batch_decode(outputs, skip_special_tokens=True)


def test_no_text_is_eos_or_pad(pieces):
    tokenizer = ours("source", pieces)
    assert tokenizer.banned_ids == (pieces.index("<pad>"),)
    for *ids, end in tokenizer.encode(["</s>", "<pad>", "a </s> <pad> b"]):
        assert end == 0 and ids and not {0, *tokenizer.banned_ids} & set(ids)
    assert tokenizer.encode([">>deu<< a"])[0][0] == pieces.index(">>deu<<")

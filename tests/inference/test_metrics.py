"""The sentences are model-written."""

import json
import subprocess
import sys

import pytest

from nmt.errors import UserError
from nmt.inference import metrics

TEXTS = {  # a translation, its reference, and the tokeniser that suits them
    "de": ("Der Hund läuft durch den Park.", "Der Hund läuft durch einen Park.", "13a"),
    "ru": ("Собака бежит по парку утром.", "Собака бежит по парку вечером.", "13a"),
    "zh-TW": ("我的 iPhone 在桌子上。", "我的 iPhone 在椅子上。", "zh"),
    "jpn": ("犬が公園を走っている。", "猫が公園を走っている。", "char"),
    "ko": ("개가 공원에서 달린다.", "고양이가 공원에서 달린다.", "char"),
    "th": ("สุนัขวิ่งในสวน", "แมววิ่งในสวน", "char"),
}


@pytest.mark.parametrize("language", TEXTS)
def test_the_tokeniser_follows_the_language_or_the_script(language):
    translation, reference, tokenizer = TEXTS[language]
    score = metrics.bleu([translation], [reference])
    assert score == metrics.bleu([translation], [reference], language) and 30 < score.value < 100
    assert f"tok:{tokenizer}|" in score.signature
    assert "tok:intl" in metrics.bleu([translation], [reference], language, "intl").signature


def test_a_quoted_name_does_not_change_the_script():
    assert "tok:13a" in metrics.bleu(["Yes"], ["The train to Beijing (北京) leaves at noon."]).signature
    assert "tok:zh" in metrics.bleu(["Yes"], ["The train leaves at noon."], "cmn").signature


@pytest.mark.parametrize("language", ["de", "zh-TW", "jpn"])
def test_scores_are_those_of_sacrebleus_command(tmp_path, language):
    translation, reference, tokenizer = TEXTS[language]
    files = {
        "out": [translation, reference, ""],
        "a": [reference, translation[3:], "x"],
        "b": [translation[:-4], "", "y"],
    }
    for name, lines in files.items():
        (tmp_path / name).write_bytes("".join(f"{line}\n" for line in lines).encode())
    command = [sys.executable, "-m", "sacrebleu", *f"a b -i out -m bleu chrf -w 6 -tok {tokenizer}".split()]
    printed = json.loads(subprocess.check_output(command, cwd=tmp_path))
    for metric, theirs in zip((metrics.bleu, metrics.chrf), printed, strict=True):
        value, signature = metric(files["out"], [files["a"], files["b"]])
        assert (round(value, 6), signature) == (theirs["score"], theirs["signature"])


def test_a_stray_tab_is_text():
    lines = ["a b c d", "a b\tc d", "e f g h"]
    score = metrics.bleu(lines, lines)
    assert score.value == pytest.approx(100) and "nrefs:1" in score.signature


@pytest.mark.parametrize("metric", [metrics.bleu, metrics.chrf])
@pytest.mark.parametrize("references", [[], ["a"], [["a", "b"], ["a"]]])
def test_each_translation_needs_its_references(metric, references):
    with pytest.raises(UserError, match="2 translations against [01] "):
        metric(["a", "b"], references)

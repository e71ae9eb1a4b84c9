import gzip
import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from nmt import Translator
from nmt import translate as translate_command
from nmt.cli import command
from nmt.data.text import read_lines
from nmt.errors import UserError
from nmt.inference.checkpoint import read_checkpoint
from nmt.inference.config import ScoreConfig, TranslateConfig
from nmt.score import score
from nmt.training.checkpoint import save

# Written by the first release and never to be regenerated: a tiny model that has learnt these pairs by heart.
VERSION_1 = Path(__file__).parents[1] / "fixtures" / "checkpoint_v1.pt"
SOURCES = ["The dog runs.", "The cat sleeps in the sun.", "A child reads a book.", "It rains."]
TARGETS = ["Der Hund läuft.", "Die Katze schläft in der Sonne.", "Ein Kind liest ein Buch.", "Es regnet."]
COMMANDS = {"translate": (TranslateConfig, translate_command.translate), "score": (ScoreConfig, score)}


@pytest.fixture(scope="module")
def translator():
    return Translator.load(VERSION_1, "cpu")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder holding a.en, a.de and model.pt, and gives its exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(VERSION_1, "model.pt")
    Path("a.en").write_bytes(text(SOURCES).encode())
    Path("a.de").write_bytes(text(TARGETS).encode())

    def run(line, stdin=b""):
        name, *arguments = line.split()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as stopped:
            command(name, *COMMANDS[name], arguments)
        return stopped.value.code, *capsys.readouterr()

    return run


def text(lines):
    return "".join(f"{line}\n" for line in lines)


def test_a_version_1_checkpoint_still_opens(translator):
    assert translator.translate(SOURCES) == TARGETS


def test_a_triton_that_cannot_build_its_kernels_costs_only_speed(monkeypatch, caplog):
    def unwritable(*_):
        raise PermissionError("no cache")

    monkeypatch.setattr("nmt.inference.translator.why_not_fused", lambda device: None)
    monkeypatch.setattr("nmt.engine.kernels.fused.search.likeliest_words", unwritable)
    assert Translator.load(VERSION_1, "cpu").translate(SOURCES) == TARGETS
    assert "plain kernels, for Triton failed: no cache" in caplog.text


def test_importing_the_package_and_the_commands_leaves_torch_out():
    subprocess.run(
        [sys.executable, "-c", "import sys, nmt.translate, nmt.score; exit('torch' in sys.modules)"], check=True
    )


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("opened", ["fp32", "fp64", "fp16", "bf16"])
@pytest.mark.parametrize("saved", [torch.float16, torch.float64])
def test_any_precision_opens_in_any_other(tmp_path, saved, opened, device):
    checkpoint = read_checkpoint(VERSION_1)
    checkpoint.weights = {name: weight.to(saved) for name, weight in checkpoint.weights.items()}
    save(tmp_path, "last", checkpoint)
    assert Translator.load(tmp_path, device, opened).translate(SOURCES) == TARGETS


def test_weights_that_do_not_fit_their_settings_are_refused(tmp_path):
    checkpoint = read_checkpoint(VERSION_1)
    checkpoint.config["model"]["dim"] += 1
    save(tmp_path, "last", checkpoint)
    with pytest.raises(UserError, match="do not make a model"):
        Translator.load(tmp_path, "cpu")


def test_empty_lines_stay_empty_and_in_place(translator):
    lines = ["", SOURCES[1], " \t", "\u200b", f" {SOURCES[0]}\r\n", ""]
    assert translator.translate(iter(lines)) == ["", TARGETS[1], "", "", TARGETS[0], ""]
    assert translator.translate([""]) == [""]
    assert translator.translate([]) == []


def test_a_long_line_is_translated_sentence_by_sentence(translator, caplog):
    lines = [SOURCES[3], " ".join(SOURCES * 50), SOURCES[0]]
    assert translator.translate(lines) == [TARGETS[3], " ".join(TARGETS * 50), TARGETS[0]]
    assert "1 line(s) had more than 256 tokens" in caplog.text


@pytest.mark.parametrize("letters", [254, 255, 256, 509, 510, 3000])
def test_a_long_line_without_a_break_loses_no_token(translator, letters):
    line = ("ko" * letters)[:letters]
    [ids] = translator.source_tokenizer.encode([line])
    parts = translator._parts(line, ids)
    assert all(1 < len(part) <= 256 and part[-1] == 0 for part in parts)
    assert [token for part in parts for token in part[:-1]] == ids[:-1]


@pytest.mark.parametrize(("max_length", "limit"), [(50, 256), (400, 400), (10**9, 2048)])
def test_lines_are_as_long_as_in_training_within_bounds(tmp_path, max_length, limit):
    checkpoint = read_checkpoint(VERSION_1)
    checkpoint.config["data"]["max_length"] = max_length
    save(tmp_path, "last", checkpoint)
    assert Translator.load(tmp_path, "cpu").max_tokens == limit


def test_scores_prefer_the_right_target(translator):
    right, wrong = translator.score(SOURCES, TARGETS), translator.score(SOURCES, TARGETS[::-1])
    assert 0 < max(right) < 0.5 < min(wrong)


def test_misuse_of_the_api_is_refused(translator):
    with pytest.raises(TypeError, match="list of sentences"):
        translator.translate(SOURCES[0])
    with pytest.raises(UserError, match="beam_size"):
        translator.translate(SOURCES, beam_size=0)
    with pytest.raises(UserError, match="4 sources but 3 targets"):
        translator.score(SOURCES, TARGETS[:3])
    with pytest.raises(UserError, match="Line 2 has 3,001 tokens"):
        translator.score(SOURCES[:2], ["Es", "Es " * 3000])


def test_stdout_holds_translations_and_stderr_the_rest(run, monkeypatch):
    monkeypatch.setattr(translate_command, "CHUNK_LINES", {"cpu": 3, "cuda": 3})
    code, out, err = run("translate checkpoint=model.pt input=a.en reference=a.de")
    assert (code, out) == (0, text(TARGETS))
    assert "Translated 4 line(s) in" in err
    assert "BLEU 100.00  nrefs:1|case:mixed" in err and "chrF 100.00  nrefs:1" in err


def test_stdin_as_windows_saves_it(run):
    stdin = "\ufeffIt rains.\r\n\r\nThe dog\u2028runs.".encode()
    assert run("translate checkpoint=model.pt", stdin)[:2] == (0, text([TARGETS[3], "", TARGETS[0]]))
    assert run("translate checkpoint=model.pt", b"")[:2] == (0, "")


def test_output_goes_through_a_link_and_is_compressed_as_its_name_says(run):
    Path("link").symlink_to("out.de")
    assert run("translate checkpoint=model.pt input=a.en output=link")[:2] == (0, "")
    assert Path("out.de").read_bytes() == text(TARGETS).encode() and Path("link").is_symlink()
    assert run("translate checkpoint=model.pt input=a.en output=out.de.gz")[0] == 0
    assert gzip.decompress(Path("out.de.gz").read_bytes()) == text(TARGETS).encode()


def test_output_named_as_stdout_is_not_replaced(run):
    assert run("translate checkpoint=model.pt input=a.en output=/dev/stdout")[:2] == (0, text(TARGETS))


def test_a_pipe_is_written_to_and_not_replaced(run):
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        assert run("translate checkpoint=model.pt input=a.en output=pipe")[0] == 0
        assert reader.read() == text(TARGETS).encode()


@pytest.mark.parametrize("output", ["a.en", "./a.de", "model.pt", "link"])
def test_output_never_overwrites_an_input(run, output):
    Path("link").symlink_to("a.en")
    before = Path(output).read_bytes()
    code, _, err = run(f"translate checkpoint=model.pt input=a.en reference=a.de output={output}")
    assert code and "would overwrite" in err
    assert Path(output).read_bytes() == before


KEPT = {
    "run/settings.json": b"{}",
    "run/error.log": b"Traceback",
    "run/profile.md": b"| a |",
    "run/.lock": b"",
    "run/events.out.tfevents.1": b"",
    "run/checkpoints/last.pt": VERSION_1.read_bytes(),
    "run/checkpoints/best.pt": None,
    "run/result.json": None,
    "report.csv": b"a,b",
    "marian/config.json": b"{}",
    "marian/README.md": b"A model",
    "marian/source.spm": b"a",
    "copy of a checkpoint": VERSION_1.read_bytes(),
    "packed.gz": gzip.compress(VERSION_1.read_bytes()),
    "elsewhere/vocabulary": b'{\n "eos": 0}',
}


@pytest.mark.parametrize("name", KEPT)
def test_output_never_overwrites_a_part_of_a_run_or_model(run, name):
    for path, content in KEPT.items():
        Path(path).parent.mkdir(exist_ok=True)
        if content is not None:
            Path(path).write_bytes(content)
    Path("link").symlink_to(name)
    code, _, err = run("translate checkpoint=model.pt input=a.en output=link")
    assert code and "overwrite" in err
    assert (Path(name).read_bytes() if Path(name).exists() else None) == KEPT[name]


@pytest.mark.parametrize("name", ["run/test.out", "run/test.de.zst", "elsewhere/out.log"])
def test_output_replaces_an_earlier_translation(run, name):
    Path("run").mkdir()
    Path("run/settings.json").write_text("{}")
    for _ in range(2):
        assert run(f"translate checkpoint=model.pt input=a.en output={name}")[0] == 0
    assert list(read_lines(Path(name))) == TARGETS


@pytest.mark.parametrize(
    ("settings", "signature"),
    [
        ("input=a.en reference=[wrong.de,a.de]", "nrefs:2|case:mixed|eff:no|tok:13a"),
        ("input=a.en reference=*.de target_language=ja", "nrefs:2|case:mixed|eff:no|tok:char"),
        ("input=a.en reference=tabs.tsv bleu_tokenizer=intl", "nrefs:2|case:mixed|eff:no|tok:intl"),
        ("input=[a.en,a.en] reference=[a.de,a.de]", "nrefs:1"),
        ("input=a.xml reference=a.xml", "nrefs:1"),
        ("reference=a.de", "nrefs:1"),
    ],
)
def test_references_in_any_form(run, settings, signature):
    def segments(lines):
        return "".join(f'<seg id="{i}">{line}</seg>' for i, line in enumerate(lines))

    Path("wrong.de").write_bytes(text(TARGETS[::-1]).encode())
    Path("tabs.tsv").write_bytes(text(f"Nein.\t{target}" for target in TARGETS).encode())
    documents = f"<doc><src>{segments(SOURCES[:1])}</src></doc>"  # a test suite, which has no reference
    documents += f"<doc><src>{segments(SOURCES)}</src><ref>{segments(TARGETS)}</ref></doc>"
    Path("a.xml").write_bytes(f"<dataset>{documents}</dataset>".encode())
    code, out, err = run(f"translate checkpoint=model.pt {settings}", f"<srcset>{segments(SOURCES)}</srcset>".encode())
    assert code == 0 and out.endswith(text(TARGETS))
    assert f"BLEU 100.00  {signature}" in err and "chrF 100.00" in err


@pytest.mark.parametrize(
    ("stored", "given", "tokenizer"),
    [
        ({"bleu_tokenizer": "intl"}, "", "intl"),
        ({"target_language": "ja"}, "", "char"),
        ({"bleu_tokenizer": "intl"}, "target_language=zh", "zh"),
    ],
)
def test_bleu_is_tokenised_as_in_the_run_unless_told_otherwise(run, stored, given, tokenizer):
    saved = read_checkpoint(VERSION_1)
    saved.config["data"] |= stored | {"verbatim": False}
    save(Path("run"), "best", saved)
    assert f"tok:{tokenizer}|" in run(f"translate checkpoint=run input=a.en reference=a.de {given}")[2]


def test_decomposed_accents_score_as_composed_ones(translator):
    assert translator.score(SOURCES[:1], ["Der Hund la\u0308uft."]) == translator.score(SOURCES[:1], TARGETS[:1])


def test_a_failure_leaves_an_earlier_output_as_it_was(run):
    Path("model.pt").write_bytes(b"not a checkpoint")
    assert run("translate checkpoint=model.pt input=a.en output=a.de")[0]
    assert Path("a.de").read_bytes() == text(TARGETS).encode()


@pytest.mark.parametrize("padded", ["a.en", "a.de"])
def test_blank_lines_at_the_end_are_no_mismatch(run, padded):
    Path(padded).write_bytes(Path(padded).read_bytes() + b"\n\n")
    code, out, err = run("translate checkpoint=model.pt input=a.en reference=a.de")
    assert code == 0 and "BLEU 100.00" in err
    assert out.count("\n") == Path("a.en").read_bytes().count(b"\n")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("translate input=a.en", "checkpoint=RUN"),
        ("translate checkpoint=nowhere input=a.en", "nowhere does not exist"),
        ("translate checkpoint=model.pt input=nowhere", "Cannot read nowhere"),
        ("translate checkpoint=model.pt input=a.en reference=short", "a.en has 4 lines but short has 3"),
        ("translate checkpoint=model.pt input=short reference=a.de", "short has 3 lines but a.de has 4"),
        ("translate checkpoint=model.pt input=latin1", "Set encoding"),
        ("translate checkpoint=model.pt input=a.en beam_size=0", "beam_size"),
        ("translate checkpoint=model.pt input=a.en precision=fp8", "precision"),
        ("translate checkpoint=model.pt input=a.en output=.", "directory"),
        ("translate checkpoint=model.pt input=a.en reference=", "reference is empty"),
        ("score checkpoint=model.pt source=a.en", "target=FILE"),
        ("score checkpoint=model.pt source=a.en target=short", "short has 3"),
        ("translate checkpoint=model.pt input=a.en reference=[a.de,short]", "a.de has 4 lines but short has 3"),
        ("translate checkpoint=model.pt input=[a.en,a.en] reference=a.de", "name 2 and 1 files"),
        ("translate checkpoint=model.pt input=*.fr", "no file matches"),
        ("translate checkpoint=model.pt input=model.pt", "is an archive"),
        ("translate checkpoint=model.pt input=a.en target_language=Klingon", "a language code"),
        ("translate checkpoint=model.pt input=a.en bleu_tokenizer=moses", "must be one of 13a"),
    ],
)
def test_bad_input_is_refused_before_the_model_is_loaded(run, monkeypatch, line, message):
    monkeypatch.delattr(Translator, "load")
    Path("short").write_bytes(text(TARGETS[:3]).encode())
    Path("latin1").write_bytes(text(TARGETS).encode("latin1"))
    code, out, err = run(line)
    assert code and not out and message in err


def test_score_reproduces_the_original_nematus(run):
    oracle = shutil.copytree(Path(__file__).parents[1] / "oracle" / "checkpoint", Path("oracle"))
    code, out, _ = run(
        "score checkpoint=oracle/model.npz source=oracle/score_source.txt target=oracle/score_target.txt"
    )
    expected = [float(line) for line in (oracle / "scores.txt").read_text().split()]
    assert code == 0 and [float(line) for line in out.splitlines()] == pytest.approx(expected, abs=1e-5, rel=0)

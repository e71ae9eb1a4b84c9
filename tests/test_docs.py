"""Every documented command that needs no GPU or cluster runs as written, but for a shrunken model and grid."""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest
from commands import run_module

from nmt.config import TrainConfig
from nmt.model.families import FAMILIES, keys_of

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TINY = "device=cpu model.dim=8 model.dim_word=8 data.vocab_size=120 data.max_length=30 validation.beam_size=1"
SHRINK = {"train": f"{TINY} max_steps=2 data.root=multi30k", "bench": "device=cpu sizes=[8]"}
NEEDS_A_SHELL = r"[<>|$]|^torchrun|--help|model=custom"  # the last is found because Python searches the current folder


def documented_commands():
    for page in PAGES:
        for block in re.findall(r"^```\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M):
            for line in re.findall(r"^(?:python|torchrun) .*-m nmt\.[^#\n]*|^python -m nmt\.[^#\n]*", block, re.M):
                if "cuda" not in line and "slurm" not in line:
                    yield line.strip()


def shell(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": folder, "env": os.environ | {"PATH": path}, "capture_output": True, "text": True}
    return subprocess.run(["bash", "-o", "pipefail", "-c", command], **options)


def shrunken(command):
    extra = SHRINK.get(re.search(r"nmt\.(\w+)", command)[1], "").split()
    extra = [each for each in extra if "root" not in each or ("multi30k" in command and "a.en" not in command)]
    extra = ["max_steps=4"] if "resume=" in command else extra + ["rows=200", "width=4"] * ("row_sparse" in command)
    if "custom" in command or "init_from" in command:  # the model is not ours to shrink
        extra = [each for each in extra if not each.startswith(("model.", "data.vocab_size"))]
        extra += ["data.vocab_size=120"] * ("custom" in command)
    elif "transformer" in command:
        extra = [each for each in extra if "dim_word" not in each]
    swept = re.findall(r"(?<= )([\w.]+=[\w.-]+),[\w.,-]+(?= |$)", command)
    extra += [first for first in swept[1:] if not first.startswith("model.dim=")]  # one list is enough
    extra += ["precision=fp32"] * ("+sweep=" in command)
    extra += ["memory_limit_gb=1"] * ("batch_size=auto" in command)
    replaced = {each.partition("=")[0] for each in extra}
    return " ".join([word for word in command.split() if word.partition("=")[0] not in replaced] + extra)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Everything that the commands name."""
    folder = tmp_path_factory.mktemp("documented")
    shutil.copytree(ROOT / "tests" / "oracle" / "checkpoint", folder, dirs_exist_ok=True)
    shutil.copy(ROOT / "docs" / "examples" / "my_model.py", folder)
    (folder / "multi30k").mkdir()
    lines = {
        side: (ROOT / "data" / "sample" / f"test.{side}").read_text("utf-8").split("\n")[:30] for side in ("en", "de")
    }
    lines = {side: [" ".join(line.split()[:4]) for line in text] for side, text in lines.items()}
    for side, text in (lines | {"fr": lines["de"]}).items():
        for name in ("a", "dev", "test", "corpus", "multi30k/train", "multi30k/val", "multi30k/test_2016_flickr"):
            (folder / f"{name}.{side}").write_text("\n".join(text) + "\n", "utf-8")
        words = ["eos", "UNK", *sorted(set(" ".join(text).split()))]
        (folder / f"vocab.{side}.json").write_text(json.dumps({word: i for i, word in enumerate(words)}))
    train = f"python -m nmt.train {TINY} data.source=a.en data.target=a.de max_steps=2 checkpoint.save=true"
    setup = f"paste a.en a.de | gzip > pairs.tsv.gz && {train} hydra.run.dir=RUN"
    assert shell(setup, folder).returncode == 0
    for name in ("DIR", "DIR1", "DIR2"):
        shutil.copytree(folder / "RUN", folder / name)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("command", dict.fromkeys(documented_commands()))
def test_a_documented_command_runs(files, tmp_path, forking, monkeypatch, command):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    line, code = shrunken(command.replace("checkpoint=my-model", "checkpoint=RUN")), int("fp16_pure" in command)
    if re.search(NEEDS_A_SHELL, line):
        done = shell(line, tmp_path)
        assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
    else:  # which spares it the import of torch
        monkeypatch.chdir(tmp_path)
        assert run_module(*shlex.split(line.removeprefix("python -m "))) == code


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor


def test_every_setting_is_documented():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    for key, value in asdict(TrainConfig()).items():
        for name in [f"{key}.{inner}" for inner in value] if isinstance(value, dict) else [key]:
            assert f"`{name}" in text or name == "data.name", name


def test_every_familys_settings_are_documented():
    page = (ROOT / "docs" / "models.md").read_text(encoding="utf-8")
    assert [key for family in FAMILIES.values() for key in keys_of(family) if f"`model.{key}" not in page] == []


def test_tables_advice_and_pictures_come_from_the_committed_measurements(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    script = runpy.run_path(str(ROOT / "scripts" / "pictures.py"))
    assert [page.name for page in PAGES if script["filled"](text := page.read_text(encoding="utf-8")) != text] == []
    assert {path.stem for path in (ROOT / "docs" / "img").iterdir()} == script["linked_pictures"]()
    assert all(script["PICTURES"][name]() for name in script["linked_pictures"]())


def test_ci_calls_the_readmes_test_command():
    (command,) = re.findall(r"^python3 -m venv .*pytest.*", (ROOT / "README.md").read_text(encoding="utf-8"), re.M)
    assert command in (ROOT / ".ci" / "run").read_text()

import subprocess
import sys
from importlib import metadata

import pytest

import nmt
from nmt.errors import UserError

UNGUARDED_SCRIPT = """
import sys
from concurrent.futures import ThreadPoolExecutor
import nmt

print("started")
tiny = "device=cpu model.dim=8 model.dim_word=6 data.vocab_size=50 data.max_length=6 max_steps=3".split()
record = ThreadPoolExecutor().submit(nmt.run, *tiny, "hydra.run.dir=lone").result()
print(record.status, record.steps, record.folder)
print([each.status for each in nmt.run_sweep(*tiny, "precision=fp16_pure,tf32", "hydra.sweep.dir=sweep")])
print({"torch", "hydra"} & set(sys.modules))
print([(row["folder"], row["parameters"] == record.parameters) for row in nmt.load_results("lone")])
"""


@pytest.mark.slow
def test_a_script_needs_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    expected = ["started", "ok 3 lone", "['nan', 'skipped']", "set()", "[('lone', True)]"]
    assert done.stdout.splitlines() == expected, done.stderr
    assert "sentences/s" in done.stderr and (tmp_path / "sweep" / "report.html").exists()


@pytest.mark.parametrize(("argument", "cause"), [("precision=fp8", "must be one of"), ("+sweep=quick", "run_sweep")])
def test_bad_input_raises(argument, cause):
    with pytest.raises(UserError, match=cause):
        nmt.run(argument)


@pytest.mark.parametrize("function", ["run", "run_sweep", "load_results"])
def test_a_list_in_place_of_arguments_is_explained(function):
    with pytest.raises(UserError, match=rf"Unpack it: nmt.{function}\(\*"):
        getattr(nmt, function)(["max_steps=1"])


def test_the_version_is_the_packages():
    assert nmt.__version__ == metadata.version("nmt-throughput")

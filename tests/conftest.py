import gc
import os
import re
from pathlib import Path

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side, and competing threads are very slow

import torch  # noqa: E402

from nmt.runs.supervisor import Supervisor  # noqa: E402

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is first imported
    import interpreter

    interpreter.speed_up()

CORPORA = os.environ.get("NMT_TEST_CORPORA")
# Slow without a mark: whatever compiles kernels or runs them in the interpreter, going by the test's id.
SLOW_IDS = re.compile(
    r"test_other_gpus\.py|in_an_h100s_tiles|^tests/(engine|model|inference)/.*[\[-](interpreted|triton|stored|recomputed)[\]-]"
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_IDS.search(item.nodeid):
            item.add_marker(pytest.mark.slow)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def shared_card(request):
    """Each worker gives back what a test held."""
    yield
    if request.node.get_closest_marker("gpu") and torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["NMT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def corpora():
    """Third-party corpora, which may not be redistributed."""
    if not CORPORA:
        pytest.skip("set NMT_TEST_CORPORA to a folder holding europarl1k and multi30k")
    return Path(CORPORA)


@pytest.fixture
def forking(monkeypatch):
    """Lone runs fork from the server that has torch loaded, as a sweep's cells do."""
    run = Supervisor.run
    monkeypatch.setattr(Supervisor, "run", lambda self, preload=True: run(self, True))

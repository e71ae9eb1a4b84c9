import os
from pathlib import Path

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side, and competing threads are very slow

import torch  # noqa: E402

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is first imported

CORPORA = Path(os.environ.get("NMT_TEST_CORPORA", Path(__file__).resolve().parents[2] / "shared" / "corpora"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["NMT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def corpora():
    """Third-party corpora, which may not be redistributed."""
    if not CORPORA.is_dir():
        pytest.skip("set NMT_TEST_CORPORA to a folder holding europarl1k and multi30k")
    return CORPORA

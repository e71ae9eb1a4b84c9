import pytest

from nmt.reporting import plots


@pytest.fixture(autouse=True)
def quickly(forking, monkeypatch, tmp_path):
    """No charts are drawn."""
    for chart in ("overview", "trends", "learning"):
        monkeypatch.setattr(plots, chart, lambda *_: [])
    monkeypatch.chdir(tmp_path)

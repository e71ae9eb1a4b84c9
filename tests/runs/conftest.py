import pytest

from nmt.reporting import plots
from nmt.runs import supervisor


@pytest.fixture(autouse=True)
def quickly(monkeypatch, tmp_path):
    """Lone runs fork from the server too, and no charts are drawn."""
    run = supervisor.Supervisor.run
    monkeypatch.setattr(supervisor.Supervisor, "run", lambda self, preload=True: run(self, True))
    for chart in ("overview", "trends", "learning"):
        monkeypatch.setattr(plots, chart, lambda *_: [])
    monkeypatch.chdir(tmp_path)

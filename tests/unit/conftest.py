import contextlib

import hypothesis
import pytest

from sluice.core.remote import agents
from slurm_bridge import archives
from tests.unit.fake_ssh import FakeSshServer

_FAKE_AGENT = b"""
import json, os, sys
def answer(request):
    if "complaint" in request:
        sys.exit(request["complaint"])
    print(json.dumps({"request": request, "archiveBytes": os.path.getsize(sys.argv[0])}))
"""

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def ssh_server(tmp_path):
    with contextlib.closing(FakeSshServer(tmp_path)) as server:
        yield server


@pytest.fixture
def fake_agent(monkeypatch):
    """It only repeats the request. The real one must never act on the machine that tests it."""
    files = {"sluice/__init__.py": b"", "sluice/agent/__init__.py": b""}
    archive = archives.pack([], "sluice.agent.main", {**files, "sluice/agent/main.py": _FAKE_AGENT})
    monkeypatch.setattr(agents, "archive", lambda: archive)

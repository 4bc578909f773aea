import os
import sys
import time

import pytest

from slurm_bridge.slurm import accounts
from tests.unit.slurm_bridge.server.fake_site import ACCOUNT, FakeClock


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    account = accounts.Account(ACCOUNT, os.getuid(), os.getgid(), (), str(tmp_path / "home"))
    monkeypatch.setattr(accounts, "look_up", lambda name: account)
    previous = os.umask(0o077)
    yield tmp_path / "home"
    os.umask(previous)


@pytest.fixture
def clock(monkeypatch):
    """For tests that play through hours, which also cannot wait for the disk."""
    clock = FakeClock()
    for name, module in list(sys.modules.items()):
        if name.startswith("slurm_bridge.") and getattr(module, "time", None) is time:
            monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    return clock

"""The table of actions. Nothing here lets one of them act."""

import contextlib
import json
import subprocess
import sys

import pytest

from sluice.agent import bootstrapping, claims, facts, main, system
from sluice.agent.leases import accounts
from sluice.agent.mesh import main as mesh
from sluice.agent.mesh import records


@pytest.fixture(autouse=True)
def commands(tmp_path, monkeypatch):
    """What would have been run."""
    ran = []

    def run(*argv, **_):
        ran.append(argv)
        return subprocess.CompletedProcess(argv, 0, "", "")

    monkeypatch.setattr(system, "run", run)
    monkeypatch.setattr(claims, "lock", contextlib.nullcontext)
    monkeypatch.setattr(claims, "RUN_FOLDER", tmp_path)
    monkeypatch.setattr(claims, "has_ended", lambda _: False)
    monkeypatch.setattr(facts, "CLAIM_FILE", tmp_path / "claim.json")
    monkeypatch.setattr(mesh.os, "environ", {})
    facts.CLAIM_FILE.write_text(json.dumps({"version": claims.VERSION + 1, "id": "theirs"}))
    return ran


def test_a_newer_releases_claim_is_not_touched():
    with pytest.raises(OSError, match="newer Sluice"):
        main.handle("preview")


def test_a_lease_and_the_mesh_answer_for_themselves(monkeypatch):
    monkeypatch.setattr(accounts, "_make", pytest.fail)
    monkeypatch.setattr(mesh, "_leave", pytest.fail)
    monkeypatch.setattr(records, "load", lambda: {"claim": "theirs"})
    account = {"account": "ann", "uid": 70000, "keys": [], "sudo": False, "expires": "2030-01-01"}
    assert "another claim" in main.handle("open", claim="ours", **account)["error"]
    assert main.handle("lock", claim="ours") == {}
    assert main.handle("join", plan={"claim": "ours"})["reason"] == "ForeignClaim"
    assert main.handle("leave", claim="ours") == {}


def test_a_bootstrap_runs_from_a_copy_that_outlasts_the_login(commands, tmp_path, monkeypatch):
    (tmp_path / "sent").write_bytes(b"the agent")
    monkeypatch.setattr(sys, "argv", [str(tmp_path / "sent")])
    bootstrapping._launch()
    [copy] = tmp_path.glob("agent-*")
    assert (copy.read_bytes(), commands[0][-2:]) == (b"the agent", (str(copy), "execute"))

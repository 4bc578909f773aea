"""When the agent lets the admin's roles run. All that would touch the machine is faked."""

import contextlib
import types

import pytest

from sluice.agent import bootstrapping, claims, cleaning, facts, ownership, system

PLAN = {"files": [], "users": [], "mounts": []}


@pytest.fixture
def host(tmp_path, monkeypatch):
    fake = types.SimpleNamespace(claim=None, schedulers=[], jobs=False, residue=[], log=[])

    class FakeCleaner:
        removed = ()
        left = list
        installs_packages = bool

        def __init__(self, claim):
            pass

        def clean(self, force):
            fake.log.append("clean")
            return list(fake.residue)

    def end(claim):
        fake.claim = None if fake.claim == claim else fake.claim

    monkeypatch.setattr(system, "run", pytest.fail)
    monkeypatch.setattr(claims, "lock", contextlib.nullcontext)
    monkeypatch.setattr(claims, "has_ended", lambda _: False)
    monkeypatch.setattr(claims, "end", end)
    monkeypatch.setattr(claims, "PLAN", tmp_path / "plan.json")
    monkeypatch.setattr(claims, "STARTED", tmp_path / "started")
    monkeypatch.setattr(facts, "claim_id", lambda: fake.claim)
    monkeypatch.setattr(facts, "schedulers", lambda: fake.schedulers)
    monkeypatch.setattr(facts, "has_jobs", lambda: fake.jobs)
    monkeypatch.setattr(ownership, "begin", lambda claim: setattr(fake, "claim", claim))
    monkeypatch.setattr(ownership, "strangers", list)
    monkeypatch.setattr(bootstrapping, "_launch", lambda: fake.log.append("launch"))
    monkeypatch.setattr(bootstrapping, "_result", lambda: None)
    monkeypatch.setattr(cleaning, "RECORD", tmp_path / "record.json")
    monkeypatch.setattr(cleaning, "Cleaner", FakeCleaner)
    monkeypatch.setattr(cleaning, "_leave_mesh", lambda: fake.log.append("leave mesh") or [])
    return fake


def bootstrap(roles):
    return bootstrapping.request("ours", PLAN, 0, roles)["state"]


def clean(roles):
    return cleaning.request("ours", force=False, roles=roles)["state"]


def test_bootstrap_roles_are_due_from_the_claim_until_the_launch(host):
    assert [bootstrap("due"), bootstrap("due")] == ["rolesDue", "rolesDue"]
    assert (host.claim, host.log) == ("ours", [])
    assert (bootstrap("done"), host.log) == ("running", ["launch"])
    host.schedulers = ["slurmd"]
    assert bootstrap("due") == "running"
    claims.PLAN.rename(claims.STARTED)
    assert bootstrap("due") == "running"


def test_no_bootstrap_role_is_due_on_a_host_that_is_not_free(host):
    host.schedulers = ["slurmd"]
    assert (bootstrap("due"), host.claim) == ("refused", None)
    host.schedulers, host.claim = [], "theirs"
    assert bootstrap("due") == "failed"


@pytest.mark.parametrize("roles", ["due", "done"])
def test_a_scheduler_that_came_during_the_roles_stops_the_bootstrap(host, roles):
    bootstrap("due")
    host.schedulers = ["slurmd"]
    assert (bootstrap(roles), host.log) == ("rolesFailed", [])


def test_the_claim_and_the_tunnels_outlast_the_cleaning_roles(host):
    host.claim = "ours"
    assert (clean("due"), host.claim, host.log) == ("rolesDue", "ours", ["clean"])
    assert (clean("done"), host.claim, host.log[1:]) == ("clean", None, ["clean", "leave mesh"])
    assert clean("due") == "clean"


@pytest.mark.parametrize(
    ("change", "state"),
    [
        ({"jobs": True}, "busy"),
        ({"schedulers": ["kubelet"]}, "inUse"),
        ({"residue": ["process 7"]}, "dirty"),
        ({"claim": "theirs"}, "foreign"),
    ],
)
def test_no_cleaning_role_is_due_while_anything_runs(host, change, state):
    vars(host).update({"claim": "ours", **change})
    assert clean("due") == state

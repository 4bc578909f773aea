"""Adding, approving and removing Hosts, on a fake API server and fake machines."""

import asyncio
import threading

import paramiko
import pytest

from capi_provider.infrastructure import choosing
from sluice.core import names
from sluice.core.control.reconciling import Problem
from sluice.core.errors import SluiceError
from sluice.core.kube.client import ApiError
from sluice.core.remote.logins import SshError
from sluice.core.resources.hosts import Host
from sluice.registration import removing, surveys
from sluice.registration.pools import Pool
from tests.unit import builders
from tests.unit.sluice.registration.fake_pool import (
    CLAIM,
    KEY,
    FakeMachines,
    add,
    approve,
    ask,
    deny,
    invite,
    new_api,
    private_key,
    remove,
    run,
    state,
    survey,
)

COMMANDS = [add, approve, deny, remove, invite]


@pytest.mark.parametrize("command", COMMANDS)
async def test_a_dry_run_shows_a_diff_without_secrets_and_changes_nothing(command, tmp_path):
    api = new_api()
    before = dict(api.objects)
    diff = await run(api, command, tmp_path, dry_run=True)
    assert api.objects == before and not (tmp_path / "join.py").exists()
    assert "@@" in diff and before["secrets", "key"]["data"]["ssh-privatekey"][40:80] not in diff


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("fault", ["refused", "answer lost", "interrupted"])
async def test_a_fault_at_any_write_is_undone_or_finished_by_a_second_run(command, fault, tmp_path):
    whole = new_api()
    await run(whole, command, tmp_path)
    (tmp_path / "join.py").unlink(missing_ok=True)
    assert whole.writes > 1 and state(whole) != state(new_api())
    for step in range(1, whole.writes + 1):
        api, lifted = new_api(), []

        def strike(method, path, api=api, step=step, lifted=lifted):
            lifted += [path] * (command is not remove and method == "PATCH" and "/hosts/" in path)
            if api.writes == step and fault != "answer lost":
                raise ApiError(403, "no") if fault == "refused" else asyncio.CancelledError()
            return api.writes == step

        api.fault = strike
        with pytest.raises((SluiceError, asyncio.CancelledError)):
            await run(api, command, tmp_path)
        if not lifted:
            assert state(api) == state(new_api()) and not (tmp_path / "join.py").exists()
            continue
        await run(api, command, tmp_path)
        assert not any(host.held for host in (await Pool.read(api, "default")).hosts.values())
        assert api.objects.keys() == whole.objects.keys()


async def test_a_host_that_the_manager_cannot_use_takes_the_others_back(tmp_path):
    api = new_api(unreachable={"new2"})
    with pytest.raises(SluiceError, match=r"cannot use new2: Cannot reach it.\nEvery change was"):
        await run(api, add, tmp_path)
    assert state(api) == state(new_api())


async def test_what_cannot_be_undone_is_named_and_cannot_be_claimed(tmp_path):
    def go_down(method, path):
        if api.writes > 2:
            raise ApiError(0, "down")

    api = new_api()
    api.fault = go_down
    with pytest.raises(SluiceError, match=r"Could not undo Host new1 \(down\), Secret new-key"):
        await run(api, add, tmp_path)
    with pytest.raises(Problem, match="1 on hold"):
        host = Host.model_validate(api.objects["hosts", "new1"])
        choosing.Pool([host], []).choose(builders.machine())


async def test_only_listed_machines_are_contacted_and_only_so_many_at_once():
    machines, together, running, most = FakeMachines(), threading.Barrier(3), set(), []

    def check(target):
        running.add(target.address)
        together.wait(30)
        most.append(len(running))
        together.wait(30)
        running.remove(target.address)
        return machines(target)

    found = await survey("n[1-6] old1 n1", check, parallel=3)
    assert [f.verdict for f in found] == ["New"] * 6 + ["Registered"]
    assert sorted(machines.contacted) == [f"n{n}" for n in range(1, 7)] and max(most) == 3


@pytest.mark.parametrize(
    ("odd", "words"),
    [
        ({"python": "3.6.8"}, "Python 3.6.8"),
        ({"systemd": False}, "systemd"),
        ({"claimID": "abcdefgh"}, "under claim abcdefgh"),
        ({"schedulers": ["slurmd"]}, "serves a cluster (slurmd)"),
        ({"hostname": "OLD1"}, "as Host old1 has"),
        ({"hostname": "a"}, "as a has"),
        ({"cpus": "many"}, "makes no sense"),
        (SshError("AuthenticationFailed", "No key for b.c. Correct the Secret."), "b.c. Add the"),
    ],
)
async def test_an_unfit_machine_gets_its_cause(odd, words):
    fit, unfit = await survey("a b", FakeMachines(b=odd))
    assert (fit.verdict, unfit.verdict) == ("New", "Unfit") and words in unfit.detail


async def test_known_hosts_decides_which_key_is_pinned():
    key = paramiko.ECDSAKey.generate()
    other = f"{key.get_name()} {key.get_base64()}"
    known = f"a {other}\nb* {other}\n{paramiko.HostKeys.hash_host('[c]:2')} {other}\n"
    trust, machines = surveys.Trust(known, required=True), FakeMachines()
    found = await survey("a b1 c:2 c d", machines, trust)
    assert [f.verdict for f in found] == ["Unfit"] * 5 and "reinstalled" in found[0].detail
    assert sorted(machines.contacted) == ["a", "b1", "c"]
    (same,) = await survey("a", machines, surveys.Trust(host_key=KEY))
    (unknown,) = await survey("d", machines, surveys.Trust(known))
    assert (same.vouched, unknown.vouched, unknown.host_key) == (True, False, KEY)


async def test_a_secret_is_never_overwritten(tmp_path):
    api = new_api()
    (tmp_path / "other").write_text(private_key())
    with pytest.raises(SluiceError, match="holds another key"):
        await (await Pool.read(api, "default")).key(api, None, tmp_path / "other")


@pytest.mark.parametrize(
    ("name", "spec", "words"),
    [
        ("old1", {"address": "elsewhere"}, "Host old1 has that name"),
        ("x", {"address": "OLD2"}, "Host old2 has that name or address"),
        ("x", {"address": "alias-of-old1"}, "as Host old1 has"),
        ("x", {"address": "::ffff:127.0.0.1"}, "is not that machine"),
        ("x", {"address": "2130706433"}, "not a host name"),
        ("x", {"hostKey": "ssh-ed25519 A"}, "not a key"),
    ],
)
async def test_a_request_cannot_take_over_a_host(name, spec, words):
    api = new_api(hostnames={"x": "old1"})
    ask(api, name, **spec)
    before = state(api)
    with pytest.raises(SluiceError, match=words):
        await run(api, approve, wanted=["ask1", name])
    assert state(api) == before


async def test_a_denied_request_or_another_fingerprint_is_not_approved():
    api = new_api()
    with pytest.raises(SluiceError, match="Its host key is SHA256:"):
        await run(api, approve, fingerprint="SHA256:other")
    await run(api, deny)
    with pytest.raises(SluiceError, match="denied before"):
        await run(api, approve)
    assert ("hosts", "ask1") not in api.objects


async def test_a_denial_does_not_hide_the_host_of_an_approval_that_was_cut_short():
    api = new_api()
    held = builders.host("ask2", annotations={names.HOLD_ANNOTATION: "add"}, hostKey=KEY)
    api.put("hosts", held.to_json())
    with pytest.raises(SluiceError, match="sluice host remove ask2"):
        await run(api, deny)
    api.objects["hosts", "ask2"]["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    assert "Denied" in await run(api, deny)


@pytest.mark.parametrize("dry_run", [False, True])
async def test_nobody_is_invited_while_the_admission_policy_is_missing(dry_run, tmp_path):
    api = new_api(has_policy=False)
    with pytest.raises(SluiceError, match=r"host-requests\.sluice\.dev is not in force"):
        await run(api, invite, tmp_path, dry_run=dry_run)
    assert state(api) == state(new_api()) and not list(tmp_path.iterdir())


async def test_an_invitation_is_private_and_clears_only_what_is_spent(tmp_path):
    api = new_api()
    for name, year in (("sluice-join-0", 2001), ("sluice-join-1", 2001), ("sluice-join-2", 2099)):
        notes = {names.INVITATION_ENDS_ANNOTATION: f"{year}-01-01T00:00:00Z"}
        api.put("serviceaccounts", {"metadata": {"name": name, "annotations": notes}})
    for name, words in (("old1", "exists"), ("ask1", "has asked already")):
        with pytest.raises(SluiceError, match=words):
            await run(api, invite, tmp_path, [name])
    await run(api, deny)
    ask(api, "ask3")
    before = set(api.objects)
    assert "token-1" not in await run(api, invite, tmp_path, ["ask1"])
    gone = {("serviceaccounts", "sluice-join-1"), ("hostrequests", "ask1")}
    assert before - set(api.objects) == gone
    assert (tmp_path / "join.py").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"claim": CLAIM}, "delete its Machine"),
        ({"claim": CLAIM | {"released": True}}, "not yet clean"),
        ({"claim": CLAIM | {"released": True, "quarantine": "x"}}, "sluice host retry old2"),
        ({"move": {"id": "abcdefgh", "to": "g"}}, "sluice move old2 --cancel"),
    ],
)
@pytest.mark.parametrize("moment", [0, 2, 4])
async def test_a_host_in_use_is_not_removed_whenever_its_use_begins(spec, words, moment):
    def use(*_):
        if api.writes == moment:
            old = api.objects["hosts", "old2"]
            api.put("hosts", old | {"spec": old["spec"] | spec})

    api = new_api()
    api.fault = use
    use()
    with pytest.raises(SluiceError, match=words):
        await run(api, remove)
    hosts = (await Pool.read(api, "default")).hosts
    assert sorted(hosts) == ["old1", "old2"] and not any(host.held for host in hosts.values())


def test_a_machine_that_works_for_others_is_not_removed():
    host = builders.host("h", "Unavailable")
    host.set_condition("Ready", False, "InUse")
    assert "may be running work" in removing.objection(host)
    host.set_condition("Ready", False, "Unreachable")
    assert removing.objection(host) is None
    host.status.facts.claim_id = "abcdefgh"
    assert "under claim abcdefgh" in removing.objection(host)

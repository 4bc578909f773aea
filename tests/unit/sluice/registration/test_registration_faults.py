"""What a kill, a signal or a second admin does to `sluice host`, on a fake API server."""

import asyncio
import contextlib
import logging
import signal
import types

import pytest
import typer

from sluice.cli import options
from sluice.cli.hosts import changing
from sluice.core import names
from sluice.core.errors import SluiceError
from sluice.core.kube import client
from sluice.registration import join, removing, surveys
from tests.unit.sluice.registration.fake_pool import (
    KEY,
    FakeMachines,
    add,
    approve,
    invite,
    new_api,
    remove,
    run,
    survey,
)


async def kill_at(api, write, command, folder):
    """No later write arrives, those of the rollback included."""

    def die(*_):
        if api.writes >= write:
            raise client.ApiError(0, "killed")

    api.fault = die
    with pytest.raises(SluiceError, match="killed"):
        await run(api, command, folder)
    api.fault = lambda *_: None


def holds(api):
    return {
        name: reason
        for (_, name), body in api.objects.items()
        if (reason := body["metadata"].get("annotations", {}).get(names.HOLD_ANNOTATION))
    }


@pytest.mark.parametrize("command", [add, approve, remove])
async def test_the_same_command_finishes_the_job_after_a_kill_at_any_write(command, tmp_path):
    whole = new_api()
    await run(whole, command, tmp_path)
    for write in range(1, whole.writes + 1):
        api = new_api()
        await kill_at(api, write, command, tmp_path)
        await run(api, command, tmp_path)
        assert api.objects.keys() == whole.objects.keys() and not holds(api)


async def test_a_misspelt_name_still_stops_a_removal():
    with pytest.raises(SluiceError, match="There is no Host 'odl2'"):
        await run(new_api(), removing.remove, "default", ["old1", "odl2"])


async def test_an_invitation_keeps_the_request_that_an_approval_needs_to_finish(tmp_path):
    api = new_api()
    await kill_at(api, 5, approve, tmp_path)
    assert holds(api)
    await run(api, invite, tmp_path)
    await run(api, approve)
    assert not holds(api)


async def test_an_unusable_host_that_a_kill_left_on_hold_gets_a_way_out(tmp_path):
    api = new_api(unreachable={"new1"})
    await kill_at(api, 3, add, tmp_path)
    with pytest.raises(SluiceError, match=r"(?s)cannot use new1.*`sluice host remove new1`"):
        await run(api, add, tmp_path)


@pytest.mark.parametrize("reason", ["remove", "bad memory"])
@pytest.mark.parametrize(("command", "name"), [(add, "new1"), (approve, "ask1")])
async def test_only_the_hold_of_an_addition_is_lifted(command, name, reason, tmp_path):
    api = new_api()
    await run(api, command, tmp_path)
    api.objects["hosts", name]["metadata"]["annotations"] = {names.HOLD_ANNOTATION: reason}
    await run(api, command, tmp_path)
    assert holds(api) == {name: reason}


async def test_a_rollback_keeps_the_secret_of_a_host_that_stays(tmp_path):
    def second_admin(*_):
        if api.writes == 3:
            api.objects["hosts", "new1"]["metadata"]["annotations"] = {}

    api = new_api(unreachable={"new2"})
    api.fault = second_admin
    with pytest.raises(SluiceError, match=r"Secret new-key \(Host new1 needs it\)"):
        await run(api, add, tmp_path)
    assert {("hosts", "new1"), ("secrets", "new-key")} <= api.objects.keys()


async def test_a_rollback_does_not_bring_back_a_host_that_someone_else_deleted():
    def refuse(method, path):
        if method == "DELETE" and path.endswith("old2"):
            raise client.ApiError(403, "no")

    api = new_api()
    api.objects["hosts", "old1"]["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    api.fault = refuse
    with pytest.raises(SluiceError, match="Every change was undone"):
        await run(api, remove)
    assert ("hosts", "old1") not in api.objects


async def test_an_interruption_too_late_to_undo_says_what_is_left(tmp_path, caplog):
    def interrupt(method, _):
        if method == "PATCH":
            raise asyncio.CancelledError

    api = new_api()
    api.fault = interrupt
    with pytest.raises(asyncio.CancelledError):
        await run(api, add, tmp_path)
    assert "new1 and those after it are still on hold" in caplog.text


async def test_a_revoked_host_key_is_not_pinned():
    (found,) = await survey("a", FakeMachines(), surveys.Trust(f"@revoked * {KEY} stolen\n"))
    assert found.verdict == "Unfit" and "revoked" in found.detail


@pytest.fixture
def command(monkeypatch):
    monkeypatch.setattr(options, "credentials", lambda _: types.SimpleNamespace(server="fake"))
    monkeypatch.setattr(client, "Client", lambda _: contextlib.nullcontext())
    log = logging.getLogger("sluice.registration")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(log, name, getattr(log, name))
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield changing.Command(None, dry_run=False, verbose=False)
    signal.signal(signal.SIGHUP, before)


async def hang_up():
    signal.raise_signal(signal.SIGHUP)
    # The loop reads the signal in one turn, and handles it in the next.
    for _ in range(5):
        await asyncio.sleep(0)


def test_a_second_hangup_does_not_stop_the_rollback(command, capsys):
    async def work(transaction):
        transaction.on_failure("Host a", hang_up)
        await hang_up()

    with pytest.raises(typer.Exit):
        command.run(work)
    assert "Every change was undone" in capsys.readouterr().err


def test_a_command_under_nohup_goes_on(command):
    async def work(_):
        await hang_up()
        return "done"

    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    assert command.run(work) == "done"


@pytest.mark.parametrize("before", [None, b"", b"old\r\n", b"old"])
@pytest.mark.parametrize("meanwhile", [b"", b"another's key\n"])
def test_a_failed_request_takes_out_only_its_own_key(before, meanwhile, tmp_path):
    file = tmp_path / ".ssh/authorized_keys"
    if before is not None:
        file.parent.mkdir()
        file.write_bytes(before)
    with pytest.raises(join.Failure), join._appended(file, "ours\n"):
        file.write_bytes(file.read_bytes() + meanwhile)
        raise join.Failure
    if before is None and not meanwhile:
        assert not file.parent.exists()
    else:
        kept = [*(before or b"").splitlines(), *meanwhile.splitlines()]
        assert file.read_bytes().splitlines() == kept

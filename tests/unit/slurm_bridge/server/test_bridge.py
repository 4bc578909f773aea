"""The real server, client, TLS, ledger and spool workers, over a fake Slurm."""

import argparse
import asyncio
import contextlib
import dataclasses
import itertools
import socket
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_bridge import bundle, installer
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol import client as bridge_client
from slurm_bridge.protocol.client import BridgeError, Client, Refused
from slurm_bridge.runner import formats
from slurm_bridge.server import main
from slurm_bridge.server.configuration.configuring import Configuration
from slurm_bridge.server.jobs import returned_jobs, spool_worker
from slurm_bridge.server.jobs.following import Follower
from slurm_bridge.server.jobs.pods import Pods
from slurm_bridge.server.state.feed import Feed
from slurm_bridge.server.state.ledger import Ledger
from slurm_bridge.server.state.records import Records
from slurm_bridge.slurm import accounts
from slurm_bridge.slurm.errors import Outage, Refusal
from tests.support import Authority, free_port
from tests.unit.slurm_bridge.server.fake_site import ACCOUNT, FakeSlurm, FakeSpools

REQUEST = pb.SubmitRequest(uid="0123-4567", name="p", owner="us", account=ACCOUNT, workload=b"{}")


@pytest.fixture
async def bridge(tmp_path, home):
    authority, slurm, clients = Authority(tmp_path), FakeSlurm(), []
    options = argparse.Namespace(
        address="127.0.0.1", port=free_port(), tls=tmp_path, state=tmp_path, poll_seconds=3
    )

    def connect(name="vkubelet", identity=None):
        clients.append(Client("127.0.0.1", identity or authority.identity(name), options.port))
        return clients[-1]

    async with main.serving(options, slurm) as service:
        service.active.set()
        yield argparse.Namespace(**locals())
        for client in clients:
            await client.close()


STEPS = st.sampled_from(["submit", "lose reply", "lose request", "restart", "run", "age", "tick"])
folders = itertools.count()


@settings(max_examples=60)
@given(st.lists(STEPS, max_size=10))
def test_one_pod_gets_one_job_whatever_fails_in_between(home, steps):
    async def play():
        slurm, state = FakeSlurm(), home / str(next(folders))
        spool = home / ".sluice/pods" / REQUEST.uid
        spool_worker.remove(str(spool))
        for step in ["restart", *steps, "submit", "tick"]:
            slurm.fault = step if step.startswith("lose") else None
            if step == "restart":
                records = Records(Ledger(state), Feed())
                records.load()
                pods = Pods(records, slurm, FakeSpools(), 0)
                follower = Follower(records, pods, slurm, FakeSpools(), None)
            elif step == "run" and slurm.listed:
                (spool / formats.STARTED).touch()
                (spool / formats.JOURNAL).write_text('{"outcome": "Succeeded"}\n')
                slurm.become("COMPLETED")
            elif step == "age":
                slurm.listed = [job for job in slurm.listed if not job.ended]
            elif step == "tick":
                await follower.observe(slurm.listed, time.monotonic())
            elif step != "run":
                with contextlib.suppress(Outage):
                    await pods.submit(REQUEST)
        record, ran = records.by_uid[REQUEST.uid], (spool / formats.STARTED).exists()
        assert slurm.submitted == 1
        assert (record.ended, "Succeeded" in record.report) == (ran, ran)

    asyncio.run(play())


async def test_a_new_watcher_gets_the_last_workloads_stamp_and_the_ledger_does_not(bridge):
    client, request = bridge.connect(), pb.SubmitRequest(stamp="first")
    request.MergeFrom(REQUEST)
    assert (await client.submit(request)).stamp == "first"
    await client.revise(REQUEST.uid, b"{}", "second")
    async with contextlib.aclosing(client.watch(REQUEST.owner)) as updates:
        assert (await anext(updates)).pods[0].stamp == "second"
    assert "stamp" not in (bridge.tmp_path / f"pods/{REQUEST.uid}.json").read_text().split('"')


@pytest.mark.parametrize("forgotten", [False, True])
async def test_a_job_that_a_crash_of_slurmctld_brings_back_is_cancelled(
    tmp_path, home, monkeypatch, forgotten
):
    slurm = FakeSlurm()

    def start():
        records = Records(Ledger(tmp_path / "pods"), Feed())
        records.load()
        pods = Pods(records, slurm, FakeSpools(), 0)
        return pods, Follower(records, pods, slurm, FakeSpools(), None)

    pods, follower = start()
    await pods.submit(REQUEST)
    slurm.become("RUNNING")
    start_runner(home, '{"outcome": "Succeeded"}')
    saved = slurm.listed
    slurm.become("COMPLETED")
    await follower.observe(slurm.listed, time.monotonic())
    if forgotten:
        await pods.forget(REQUEST.uid)

    slurm.listed, (_, follower) = saved, start()
    await follower.observe(slurm.listed, time.monotonic())
    assert [job.state for job in slurm.listed] == ["CANCELLED"]

    monkeypatch.setattr(returned_jobs, "_SAVED_SECONDS", -60)
    await follower.observe(slurm.listed, time.monotonic())
    assert [path.suffix for path in (tmp_path / "pods").iterdir()] == [".json"] * (not forgotten)


async def test_a_list_made_before_the_submit_does_not_lose_the_job(bridge):
    asked = time.monotonic()
    await bridge.connect().submit(REQUEST)
    await bridge.service.follower.observe([], asked)
    assert not bridge.service.records.by_uid[REQUEST.uid].ended


async def test_an_outcome_waits_for_an_account_that_cannot_be_looked_up(bridge, monkeypatch):
    await bridge.connect().submit(REQUEST)
    monkeypatch.undo()
    bridge.slurm.become("COMPLETED")
    await bridge.service.follower.observe(bridge.slurm.listed, time.monotonic())
    assert not bridge.service.records.by_uid[REQUEST.uid].ended


async def tick(bridge):
    await bridge.service.follower.observe(bridge.slurm.listed, time.monotonic())
    return bridge.service.records.by_uid[REQUEST.uid]


def start_runner(home, report="{}"):
    spool = home / ".sluice/pods" / REQUEST.uid
    (spool / formats.STARTED).touch()
    (spool / formats.JOURNAL).write_text(f"{report}\n")
    return spool


async def test_a_twin_from_a_late_sbatch_is_followed_while_it_runs(bridge):
    await bridge.connect().submit(REQUEST)
    twin = dataclasses.replace(bridge.slurm.listed[0], id="9", state="RUNNING")
    bridge.slurm.become("FAILED")
    bridge.slurm.listed.append(twin)
    record = await tick(bridge)
    assert (record.job_id, record.ended) == ("9", False)


async def test_a_runner_that_does_not_stop_has_its_job_cancelled(bridge, home):
    client = bridge.connect()
    await client.submit(REQUEST)
    spool = start_runner(home)
    await client.cancel(REQUEST.uid, 600)
    record = await tick(bridge)
    assert ((spool / formats.STOP).read_text(), bridge.slurm.alerts) == ("600", 1)
    assert not bridge.slurm.listed[0].ended and record.cancel_at > time.time() + 600
    record.cancel_at = 1
    await tick(bridge)
    assert bridge.slurm.listed[0].state == "CANCELLED"


@pytest.mark.parametrize(
    ("report", "state"), [('{"requeues": 0}', "REQUEUED"), ('{"requeues": 1}', "PENDING")]
)
async def test_a_requeue_ends_only_a_pod_that_had_started(bridge, home, report, state):
    await bridge.connect().submit(REQUEST)
    start_runner(home, report)
    bridge.slurm.listed = [dataclasses.replace(bridge.slurm.listed[0], requeues=1)]
    await tick(bridge)
    assert (await tick(bridge)).state == state


async def test_an_account_at_its_limit_waits_without_asking_slurm_each_time(bridge):
    bridge.slurm.fault = "full"
    for _ in range(2):
        with pytest.raises(bridge_client.Busy, match="MaxSubmitJob"):
            await bridge.connect().submit(REQUEST)
    assert not bridge.service.records.by_uid and not bridge.slurm.submitted


async def test_an_outcome_waits_for_a_spool_that_is_not_mounted(bridge, home):
    await bridge.connect().submit(REQUEST)
    start_runner(home, '{"outcome": "Succeeded"}')
    bridge.slurm.become("COMPLETED")
    (home / ".sluice").rename(home / "away")
    assert not (await tick(bridge)).ended
    (home / "away").rename(home / ".sluice")
    assert "Succeeded" in (await tick(bridge)).report


@pytest.mark.parametrize(
    "report",
    ['{"node": "\\ud800"}', '{"node":' + "[" * 985 + "]" * 985 + "}"],
    ids=["surrogate", "deep"],
)
async def test_a_forged_report_does_not_stop_the_feed(bridge, home, report):
    await bridge.connect().submit(REQUEST)
    start_runner(home, report)
    record = bridge.service.records.by_uid[REQUEST.uid]
    await bridge.service.follower.ring(f"{record.uid} {record.token}".encode())
    assert (await anext(bridge.connect().watch("us"))).pods[0].job.node == ""


async def test_a_call_that_its_connection_takes_down_is_an_error_and_not_a_cancellation(bridge):
    reached, client = asyncio.Event(), bridge.connect()

    async def hang(*_):
        reached.set()
        await asyncio.Event().wait()

    bridge.slurm.submit = hang
    call = asyncio.create_task(client.submit(REQUEST))
    await reached.wait()
    await client.close()
    with pytest.raises(BridgeError, match="was lost"):
        await call


async def test_a_job_that_a_drain_cancels_is_told_from_one_that_a_person_does(bridge, home):
    job = (await bridge.connect().submit(REQUEST)).job
    start_runner(home, '{"outcome": "Stopped"}')
    bridge.service.follower.evicting(job.id)
    bridge.slurm.become("CANCELLED")
    assert (await tick(bridge)).state == "EVICTED"


def test_a_new_controller_starts_with_the_partitions_that_the_queue_had():
    old = Configuration({"slurm.conf": "PartitionName=a Default=YES\nPartitionName=b X=1\n"})
    new = Configuration({"slurm.conf": "PartitionName=b Default=YES\n"})
    text = new.keeping(old.partition_lines).files["slurm.conf"]
    assert text == "PartitionName=b Default=YES\nPartitionName=a Default=NO\n"


async def test_a_refusal_leaves_neither_record_nor_spool(bridge, home):
    bridge.slurm.fault = "refuse"
    with pytest.raises(Refused, match="Slurm refused the job: Invalid partition"):
        await bridge.connect().submit(REQUEST)
    assert not bridge.service.records.by_uid and not list(home.glob(".sluice/pods/*"))


async def test_a_pod_that_had_a_job_never_gets_another_when_the_record_is_lost(bridge):
    with pytest.raises(Refused, match="lost its record"):
        await bridge.connect().submit(pb.SubmitRequest(uid=REQUEST.uid, must_exist=True))


async def test_a_uid_cannot_name_a_path(bridge):
    with pytest.raises(Refused, match="not a pod's UID"):
        await bridge.connect().submit(pb.SubmitRequest(uid="../../etc/cron.d"))


async def test_watchers_get_their_own_pods_until_these_are_forgotten(bridge, home):
    client = bridge.connect()
    await client.submit(REQUEST)
    assert not (await anext(client.watch("them"))).pods
    updates = client.watch("us")
    assert (await anext(updates)).pods[0].job.state == "PENDING"
    with pytest.raises(Refused, match="has not ended"):
        await client.forget(REQUEST.uid)
    await client.cancel(REQUEST.uid, 5)
    await bridge.service.follower.observe(bridge.slurm.listed, time.monotonic())
    assert (await anext(updates)).pods[0].job.ended
    await client.forget(REQUEST.uid)
    assert (await anext(updates)).forgotten_pods == [REQUEST.uid]
    assert not list(home.glob(".sluice/pods/*"))


async def test_only_the_runners_own_token_rings_the_doorbell(bridge, home):
    follower = bridge.service.follower
    await bridge.connect().submit(REQUEST)
    record = bridge.service.records.by_uid[REQUEST.uid]
    (home / ".sluice/pods" / record.uid / formats.JOURNAL).write_text("{}\n")
    await follower.ring(f"{record.uid} wrong".encode())
    assert record.report == ""
    await follower.ring(f"{record.uid} {record.token}".encode())
    assert record.report == "{}"


async def test_a_bridge_on_standby_takes_no_pod(bridge):
    bridge.service.active.clear()
    with pytest.raises(BridgeError, match="standby"):
        await bridge.connect().submit(REQUEST)


async def test_the_vkubelet_cannot_configure_slurm(bridge):
    with pytest.raises(Refused, match="named manager"):
        await bridge.connect("vkubelet").configure(pb.ConfigureRequest())


async def test_another_clusters_certificate_is_turned_away(bridge, home):
    ours, theirs = bridge.authority.identity("manager"), Authority(home).identity("manager")
    with pytest.raises(BridgeError, match="does not answer"):
        await bridge.connect(identity=dataclasses.replace(theirs, ca=ours.ca)).submit(REQUEST)
    assert bridge.slurm.submitted == 0


@pytest.mark.parametrize("name", ["root", "no such\0"])
def test_root_and_unknown_accounts_are_refused(name):
    with pytest.raises(Refusal, match="Map the namespace"):
        accounts.look_up(name)


async def test_the_installer_takes_the_managers_bundle_once_and_nobody_elses(tmp_path):
    authority, folder = Authority(tmp_path), tmp_path / "bundles"

    async def deliver(name):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            serving = asyncio.to_thread(
                lambda: installer.serve(listener.accept()[0], tmp_path, folder, ["true"])
            )
            port = listener.getsockname()[1]
            offering = bundle.deliver("127.0.0.1", authority.identity(name), port)
            return (await asyncio.gather(offering, serving, return_exceptions=True))[0]

    assert isinstance(await deliver("vkubelet"), BridgeError) and not folder.exists()
    assert [await deliver("manager"), await deliver("manager")] == [True, False]
    assert (folder / "current/slurm_bridge/server/main.py").exists()
    assert not list(folder.rglob("*.so"))


@pytest.mark.parametrize("refused", [False, True])
async def test_a_tunnel_that_the_bridge_ends_stops_waiting_for_input(bridge, monkeypatch, refused):
    waiting, released = asyncio.Event(), asyncio.Event()

    async def outgoing():
        try:
            yield b"hello"
            waiting.set()
            await asyncio.Event().wait()
        finally:
            released.set()

    @contextlib.asynccontextmanager
    async def fake_relay(record, incoming):
        echo = asyncio.StreamReader()
        echo.feed_data(await anext(incoming))
        echo.feed_eof()
        await waiting.wait()
        if refused:
            raise Refusal("The pod is not running.")
        yield echo

    monkeypatch.setattr(bridge.service.relays, "open", fake_relay)
    client = bridge.connect()
    await client.submit(REQUEST)
    with pytest.raises(Refused, match="not running") if refused else contextlib.nullcontext():
        assert [data async for data in client.connect(REQUEST.uid, outgoing())] == [b"hello"]
    await asyncio.wait_for(released.wait(), 5)

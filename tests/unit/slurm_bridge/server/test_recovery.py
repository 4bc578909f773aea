"""What the bridge does after a crash of slurmctld, and to what an admin has set, on fakes."""

import asyncio
import os
import struct
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.server import assembly
from slurm_bridge.server.configuration import daemons
from slurm_bridge.server.configuration.configuring import Configuration
from slurm_bridge.server.nodes.recovery import Recovery
from slurm_bridge.server.prestart import slurmctld
from slurm_bridge.slurm import processes
from slurm_bridge.slurm.backends.commands import Commands
from slurm_bridge.slurm.budgets import Budget
from slurm_bridge.slurm.errors import Outage
from tests.unit.slurm_bridge.fake_controller import JOB_STATE_HEAD, FakePrograms, node

JOBS = "squeue --all --noheader --states=PENDING,RUNNING"
UNDRAIN = "scontrol update NodeName=n State=UNDRAIN"


def folders(root, content):
    for name in ("bridge", "slurmctld"):
        (root / name).mkdir()
    (root / "slurmctld/job_state").write_bytes(content)
    return root / "bridge", root / "slurmctld/job_state"


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(1, 1 << 26), st.lists(st.booleans(), max_size=6), st.binary(max_size=9))
def test_a_start_skips_ids_if_slurmctld_has_run_since_the_last(tmp_path_factory, first, runs, rest):
    state, file = folders(
        tmp_path_factory.mktemp("s"), JOB_STATE_HEAD + struct.pack(">I", first) + rest
    )
    slurmctld.prepare(state)
    for moment, has_run in enumerate(runs):
        if has_run:
            os.utime(file.parent, (moment, moment))
        slurmctld.prepare(state)
    wanted = first + (1 + sum(runs)) * slurmctld.SKIPPED_IDS
    assert file.read_bytes() == JOB_STATE_HEAD + struct.pack(">I", wanted) + rest
    assert len(slurmctld.starts(state)) == 1 + len(runs)


@pytest.mark.parametrize("content", [b"", JOB_STATE_HEAD, b"x" * 99])
def test_a_queue_of_an_unknown_format_is_left_as_it_is(tmp_path, content):
    state, file = folders(tmp_path, content)
    slurmctld.prepare(state)
    assert file.read_bytes() == content


@pytest.fixture
def programs(monkeypatch, tmp_path):
    fake = FakePrograms(monkeypatch, tmp_path)
    fake.answers["scontrol --version"] = "slurm 24.11.5"
    return fake


@pytest.fixture
def bridge(programs, tmp_path, monkeypatch):
    monkeypatch.setattr("slurm_bridge.protocol.wellknown.CONFIG_FOLDER", tmp_path)
    slurm = Commands(Budget())
    service = assembly.assemble(slurm, tmp_path, 0)
    ask = service.membership.ask_to_register
    service.recovery = Recovery(slurm, service.monitor, tmp_path, ask, lambda: {"6"})
    return service


def show(programs, *nodes):
    for query in ("--all show nodes", "--all --future show nodes", "show node"):
        programs.answers[f"scontrol {query}"] = "".join(nodes)


def job(id_=7, state="RUNNING", at=0, reason="None", requeue=1, batch=1):
    return f"{batch}|{id_}|{state}|n|{at:.0f}|{at:.0f}|{requeue}|{id_}_0|{reason}|\n"


@pytest.mark.parametrize(
    ("reason", "lifted"),
    [
        ("Duplicate jobid [slurm@1]", True),
        ("Duplicate jobid [root@1]", False),
        ("bad fan : Duplicate jobid [slurm@1]", False),
        ("Prolog error [slurm@1]", False),
    ],
)
async def test_only_slurms_own_drain_for_a_duplicate_is_lifted(programs, bridge, reason, lifted):
    show(programs, node(state="IDLE+DRAIN", reason=reason))
    await bridge.recovery.look([])
    assert programs.ran("scontrol update") == [UNDRAIN] * lifted


@pytest.mark.parametrize(("stop", "released"), [("signal", 1), ("success", 0)])
async def test_only_a_plain_job_that_may_be_requeued_is_released_just_after_a_crash(
    programs, bridge, tmp_path, stop, released
):
    (tmp_path / slurmctld.LAST_STOP).write_text(f"{stop}\n")
    slurmctld.note_start(tmp_path, 1000)
    held = "launch failed requeued held"
    cases = [(1, 1003, held), (2, 900, held), (3, 5000, held), (4, 1003, "JobHeldUser")]
    cases += [(5, 1003, held, 0), (6, 1003, held)]
    programs.answers[JOBS] = "".join(job(id_, "PENDING", *rest) for id_, *rest in cases)
    await bridge.recovery.look([1000])
    assert programs.ran("scontrol release") == ["scontrol release 1"] * released
    slurmctld.note_start(tmp_path, 2000)
    assert slurmctld.crashes(tmp_path)[-1:] == [2000]


async def test_a_job_whose_second_launch_meets_a_crashs_remains_is_released(
    programs, bridge, tmp_path
):
    slurmctld.note_start(tmp_path, 1000)
    show(programs, node(state="IDLE+DRAIN", reason="Duplicate jobid [slurm@5000]"))
    held = "launch failed requeued held"
    programs.answers[JOBS] = job(1, "PENDING", 5000, held) + job(2, "PENDING", 4000, held)
    await bridge.recovery.look([1000])
    assert programs.ran("scontrol release") == ["scontrol release 1"]


@pytest.mark.parametrize(("now", "drains"), [("MIXED", 1), ("MIXED+DRAIN", 0)])
async def test_a_drain_that_an_outage_left_lifted_is_put_back(programs, bridge, now, drains):
    drain = "scontrol update NodeName=n State=DRAIN Reason=sluice:cordoned"
    show(programs, node(state="MIXED+DRAIN", reason="sluice:cordoned"))
    programs.answers[drain] = processes.Result(1, "", "Unable to contact slurm controller")
    with pytest.raises(Outage):
        await bridge.membership.ask_to_register("n")
    del programs.answers[drain]
    programs.calls.clear()
    show(programs, node(state=now))
    task = asyncio.create_task(bridge.membership.restore_drains())
    await asyncio.sleep(0)
    task.cancel()
    assert programs.ran("scontrol update") == [drain] * drains


@pytest.mark.parametrize("stood_by", [False, True])
async def test_only_a_bridge_that_takes_over_notes_a_start_and_pauses(
    bridge, tmp_path, monkeypatch, stood_by
):
    def fake_lock(file, how):
        if stood_by and how & assembly.fcntl.LOCK_NB:
            raise BlockingIOError

    async def return_at_once(on_jobs):
        pass

    paused = []
    monkeypatch.setattr(assembly.fcntl, "lockf", fake_lock)
    bridge.monitor.run, bridge.pods.let_slurm_recover = return_at_once, lambda: paused.append(1)
    await assembly.activate(bridge, tmp_path, on_controller=True)
    assert (bool(paused), len(slurmctld.crashes(tmp_path))) == (stood_by, stood_by)


async def test_a_bridge_on_a_login_node_waits_for_no_lock(bridge, tmp_path, monkeypatch):
    async def return_at_once(on_jobs):
        pass

    monkeypatch.setattr(assembly.fcntl, "lockf", lambda *_: pytest.fail("It asked for a lock"))
    bridge.monitor.run = return_at_once
    await assembly.activate(bridge, tmp_path)
    assert bridge.active.is_set()


async def test_only_slurms_own_silence_counts_as_an_outage(programs, bridge):
    async def fail(jobs, asked):
        followed.set()
        raise Outage("The other cluster is silent")

    followed, outages = asyncio.Event(), []
    bridge.monitor.on_outage = lambda: outages.append(1)
    task = asyncio.create_task(bridge.monitor.run(fail))
    await followed.wait()
    task.cancel()
    assert not outages
    programs.answers["squeue"] = processes.Result(1, "", "Unable to contact slurm controller")
    with pytest.raises(Outage):
        await bridge.monitor.refresh()
    assert outages and bridge.monitor.silent_at


@pytest.mark.parametrize(
    ("shown", "sstat", "updates"),
    [
        ({}, "", [UNDRAIN]),
        ({}, "7.batch\n", []),
        ({}, processes.Result(0, "", "error: no layout for StepId=7.batch"), [UNDRAIN]),
        ({"state": "MIXED+DRAIN", "reason": "bad fan [root@1]"}, "", []),
        (
            {"state": "MIXED+DRAIN", "reason": "sluice:leaving [root@1]"},
            "",
            [UNDRAIN, "scontrol update NodeName=n State=DRAIN Reason=sluice:leaving"],
        ),
    ],
)
async def test_a_node_that_lacks_a_job_is_made_to_register(programs, bridge, shown, sstat, updates):
    show(programs, node(**shown))
    programs.answers |= {JOBS: job(at=990) + job(8, at=990, batch=0), "sstat": sstat}
    for _ in range(3):
        await bridge.recovery.look([1000])
    assert programs.ran("scontrol update") == updates
    assert len(programs.ran("sstat")) == 1


@pytest.mark.parametrize(("started", "asked"), [(-70, 1), (-500, 0), (-10, 0)])
async def test_a_job_launched_as_its_slurmd_went_down_is_asked_for(
    programs, bridge, started, asked
):
    show(programs, node(slurmd=time.time() - 60))
    programs.answers[JOBS] = job(at=time.time() + started)
    await bridge.recovery.look([])
    assert len(programs.ran("sstat")) == asked


async def test_a_reconfigure_keeps_weights_and_inactive_features_and_sets_changed_states(programs):
    show(programs, node(weight=77, features="a,b", active="a"), node("m", weight=77), node("o"))
    old = "PartitionName=p\nPartitionName=q State=DOWN\nPartitionName=r MaxTime=1\n"
    new = "PartitionName=p state=down\nPartitionName=q\nPartitionName=r\nPartitionName=s\n"
    earlier = Configuration({"slurm.conf": old}).partition_lines
    await daemons.reconfigure(Configuration({"slurm.conf": new}).states_changed_from(earlier))
    assert programs.ran("scontrol update") == [
        "scontrol update PartitionName=p State=DOWN",
        "scontrol update PartitionName=q State=UP",
        "scontrol update NodeName=n,m Weight=77",
        "scontrol update NodeName=n ActiveFeatures=a",
    ]


def wish(*features, weight=1):
    return pb.SyncNodesRequest(members=[pb.Member(node="n", features=features, weight=weight)])


@pytest.mark.parametrize(("weight", "kept"), [(77, 77), (10, 20), (1, 20)])
async def test_new_features_leave_an_admins_weight_and_inactive_ones(
    programs, bridge, weight, kept
):
    show(programs, node(weight=10, features="a,b,sluice.x"))
    await bridge.membership.sync(wish("sluice.x", weight=10))
    show(programs, node(weight=weight, features="a,b,sluice.x", active="a,sluice.x"))
    await bridge.membership.sync(wish("sluice.y", weight=20))
    features = "AvailableFeatures=a,b,sluice.y ActiveFeatures=a,sluice.y"
    assert (
        programs.ran("scontrol update")[0] == f"scontrol update NodeName=n {features} Weight={kept}"
    )


async def test_a_placeholder_keeps_a_dropped_feature_while_a_job_asks_for_it(programs, bridge):
    queued = "squeue --all --noheader --states=PENDING --format=%f"
    programs.answers[queued] = "(null)\na&sluice.x\n"
    show(programs, node(features="a,sluice.x"))
    reply = await bridge.membership.sync(wish("sluice.y"))
    first, second, *_ = programs.ran(("scontrol create", "scontrol update"))
    assert "State=FUTURE" in first and "Feature=a,sluice.x" in first and "sluice.y" in second
    assert reply.lost_features == ["sluice.x"]

    show(programs, node(features="a,sluice.y"), node("spare-n-0x", "FUTURE", features="a,sluice.x"))
    await bridge.monitor.refresh()
    await bridge.membership.sync(wish("sluice.y"))
    assert not programs.ran("scontrol delete")
    programs.answers[queued] = ""
    await bridge.membership.sync(wish("sluice.y"))
    assert programs.ran("scontrol delete")[0] == "scontrol delete NodeName=spare-n-0x"


async def test_a_site_that_is_kept_for_queued_jobs_is_offered_to_no_new_one(
    programs, bridge, tmp_path
):
    programs.answers["squeue --all --noheader --states=PENDING"] = "[sluice.site-a|sluice.site-b]"
    kept = node("spare-n-0x", "FUTURE", features="sluice.site-b")
    show(programs, node(features="sluice.site-a"), kept)
    await bridge.membership.sync(wish("sluice.site-a"))
    assert (tmp_path / "sluice-sites").read_text() == "sluice.site-a\n"


async def test_a_node_under_an_unexpected_name_is_named_when_it_is_removed(programs, bridge):
    show(programs, node("n.example.org", "IDLE+DRAIN", "sluice:joining"))
    reply = await bridge.membership.sync(wish())
    assert {stray.name for stray in reply.strays} == {"n.example.org"}

"""A bridge at a site: seldom lists, files that show late or vanish, no locks, and a login."""

import contextlib
import itertools
import json
import os
import pathlib
import signal
import subprocess
import sys

import pytest

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.runner import formats, freshness, login, scratch
from slurm_bridge.runner.lifecycle import consoles
from slurm_bridge.server.jobs import logs, spool_worker
from slurm_bridge.server.jobs.queues import Queue
from slurm_bridge.server.state.feed import Feed
from slurm_bridge.server.state.guest_monitor import GuestMonitor
from slurm_bridge.slurm import processes
from slurm_bridge.slurm.budgets import Budget
from slurm_bridge.slurm.errors import Outage, Refusal
from tests.unit.slurm_bridge.server.fake_site import (
    MISHAPS,
    ON_A_NODE,
    SUCCEEDED,
    UIDS,
    FakeSlurmctld,
    FakeSpools,
    Site,
)

PACE = 300


class FakeCentre(FakeSlurmctld):
    """Notes when it is asked for what."""

    def __init__(self, clock):
        super().__init__()
        self.budget, self.clock, self.requests = Budget(list_seconds=PACE), clock, []
        self.down = False

    def _note(self, what):
        self.requests.append((what, self.clock.now))
        if self.down:
            raise Outage("Unable to contact slurm controller")

    def times(self, what):
        return [when for kind, when in self.requests if kind == what]

    def findings(self):
        return []

    async def jobs(self, everyones=False):
        self._note("squeue")
        return await super().jobs()

    async def cluster(self):
        self._note("nodes")
        return pb.Cluster(nodes=await self.nodes())

    async def min_job_age(self):
        self._note("config")
        return 10

    async def backend(self):
        return pb.Backend()

    async def version(self):
        return "24.11"

    async def alert(self, account, job_name, tasks):
        pass


class Guest(Site):
    def restart(self):
        super().restart()
        self.monitor = GuestMonitor(self.slurm, Feed(), self.follower.needs_list)

    async def let_pass(self, seconds):
        for _ in range(seconds // 3):
            self.clock.now += 3
            await self.monitor.step(self.follower.observe)
            await self.listener.listen()


@pytest.fixture
async def site(home, clock):
    found = Guest(home, clock, FakeCentre(clock))
    await found.let_pass(3)
    assert found.monitor.cluster.known
    found.slurm.requests.clear()
    return found


@pytest.mark.parametrize("shape", ["pod", "array", "gang"])
async def test_pods_that_run_and_end_between_lists_cost_no_request_ever(site, shape):
    await site.submit(shape)
    for uid in site.records.by_uid:
        site.start(SUCCEEDED, uid)
        site.write(formats.LEFT, uid=uid)
    await site.let_pass(3)
    assert (site.records.live(), site.pod.state) == ([], "COMPLETED")
    await site.let_pass(3 * PACE)
    assert site.slurm.requests == []


async def test_lists_keep_their_distance_whoever_wants_them(site):
    await site.submit()
    for _ in range(400):
        site.monitor.hurry()
        site.monitor.want()
        with contextlib.suppress(Outage):
            await site.monitor.everyones_jobs()
        await site.let_pass(3)
    for kind in ("squeue", "nodes"):
        times = site.slurm.times(kind)
        assert len(times) >= 3 and min(b - a for a, b in itertools.pairwise(times)) >= PACE


async def test_the_end_of_an_outage_is_noticed_with_no_pods_and_no_list(site):
    site.slurm.down = True
    await site.let_pass(PACE)
    site.monitor.want()
    await site.let_pass(6)
    assert site.monitor.cluster.error
    site.slurm.down = False
    await site.let_pass(18)
    assert (site.monitor.cluster.error, site.slurm.times("squeue")) == ("", [])


async def test_a_lost_answer_waits_for_a_later_list_and_gives_one_job(site):
    site.slurm.lose_answer = True
    for _ in range(3):
        with pytest.raises(Outage):
            await site.submit()
        await site.let_pass(30)
    await site.let_pass(PACE)
    await site.submit()
    assert (site.slurm.live, site.pod.job_id, len(site.slurm.times("squeue"))) == (["1"], "1", 1)


@pytest.mark.parametrize("name", [None, "renamed"])
async def test_a_queued_pod_is_deleted_at_once_and_one_list_makes_sure(site, name):
    await site.submit()
    if name:
        site.slurm.become("PENDING", name=name)
    await site.pods.cancel(pb.CancelRequest(uid=UIDS[0]))
    assert site.pod.ended and pathlib.Path(site.pod.file(formats.STARTED)).exists()
    await site.pods.forget(UIDS[0])
    await site.let_pass(5 * PACE)
    assert (site.slurm.live, len(site.slurm.times("squeue"))) == ([], 2 if name else 1)


async def test_a_persons_scancel_stands_although_slurm_forgets_it_between_lists(site):
    await site.submit()
    site.slurm.held.clear()
    await site.let_pass(4 * PACE)
    assert (site.pod.state, site.slurm.submitted) == ("GONE", 1)


@pytest.mark.parametrize("end", ["COMPLETED", "TIMEOUT", "NODE_FAIL", "forgotten"])
async def test_a_journal_that_is_a_minute_late_still_gives_the_outcome(site, end):
    await site.submit()
    site.slurm.become(end, **ON_A_NODE)
    site.slurm.held = site.slurm.held * (end != "forgotten")
    while not site.slurm.times("squeue"):
        await site.let_pass(3)
    await site.let_pass(57)
    site.start(SUCCEEDED)
    await site.let_pass(6)
    assert (site.pod.ended, site.pod.report, site.slurm.submitted) == (True, SUCCEEDED, 1)


@pytest.mark.parametrize("lost", [[formats.STARTED], [formats.STARTED, formats.JOURNAL]])
@pytest.mark.parametrize("mishap", MISHAPS)
async def test_a_purge_of_a_started_pods_files_gives_no_second_job(site, mishap, lost):
    await site.submit()
    site.start()
    for name in lost:
        pathlib.Path(site.pod.file(name)).unlink()
    site.restart()
    MISHAPS[mishap](site.slurm)
    await site.let_pass(4 * PACE)
    assert (site.pod.ended, site.slurm.submitted) == (True, 1)


@pytest.mark.parametrize("shape", ["pod", "array", "gang"])
async def test_after_days_away_with_no_accounting_the_journal_gives_the_outcome(site, shape):
    await site.submit(shape)
    for uid in site.records.by_uid:
        site.start(SUCCEEDED, uid)
    site.slurm.held.clear()
    site.clock.now += 5 * 86400
    site.restart()
    await site.let_pass(6)
    assert (site.records.live(), site.pod.report, site.slurm.submitted) == ([], SUCCEEDED, 1)


@pytest.mark.parametrize("shape", ["pod", "gang"])
async def test_a_pods_next_job_does_not_get_the_time_limit_of_its_last(site, shape):
    await site.submit(shape)
    site.slurm.become("RUNNING", **ON_A_NODE)
    await site.let_pass(PACE + 6)
    limits = [pathlib.Path(record.file(formats.ENDS)) for record in site.records.live()]
    assert {path.read_text() for path in limits} == {"100\n"}
    site.slurm.become("NODE_FAIL")
    await site.let_pass(3 * PACE)
    assert site.slurm.submitted == 2 and not any(path.exists() for path in limits)


async def test_a_lost_answer_waits_for_a_list_of_each_cluster(site):
    await site.submit()
    site.pod.cluster = "west"
    site.pods.groups.listed = dict.fromkeys(("", "east"), Queue([])), site.clock.now + 1
    with pytest.raises(Outage):
        await site.pods.groups.queues([site.pod])


async def test_no_mark_is_taken_from_a_spool_that_has_not_been_checked(site, monkeypatch):
    async def listen_and_refuse(record, request):
        (bell := pathlib.Path(site.pods.bell_folder(record))).mkdir(parents=True)
        (bell / "thesis.tex").touch()
        await site.listener.listen()
        raise Refusal(f"kept {list(bell.iterdir())}")

    monkeypatch.setattr(site.pods, "_start", listen_and_refuse)
    with pytest.raises(Refusal, match="thesis"):
        await site.submit()


async def test_a_thousand_queued_pods_cost_few_reads_and_a_mark_is_heard_at_once(site, monkeypatch):
    for number in range(1000):
        await site.pods.submit(pb.SubmitRequest(uid=f"{number:08}", account="a", workload=b"{}"))
    read, reports = [], spool_worker.reports
    monkeypatch.setattr(spool_worker, "reports", lambda x: read.extend(x) or reports(x))
    await site.listener.listen()
    record = site.records.by_uid["00000777"]
    site.start(uid=record.uid)
    bell = pathlib.Path(site.pods.bell_folder(record))
    (bell / f"{record.uid}.1").touch()
    await site.listener.listen()
    assert (record.state, list(bell.iterdir())) == ("RUNNING", []) and len(read) <= 41


async def test_a_log_is_whole_or_an_error_and_never_cut(site, monkeypatch):
    first, second = formats.encode_log(b"a\n"), formats.encode_log(b"b\n")
    await site.submit()
    site.pod.report = json.dumps({"logs": {"c.0.log": [len(first + second), site.clock.now]}})
    path = pathlib.Path(site.pod.file("c.0.log"))

    async def read(later):
        async def sleep(seconds):
            site.clock.now += 30
            path.write_bytes(later)

        path.write_bytes(first)
        monkeypatch.setattr(logs.asyncio, "sleep", sleep)
        chunks = logs.stream(FakeSpools(), site.pod, pb.LogsRequest(container="c"))
        return b"".join([chunk async for chunk in chunks])

    assert await read(first + second) == b"a\nb\n"
    with pytest.raises(Refusal, match="missing"):
        await read(first)


def test_a_log_goes_on_after_a_purge(tmp_path, clock):
    log = consoles.Log(str(tmp_path / "log"), 1 << 20)
    log.write(b"old\n")
    (tmp_path / "log").unlink()
    clock.now += 864000
    log.write(b"new\n")
    assert spool_worker.read(str(tmp_path / "log"), 0)[1] == 2 * len(formats.encode_log(b"new\n"))


def test_noticing_a_name_makes_nothing(tmp_path):
    assert not freshness.exists(str(tmp_path / "absent")) and not list(tmp_path.iterdir())


def test_without_locks_only_a_dead_runners_scratch_is_swept(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(38, "Function not implemented")

    monkeypatch.setattr(scratch.fcntl, "flock", refuse)
    monkeypatch.setattr(scratch, "_ABANDONED_SECONDS", -1)
    living = scratch.create(str(tmp_path))
    with monkeypatch.context() as other:
        other.setattr(os, "getpid", lambda: 1 << 30)
        scratch.create(str(tmp_path))
    scratch.sweep(str(tmp_path))
    assert list(map(str, tmp_path.iterdir())) == [living]


HOLDER = """
import pathlib, sys, time
from slurm_bridge.server.state.leases import Lease
time.sleep(Lease(pathlib.Path(sys.argv[1])).take())
print("active", flush=True)
sys.stdin.readline()
print("acted", flush=True)
"""


def test_a_bridge_that_was_stopped_does_nothing_once_another_has_its_lease(tmp_path):
    def start():
        argv, pipe = [sys.executable, "-c", HOLDER, tmp_path / "lease"], subprocess.PIPE
        holder = subprocess.Popen(argv, stdin=pipe, stdout=pipe, text=True)
        assert holder.stdout.readline() == "active\n"
        return holder

    with start() as old:
        old.send_signal(signal.SIGSTOP)
        with start() as new:
            print(file=old.stdin, flush=True)
            old.send_signal(signal.SIGCONT)
            assert (old.stdout.read(), new.communicate("\n")[0]) == ("", "acted\n")


def test_the_logins_variables_reach_jobs_but_no_secret_reaches_slurm(monkeypatch, tmp_path):
    kept = {"no_proxy": "a,b", "HTTP_PROXY": "http://proxy:3128", "SSL_CERT_FILE": "/ca.pem"}
    kept |= {"APPTAINER_TMPDIR": "/t", "SLURM_CLUSTERS": "west", "MODULEPATH": "/m", "WORK": "/w"}
    unfit = ["SBATCH_ACCOUNT", "SQUEUE_STATES", "SLURM_JOB_ID", "APPTAINERENV_A", "HF_TOKEN"]
    unfit += ["MYSQL_PWD", "REGISTRY_AUTH", "LOADEDMODULES", "_ModuleTable001_"]
    aside = {"https_proxy": "http://ada:secret@proxy:3128", "TMPDIR": str(tmp_path)}
    monkeypatch.setattr(os, "environ", kept | aside | dict.fromkeys(unfit, "x"))
    monkeypatch.setattr(processes, "_login", {})
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    processes.keep_login_variables()
    assert "WORK" not in processes.environment(None)
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    processes.keep_login_variables()
    job, variables = processes.environment(None), processes.for_runners()
    assert kept.items() <= job.items() and job.keys().isdisjoint([*unfit, *aside])
    for folder, expected in ((tmp_path, str(tmp_path)), (tmp_path / "absent", "/tmp")):
        monkeypatch.setattr(os, "environ", {"TMPDIR": "/tmp"})
        login.adopt({"variables": variables | {"TMPDIR": str(folder)}})
        assert os.environ == aside | {"TMPDIR": expected}

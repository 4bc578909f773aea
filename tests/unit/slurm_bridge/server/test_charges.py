"""What the bridge makes of Slurm's accounting. sacct is a fake here."""

import asyncio
import pathlib

import pytest

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.server.jobs import charges, spool_worker
from slurm_bridge.server.state.ledger import Record
from slurm_bridge.slurm.budgets import Budget
from slurm_bridge.slurm.errors import Busy, Outage, Refusal

UID = "0123-4567-89ab"
PERIOD = pb.Period(since=1900000000, until=1900003600)


def record(namespace="team", spool="/home/ada/.sluice", **fields):
    return Record(UID, namespace, "p", "", "ada", f"{spool}/pods/{UID}", "", **fields)


def row(job, seconds=10, resources="billing=9,cpu=2,mem=64M,node=1", user="ada"):
    name, folder = (job.job_name, job.work_dir) if isinstance(job, Record) else job
    return "".join(f"{cell}|#|" for cell in (user, 2001, seconds, resources, name, folder)) + "\n"


def added(*rows):
    found = charges.add_up("".join(rows), "|#|")
    return {(x.namespace, x.user, x.pods): (x.cpu_seconds, x.gpu_seconds) for x in found}


@pytest.fixture
def sacct(tmp_path, monkeypatch):
    def write(script, counted="cpu,mem"):
        for name, text in (
            ("sacct", script),
            ("scontrol", f"echo AccountingStorageTRES = {counted}"),
        ):
            (tmp_path / name).write_text(f"#!/bin/sh\ncd {tmp_path}\n{text}\n")
            (tmp_path / name).chmod(0o755)
        return charges.Books(Budget())

    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    return write


def test_a_namespace_is_read_from_the_folder_that_a_job_starts_in():
    gang, array = record(group=f"gang-{'a' * 24}"), record("other", group=f"pods-{'b' * 24}")
    assert added(
        row(record()),
        row(("renamed by the site", record().work_dir)),
        row(gang, resources="cpu=16,gres/gpu:a100=4,gres/gpu=4,gres/gpumem=9,node=2"),
        row(array, resources="cpu=1,gres/gpu:a100=1,gres/gpu:h100=2"),
        row(record("queued"), resources=""),
        row((f"pod-{UID}", record().folder)),
        row(("my|job\nx", "/namespaces/team/pods/../x"), user=""),
    ) == {
        ("team", "ada", True): (200, 40),
        ("other", "ada", True): (10, 30),
        ("", "ada", True): (20, 0),
        ("", "2001", False): (20, 0),
    }


def test_output_that_is_cut_short_is_not_added_up():
    with pytest.raises(ValueError, match="cut short"):
        added(row(record())[:-10])


@pytest.mark.parametrize("namespace", ["team", "../../x", ""])
def test_a_job_starts_in_its_pods_folder(tmp_path, namespace):
    pod = record(namespace, tmp_path / "ada")
    for _ in range(2):
        spool_worker.create(pod.folder, {}, pod.namespace_link)
    assert pathlib.Path(pod.work_dir).samefile(pod.folder) and pod.folder in pod.work_dirs
    assert (pod.work_dir != pod.folder) == (namespace == "team")


@pytest.mark.parametrize(
    ("script", "error", "words"),
    [
        ("echo Slurm accounting storage is disabled >&2; exit 1", Refusal, "spec.accounting"),
        ("echo sacct: error: Too wide of a date range in query >&2", Outage, "Too wide"),
        ("echo nonsense", Outage, "Cannot read"),
    ],
)
async def test_a_failure_is_never_taken_for_no_usage(sacct, script, error, words):
    with pytest.raises(error, match=words):
        await sacct(script).read(PERIOD)


@pytest.mark.parametrize(("since", "until"), [(0, 1), (9, 9), (1, 10**7), (2**60, 2**60 + 1)])
async def test_a_period_must_be_short_and_real(sacct, since, until):
    with pytest.raises(Refusal, match="A period"):
        await sacct("").read(pb.Period(since=since, until=until))


async def test_many_callers_run_few_commands_and_one_at_a_time(sacct, tmp_path):
    books = sacct('mkdir running || exit 1; echo "$TZ $*" >>calls; rmdir running', "cpu,gres/gpu")
    answers = await asyncio.gather(*(books.read(PERIOD) for _ in range(20)), return_exceptions=True)
    assert answers[:4] == [pb.Charges(counts_gpus=True)] * 4
    assert all(isinstance(answer, Busy) for answer in answers[4:])
    calls = (tmp_path / "calls").read_text().splitlines()
    assert len(calls) == 4 and calls[0].startswith("UTC0 ")
    assert "--starttime=2030-03-17T17:46:40 --endtime=2030-03-17T18:46:40" in calls[0]

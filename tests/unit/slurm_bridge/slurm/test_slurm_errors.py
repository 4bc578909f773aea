"""What the bridge makes of the answers of Slurm's commands, which are fakes here."""

import asyncio
import os

import pytest

from slurm_bridge.server.state import monitor
from slurm_bridge.server.state.feed import Feed
from slurm_bridge.slurm import accounts
from slurm_bridge.slurm.backends import commands
from slurm_bridge.slurm.budgets import Budget
from slurm_bridge.slurm.errors import Busy, Outage, Refusal

ACCOUNT = accounts.Account("ada", os.getuid(), os.getgid(), (), "/")
FAILED = "sbatch: error: Batch job submission failed: "
POLICY = f"sbatch: error: AssocMaxSubmitJobLimit\n{FAILED}Job violates accounting/QOS policy"


@pytest.fixture
def fake(tmp_path, monkeypatch):
    def command(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    def failing(name, words):
        (tmp_path / "words").write_text(words)
        command(name, f"cat {tmp_path}/words >&2; exit 1")

    command.failing = failing
    command("scontrol", "echo 'ClusterName = east'")
    command("squeue", "")
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    return command


async def submit(slurm=None):
    return await (slurm or commands.Commands(Budget())).submit(ACCOUNT, {"job-name": "j"}, "")


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        (f"{FAILED}Required partition not available (inactive or drain)", Busy),
        (f"{FAILED}System submissions disabled", Busy),
        (f"{FAILED}Requested reservation not usable now", Busy),
        (f"{FAILED}Unable to create job record, try again", Busy),
        (f"{FAILED}Invalid user id", Busy),
        (f"{FAILED}Unexpected message received", Outage),
        (f"{FAILED}Message receive failure", Outage),
        (f"{FAILED}Socket timed out on send/recv operation", Outage),
        (f"sbatch: error: Closed temporarily\n{FAILED}Unspecified error", Outage),
        ("", Outage),
        (f"{FAILED}Invalid partition name specified", Refusal),
        (f"{FAILED}Requested node configuration is not available", Refusal),
        (f"sbatch: error: Ask communications@site\n{FAILED}Invalid qos specification", Refusal),
        (f"sbatch: error: Name a project and try again\n{FAILED}Unspecified error", Refusal),
    ],
)
async def test_an_error_of_sbatch_passes_lasts_or_leaves_a_doubt(fake, words, kind):
    fake.failing("sbatch", words)
    with pytest.raises((Outage, Refusal)) as caught:
        await submit()
    assert caught.type is kind


async def test_a_sites_advice_does_not_make_a_refused_trial_doubtful(fake):
    advice = "sbatch: error: That is currently not available without authentication"
    fake.failing("sbatch", f"{advice}\nallocation failure: Invalid account")
    assert await commands.Commands(Budget()).try_out(ACCOUNT, {}) is None


async def test_a_step_in_an_arrays_task_on_a_named_cluster_gets_the_tasks_own_id(fake):
    fake("squeue", "echo 'CLUSTER: west'; echo 12")
    fake("srun", 'echo "$1"')
    step = await commands.Commands(Budget(), "west").start_step(ACCOUNT, "10_2", ["true"])
    assert (await step.communicate())[0] == b"--jobid=12\n"


async def test_a_limit_that_no_job_counts_against_is_explained_and_then_final(fake, monkeypatch):
    slurm = commands.Commands(Budget())
    fake.failing("sbatch", POLICY)
    with pytest.raises(Busy, match="ada has no job"):
        await submit(slurm)
    monkeypatch.setattr(commands, "_BARRED_SECONDS", -1)
    with pytest.raises(Refusal, match="Name another Slurm account"):
        await submit(slurm)


async def test_a_limit_that_the_accounts_jobs_fill_is_waited_out(fake, monkeypatch):
    slurm = commands.Commands(Budget())

    async def one_job(*filters):
        return ["a job"]

    monkeypatch.setattr(slurm, "_squeue", one_job)
    monkeypatch.setattr(commands, "_BARRED_SECONDS", -1)
    fake.failing("sbatch", POLICY)
    with pytest.raises(Busy, match="waits for one of them"):
        await submit(slurm)


@pytest.mark.parametrize(("printed", "answer"), [("7;west", "7;west"), ("7;east", "7")])
async def test_sbatch_names_only_another_cluster(fake, printed, answer):
    fake("sbatch", f"echo '{printed}'")
    assert await submit() == answer


async def test_commands_reach_another_cluster(fake, tmp_path):
    for name in ("squeue", "scancel"):
        fake(name, f'echo "$SLURM_CLUSTERS" >> {tmp_path}/asked; echo "CLUSTER: west"')
    west = commands.Commands(Budget()).on("west")
    assert await west.jobs() == []
    await west.cancel(ACCOUNT, "j", False)
    assert (tmp_path / "asked").read_text().split() == ["west", "west"]


async def test_slurmctld_is_asked_about_a_job_by_its_id(fake):
    slurm = commands.Commands(Budget())
    head = "JobId=7 JobName=a b\n UserId=ada(5) GroupId=g(6)\n JobState=RUNNING X=1"
    fake("scontrol", f"echo '{head}\n WorkDir=/w x\n StdOut=/o'")
    assert await slurm.details_of("7") == commands.parsing.Details(
        "a b", "RUNNING", "ada", "/w x", "/o"
    )
    fake.failing("scontrol", "slurm_load_jobs error: Invalid job id specified")
    assert await slurm.details_of("7") is None
    fake.failing("scontrol", "slurm_load_jobs error: Unable to contact slurm controller")
    with pytest.raises(Outage):
        await slurm.details_of("7")


async def test_a_fault_in_one_tick_is_reported_and_does_not_end_the_bridge(fake, monkeypatch):
    monkeypatch.setattr(monitor, "_HURRIED_SECONDS", 0)
    watcher, errors = monitor.Monitor(commands.Commands(Budget()), Feed(), 1e9, 0), []
    watcher._feed.cluster_changed = lambda: errors.append(watcher.cluster.error)
    faults = [asyncio.CancelledError(), KeyError("odd")]

    async def observe(jobs, asked):
        raise faults.pop()

    with pytest.raises(asyncio.CancelledError):
        await watcher.run(observe)
    assert errors == ["", "The bridge cannot follow Slurm: KeyError('odd')", ""]


async def test_a_heterogeneous_job_is_cancelled_whole(fake, tmp_path):
    rows = "".join(f"{id_}@ada@RUNNING@@@@j@@@0@@" for id_ in ("7+0", "7+1", "9"))
    fake("squeue", f'words="$*"; echo {rows} | sed "s/@/${{words##*:}}/g"')
    fake("scancel", f'echo "$@" >>{tmp_path}/cancelled')
    await commands.Commands(Budget()).cancel(ACCOUNT, "j", False, ["7"])
    assert (tmp_path / "cancelled").read_text() == "--quiet 7\n"


async def test_working_directories_are_those_of_whole_jobs(fake):
    fake("squeue", "printf '%s\\n' '5 /a b' '6_[1-9:2%3] /c' '6_0 /c' '7+0 /d' '7+1 /e'")
    found = await commands.Commands(Budget()).work_dirs("ada")
    assert found == {"5": "/a b", "6": "/c", "7": "/d"}


async def test_a_scripts_job_gets_its_umask_and_no_option_of_the_bridges(fake, tmp_path):
    fake("sbatch", f'echo "$SLURM_UMASK $*" >{tmp_path}/asked; echo 7')
    options = {"umask": "0027", "nodes": "2", "1.hold": ""}
    assert await commands.Commands(Budget()).submit_as_it_is(ACCOUNT, options, "") == "7"
    assert (tmp_path / "asked").read_text() == "0027 --parsable --nodes=2 : --hold\n"

"""The chaos run's checker, on made-up evidence."""

import dataclasses

import pytest

from tests.e2e.chaos import checking
from tests.e2e.chaos.checking import Evidence, Fault, Job, Piece

POD = Piece("p", "pod-1", 42, True, 100, starts=[101], ends=[110], outcomes=[("Failed", 42, "")])
JOB = Job("7", "pod-1", "FAILED", "host-2", 100, 101, 110)
KILLED = {"ends": [], "outcomes": [("Failed", 143, "Cancelled")]}


def kinds(jobs=(JOB,), faults=(), claims=(), holders=(), left=(), drained=(), lost=(), **pod):
    evidence = Evidence(
        [dataclasses.replace(POD, **pod)],
        faults,
        jobs,
        claims,
        holders,
        left,
        [],
        drained,
        dict(lost),
    )
    return [finding.kind for finding in checking.check(evidence)[0]]


@pytest.mark.parametrize(
    ("change", "found"),
    [
        ({}, []),
        ({"starts": [101, 102]}, ["duplicate"]),
        ({"jobs": [JOB, JOB._replace(id="8")]}, ["duplicate"]),
        ({"jobs": [JOB._replace(state="NODE_FAIL", submit=90), JOB]}, []),
        ({"jobs": [Job("6", "pod-1", "NODE_FAIL", "host-3", 70, 71, 75), JOB]}, []),
        ({"jobs": [JOB, Job("8", "pod-1", "FAILED", "host-3", 130, 131, 132)]}, ["duplicate"]),
        (KILLED, ["wrongly killed"]),
        ({**KILLED, "deleted": True}, []),
        ({"outcomes": [("Failed", None, "JobLost")]}, ["lost outcome"]),
        ({"outcomes": []}, ["lost pod"]),
        ({"ends": [], "outcomes": [("Succeeded", 0, "")]}, ["guessed outcome", "wrongly killed"]),
        ({"outcomes": [("Succeeded", 0, ""), ("Failed", 42, "")]}, ["changed outcome"]),
        ({"drained": ["host-2"]}, ["left drained"]),
        ({"jobs": [JOB._replace(name="other"), JOB]}, ["reused id"]),
        ({"lost": {"host-2": "mountpoint /mnt"}}, ["harmed the admin's"]),
        ({"left": ["pod-1"]}, ["leaked job"]),
        ({"claims": [("h", {"id": "a"}), ("h", {"id": "b"})]}, ["double claim"]),
        ({"claims": [("h", {"id": "a", "released": True}), ("h", None), ("h", {"id": "b"})]}, []),
        ({"holders": [("h", ["one", "two"])]}, ["double claim"]),
    ],
)
def test_each_broken_promise_is_found(change, found):
    assert kinds(**change) == found


@pytest.mark.parametrize(
    ("fault", "excused"),
    [
        (Fault("reboot", "host-2", 105, 108), True),
        (Fault("reboot", "host-3", 105, 108), False),
        (Fault("reboot", "host-2", 50, 60), False),
        (Fault("kill runner", "7", 105, 108), True),
        (Fault("kill slurmctld", "slurmctld", 103, 106), True),
        (Fault("kill slurmctld", "slurmctld", 109, 112), False),
        *(
            (Fault(kind, "host-2", 100, 110), False)
            for kind in ("cut link", "fill spool", "kill bridge")
        ),
    ],
)
def test_only_a_fault_that_destroys_a_job_by_itself_excuses_its_end(fault, excused):
    assert kinds(faults=[fault], **KILLED) == ([] if excused else ["wrongly killed"])


def test_a_crash_of_slurmctld_excuses_no_pod_that_had_not_started():
    crash = [Fault("kill slurmctld", "slurmctld", 103, 106)]
    assert kinds(faults=crash, **KILLED, starts=[]) == ["never ran"]
    assert kinds(faults=crash, **KILLED, starts=[], is_pod=False) == []


@pytest.mark.parametrize(("kind", "found"), [("kill slurmctld", []), ("cut link", ["leaked job"])])
def test_only_a_crash_excuses_a_plain_job_that_stays_held(kind, found):
    assert kinds(faults=[Fault(kind, "x", 150, 152)], is_pod=False, held=True, ends=[]) == found

"""A script's pod ends only when Slurm says that its job has."""

import pytest

from tests.unit.vkubelet.pods.reported import RUNNING, status

EXITED = {"terminated": {"exitCode": 3, **RUNNING["running"]}}


def container_of(found):
    return found["containerStatuses"][0]


@pytest.mark.parametrize("outcome", ["Succeeded", "Failed", "Stopped"])
def test_an_exit_is_not_shown_while_slurm_may_run_the_job_again(outcome):
    found = status("COMPLETING", EXITED, outcome, script=True)
    assert (found["phase"], container_of(found)["state"]) == ("Running", RUNNING)


@pytest.mark.parametrize(("state", "code"), [(EXITED, 3), (RUNNING, 137)])
def test_a_requeued_jobs_container_waits_with_its_last_exit(state, code):
    found = status("PENDING", state, script=True, requeued=True, reason="BeginTime")
    waiting, last = container_of(found)["state"]["waiting"], container_of(found)["lastState"]
    assert (found["phase"], waiting["reason"]) == ("Running", "Requeued")
    assert "BeginTime" in waiting["message"] and last["terminated"]["exitCode"] == code


@pytest.mark.parametrize(
    ("job", "outcome", "phase", "reason"),
    [
        ("COMPLETED", "Stopped", "Succeeded", ""),
        ("FAILED", "Stopped", "Failed", ""),
        ("TIMEOUT", "Succeeded", "Failed", "DeadlineExceeded"),
        ("CANCELLED", "Succeeded", "Failed", "Cancelled"),
        ("GONE", "Succeeded", "Succeeded", ""),
        ("COMPLETED", None, "Failed", "RunnerFailed"),
    ],
)
def test_slurm_has_the_last_word_if_it_has_any(job, outcome, phase, reason):
    found = status(job, EXITED, outcome, script=True)
    assert (found["phase"], found["reason"]) == (phase, reason)


@pytest.mark.parametrize("job", ["CANCELLED", "GONE", "COMPLETED"])
def test_an_earlier_runs_success_does_not_count(job):
    found = status(job, EXITED, "Succeeded", script=True, requeued=True)
    assert found["phase"] == "Failed" and "terminated" in container_of(found)["state"]

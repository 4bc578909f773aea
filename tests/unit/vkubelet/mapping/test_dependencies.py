import types

import pytest

from sluice.core import names
from sluice.core.control.reconciling import Waiting
from slurm_bridge.protocol import bridge_pb2 as pb
from vkubelet.mapping import dependencies
from vkubelet.mapping.dependencies import Earlier
from vkubelet.pods import earlier_jobs
from vkubelet.translation.inputs import Refusal

JOBS = {
    "live": Earlier(["1"], None),
    "good": Earlier(["2"], True),
    "bad": Earlier(["3"], False),
    "refused": Earlier([], False),
}


def resolve(text):
    return dependencies.resolve(text, JOBS.__getitem__)


@pytest.mark.parametrize(
    ("text", "asked"),
    [
        ("afterok:12_3,singleton", "afterok:12_3,singleton"),
        ("afterok:job/live:job/good:9,singleton", "afterok:1,afterok:9,singleton"),
        ("AfterOK:job/good,afternotok:job/bad,afterany:job/bad,after:job/refused", ""),
        ("after:job/live+5,after:job/good+5", "after:1+5,after:2+5"),
        ("aftercorr:job/good,aftercorr:job/bad", "aftercorr:3"),
        ("afterok:job/bad?afterok:job/live?afterany:9", "afterok:1?afterany:9"),
        ("afterok:job/live?afterok:job/good", ""),
    ],
)
def test_slurm_is_asked_only_to_wait_for_what_is_not_settled(text, asked):
    assert resolve(text) == asked


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("afterok:job/live:job/bad", "DependencyNeverSatisfied"),
        ("afternotok:job/good", "DependencyNeverSatisfied"),
        ("aftercorr:job/refused", "DependencyNeverSatisfied"),
        ("afterok:job/bad?afternotok:job/good", "DependencyNeverSatisfied"),
        ("afterokay:job/bad", "InvalidOption"),
        ("afterok:job/good?afterany:9,afterok:job/bad", "InvalidOption"),
    ],
)
def test_a_job_that_could_never_start_is_refused(text, reason):
    with pytest.raises(Refusal) as caught:
        resolve(text)
    assert caught.value.reason == reason


def test_a_job_waits_until_slurm_has_the_earlier_one():
    with pytest.raises(Waiting, match="Job unsent"):
        earlier_jobs.look_up("unsent", [], None)


@pytest.mark.parametrize(
    ("text", "free"),
    [("singleton,afterok:job/a+5:job/b", True), ("afterok:job/a:7", False), ("7", False)],
)
def test_only_a_dependency_within_the_namespace_needs_no_permission(text, free):
    assert dependencies.stays_in_namespace(text) == free


@pytest.mark.parametrize(
    ("phases", "succeeded"),
    [
        (["Succeeded", "Succeeded"], True),
        (["Succeeded", "Failed"], False),
        (["Failed", "Running"], None),
        (["Succeeded"], None),
    ],
)
def test_an_array_has_succeeded_only_if_all_its_pods_show_that(phases, succeeded):
    notes = {names.SCRIPT_ANNOTATION: "#!/bin/sh", f"{names.SBATCH_PREFIX}array": "1-2"}
    shared = {"labels": {names.JOB_NAME_LABEL: "a"}, "annotations": notes}
    pods = [
        {"metadata": {"uid": n, **shared}, "status": {"phase": phase}}
        for n, phase in enumerate(phases)
    ]
    link = types.SimpleNamespace(pods={n: pb.Pod(job=pb.Job(id=f"7_{n}")) for n in (0, 1)})
    assert earlier_jobs.look_up("a", pods, link) == (["7"], succeeded)

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.kinds import Key
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.slurm import parsing
from tests.unit.builders import pod
from tests.unit.vkubelet.pods.reported import RUNNING, status
from vkubelet.nodes import conditions, virtual
from vkubelet.pods import statuses
from vkubelet.pods.reports import Report

STATES = sorted({*parsing.ENDED, "GONE", "PENDING", "RUNNING", "COMPLETING", "SPECIAL_EXIT", "NEW"})


@given(
    st.sampled_from(STATES),
    st.sampled_from([None, RUNNING, {"terminated": {"exitCode": 0}}]),
    st.sampled_from([None, "Succeeded", "Failed", "Stopped"]),
)
def test_only_the_runner_can_say_succeeded_and_only_an_end_ends_a_pod(job, state, outcome):
    found = status(job, state, outcome)
    assert (found["phase"] == "Succeeded") == (outcome == "Succeeded")
    over = outcome in ("Succeeded", "Failed") or job in {*parsing.ENDED, "GONE"}
    assert (found["phase"] in statuses.ENDED_PHASES) == over
    assert not (over and "running" in found["containerStatuses"][0]["state"])


@pytest.mark.parametrize(
    ("job", "reason"),
    [("TIMEOUT", "DeadlineExceeded"), ("GONE", "JobLost"), ("COMPLETED", "RunnerFailed")],
)
def test_a_job_that_ends_under_its_container_gives_slurms_reason(job, reason):
    found = status(job, RUNNING)
    assert found["reason"] == reason
    assert (
        found["containerStatuses"][0]["state"]["terminated"]["reason"] == "ContainerStatusUnknown"
    )


@pytest.mark.parametrize(
    ("job", "reason"),
    [("CANCELLED", "Error"), ("TIMEOUT", "Error"), ("NODE_FAIL", "ContainerStatusUnknown")],
)
def test_a_container_that_ignores_slurms_term_is_known_to_be_killed(job, reason):
    main = {"state": RUNNING, "lastState": {}, "restartCount": 0}
    asked = {"container": "main", "reason": "Killing", "message": "", "warning": False, "count": 1}
    events = [asked | {"lastAt": "2026-01-01T00:00:00Z"}]
    report = json.dumps({"containers": {"main": main}, "events": events}).encode()
    ended = status(job, report=report)["containerStatuses"][0]["state"]["terminated"]
    assert (ended["reason"], ended["exitCode"]) == (reason, 137)


def test_a_pod_that_waits_for_another_job_tells_why():
    found = status("UNRUN", reason="NODE_FAIL")
    assert found["phase"] == "Pending" and "7 never ran (NODE_FAIL)" in found["message"]


def test_a_queued_pod_tells_why():
    assert status("PENDING", reason="Priority")["message"] == "Slurm job 7 is queued: Priority."
    assert "at 1970-01-01T00:01:00Z" in status("PENDING", reason="X", starts_at=119)["message"]


@pytest.mark.parametrize("job", STATES)
def test_only_what_is_not_the_pods_doing_is_a_disruption(job):
    marked = "DisruptionTarget" in [item["type"] for item in status(job, RUNNING)["conditions"]]
    assert marked == (job in ("NODE_FAIL", "BOOT_FAIL", "PREEMPTED", "GONE", "TIMEOUT"))


@given(st.binary(min_size=1) | st.just(b'{"containers": {"main": {"state": {"evil": 1}}}}'))
def test_a_garbled_report_counts_as_none(report):
    assert status("RUNNING", report=report)["phase"] == "Pending"


def test_a_transition_time_moves_only_with_the_status():
    old = [conditions.condition("Ready", True, "A") | {"lastTransitionTime": "then"}]
    assert conditions.changed(old, [conditions.condition("Ready", True, "A")]) == []
    (reworded,) = conditions.changed(old, [conditions.condition("Ready", True, "B")])
    (flipped,) = conditions.changed(old, [conditions.condition("Ready", False, "A")])
    assert reworded["lastTransitionTime"] == "then" != flipped["lastTransitionTime"]


@pytest.mark.parametrize(
    ("states", "outage", "ready"),
    [
        (["IDLE", "DRAIN"], "", "True"),
        (["MIXED"], "no answer", "True"),
        (["DOWN"], "", "False"),
        (["IDLE", "NOT_RESPONDING"], "", "True"),
    ],
)
def test_only_a_fault_of_the_node_itself_makes_it_unready(states, outage, ready):
    spec = {"endpoints": [{"host": "h", "port": 1}], "tlsSecretRef": {"name": "s"}}
    bridge = SlurmBridge.model_validate({"metadata": {"name": "b"}, "spec": spec})
    (node,) = virtual.desired(bridge, pb.Cluster(nodes=[pb.Node(name="n", states=states)]), outage)
    found = {item["type"]: item["status"] for item in node.conditions}
    assert (found["Ready"], found["PIDPressure"]) == (ready, "False")


@given(st.sets(st.text("aA_-.0é", min_size=1, max_size=70), min_size=2, max_size=5))
def test_every_slurm_name_gets_a_valid_node_name_of_its_own(slurm_names):
    found = {virtual.node_name(Key("default", "hpc"), "machine", name) for name in slurm_names}
    assert len(found) == len(slurm_names)
    assert all(name[-1] != "-" and set(name) <= set("abcdefghnop-0123456789") for name in found)


def test_a_lost_report_takes_no_container_back():
    ended = status("RUNNING", {"terminated": {"exitCode": 3}})
    record = pb.Pod(job=pb.Job(state="GONE", ended=True))
    later = statuses.compute(pod() | {"status": ended}, record, Report())
    assert later["containerStatuses"] == ended["containerStatuses"]

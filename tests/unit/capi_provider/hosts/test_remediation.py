"""Remediation on fake machines, which fail the test if they are rebooted under a job."""

import pytest

from capi_provider.controlplane import draining
from capi_provider.hosts.power.remediation import RemediationReconciler
from capi_provider.members import Member
from sluice.core import clock, names
from sluice.core.control.caching import Store
from sluice.core.resources.infrastructure import SluiceMachine
from sluice.core.resources.kinds import Key
from slurm_bridge.protocol import bridge_pb2 as pb
from tests.unit.capi_provider.hosts.fake_rack import CLAIM, FakeRack


@pytest.fixture
async def rack(monkeypatch):
    rack = FakeRack(monkeypatch)
    rack.change(spec={"claim": CLAIM})
    rack.machines["a"].claim = CLAIM["id"]
    await rack.settle(1)
    chosen = {"host": {"name": "a", "claimID": CLAIM["id"]}}
    rack.api.put("sluicemachines", {"metadata": {"name": "m"}, "spec": chosen})
    metadata = {
        "name": "m",
        "uid": "u",
        "annotations": {names.SLURM_DRAIN_HOOK: "Compute"},
        "ownerReferences": [{"kind": "MachineSet"}],
    }
    spec = {"providerID": "p", "infrastructureRef": {"kind": "SluiceMachine", "name": "m"}}
    addresses = [{"type": type_, "address": "a"} for type_ in ("Hostname", "InternalIP")]
    rack.api.put(
        "machines", {"metadata": metadata, "spec": spec, "status": {"addresses": addresses}}
    )
    owner = {"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "name": "m", "uid": "u"}
    remedy = {"metadata": {"name": "m", "ownerReferences": [owner]}, "spec": {"reboots": 2}}
    rack.api.put("sluiceremediations", remedy)
    return rack


def change(rack, plural, **patch):
    rack.api.change(plural, "m", patch)


def slurm_says(rack, status, reason):
    condition = {"type": names.DRAINED_CONDITION, "status": status, "reason": reason}
    change(rack, "machines", status={"conditions": [condition]})


def asked_of_slurm(rack):
    (member,) = draining.request([Member(rack.api.objects["machines", "m"])], Store()).members
    return pb.Member.Intent.Name(member.intent)


async def step(rack, *, overdue=False):
    """As a manager that has just started. Return the reason that it gives."""
    if overdue:
        change(rack, "sluiceremediations", status={"rebootedAt": clock.format_time(1)})
    rack.restart()
    reconciler = RemediationReconciler(rack.runtime, rack.bmcs, rack.shells)
    reconciler.queue.add = lambda key: None
    rack.runtime.store(SluiceMachine.KIND).put(rack.api.objects["sluicemachines", "m"])
    await reconciler._run(Key("default", "m"))
    return rack.api.objects["sluiceremediations", "m"]["status"]["conditions"][-1]["reason"]


@pytest.mark.parametrize(
    "answer", [("False", "WaitingForJobs"), ("False", "SlurmUnreachable"), ("True", "Drained")]
)
async def test_a_dark_node_is_left_alone_until_slurm_has_let_it_go(rack, answer):
    rack.machines["a"].up = False
    slurm_says(rack, *answer)
    assert [await step(rack), await step(rack)] == ["WaitingForSlurm"] * 2
    assert asked_of_slurm(rack) == "LEAVE" and rack.machines["a"].log == []


async def test_jobs_that_slurm_has_lost_sight_of_are_waited_for(rack):
    rack.machines["a"].busy = True
    slurm_says(rack, "True", names.LEFT_FOR_REBOOT)
    assert await step(rack) == "JobsRunning"


@pytest.mark.parametrize(
    "change",
    [{"claim": "another"}, {"claim": None}, {"schedulers": ["k3s"]}, {"refuses_login": True}],
)
async def test_a_machine_that_may_work_for_someone_else_is_not_rebooted(rack, change):
    vars(rack.machines["a"]).update(change)
    slurm_says(rack, "True", names.LEFT_FOR_REBOOT)
    assert await step(rack) == "InUse" and rack.machines["a"].log == []


async def test_a_reboot_then_a_power_cycle_then_a_new_machine(rack):
    machine = rack.machines["a"]
    slurm_says(rack, "True", names.LEFT_FOR_REBOOT)
    assert [await step(rack), await step(rack)] == ["Rebooting"] * 2
    assert asked_of_slurm(rack) == "DRAIN" and machine.log == ["reboot"]
    machine.tick()
    assert await step(rack) == "Rebooted" and asked_of_slurm(rack) == "SERVE"
    assert await step(rack, overdue=True) == "Rebooting" and machine.log == ["reboot", "cycle"]
    assert await step(rack, overdue=True) == "Replacing"
    assert ("machines", "m") not in rack.api.objects


async def test_no_job_may_start_before_the_reboot_even_if_the_machine_looks_healthy(rack):
    slurm_says(rack, "True", names.LEFT_FOR_REBOOT)
    await step(rack)
    change(rack, "sluiceremediations", metadata={"deletionTimestamp": clock.now()})
    await step(rack)
    assert asked_of_slurm(rack) == "DRAIN"
    rack.machines["a"].tick()
    await step(rack)
    assert asked_of_slurm(rack) == "SERVE"
    assert not rack.api.objects["sluiceremediations", "m"]["metadata"]["finalizers"]


@pytest.mark.parametrize(
    ("owners", "ending"), [([{"kind": "MachineSet"}], "Replacing"), ([], "NotReplaced")]
)
async def test_a_bmc_in_doubt_is_not_used(rack, owners, ending):
    rack.machines["a"].up, rack.machines["a"].uuid = False, None
    change(rack, "machines", metadata={"ownerReferences": owners})
    slurm_says(rack, "True", names.LEFT_FOR_REBOOT)
    assert await step(rack) == ending and rack.machines["a"].log == []


async def test_a_machine_that_has_recovered_is_kept_though_the_request_stays(rack):
    slurm_says(rack, "True", names.LEFT_FOR_REBOOT)
    await step(rack)
    healthy = {"type": "HealthCheckSucceeded", "status": "True"}
    change(rack, "machines", status={"conditions": [healthy]})
    assert await step(rack, overdue=True) == "Healthy" and asked_of_slurm(rack) == "SERVE"

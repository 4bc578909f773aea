"""What is said of a Slurm node that needs a person, and of a controller that must stay."""

import pytest

from capi_provider.controlplane import attendance
from capi_provider.controlplane.reconciler import ControlPlaneReconciler
from capi_provider.members import Member
from sluice.core import clock, names
from sluice.core.control.caching import Store
from sluice.core.control.runtime import Runtime, Scope
from sluice.doctor import clusters
from sluice.doctor.findings import Check, Link
from slurm_bridge.protocol import bridge_pb2 as pb
from tests.unit import builders
from tests.unit.capi_provider.controlplane.made_up_cluster import arrived, machine
from tests.unit.fake_api import FakeApi

LONG_AGO = "2020-01-01T00:00:00Z"


def api_with(body):
    (api := FakeApi()).put("machines", body)
    return api, Member(api.objects["machines", body["metadata"]["name"]])


async def reported(*nodes, strays=(), **metadata):
    body = machine("n", controller=False, **({"creationTimestamp": LONG_AGO} | metadata))
    body["spec"]["infrastructureRef"] = {"name": "n"}
    api, member = api_with(body)
    reply = pb.SyncNodesReply(cluster=pb.Cluster(nodes=nodes), strays=strays)
    for _ in range(2):
        await attendance.report(api, [member], reply)
        member = Member(api.objects["machines", "n"])
    return member, [event["message"] for event in api.all("events")]


@pytest.mark.parametrize(
    ("states", "reason", "said"),
    [
        (["IDLE", "DRAIN"], "Kill task failed", True),
        (["DOWN"], "Node unexpectedly rebooted", True),
        (["IDLE", "DRAIN"], "sluice:cordoned", False),
        (["IDLE"], "", False),
    ],
)
async def test_a_drain_that_needs_a_person_is_an_event_a_metric_and_a_finding(states, reason, said):
    node = pb.Node(name="n", states=states, reason=reason)
    member, events = await reported(node)
    assert [reason in message for message in events] == [True] * said
    (store := Store()).put(member.body)
    assert attendance.count(store) == ({("default/hpc", "NodeOutOfService"): 1} if said else {})
    (finding,) = clusters.slurm(Check(Link.SLURM, "hpc"), pb.Cluster(known=True, nodes=[node]))
    assert bool(finding.problem) == said


@pytest.mark.parametrize(
    ("strays", "words"),
    [([], "Slurm has no node n"), ([pb.Node(name="n.lab")], "registered as n.lab, and not as n")],
)
async def test_a_node_that_does_not_register_is_named_with_its_move(strays, words):
    member, (event,) = await reported(strays=strays)
    claim = {"id": "c" * 8, "machine": "n", "cluster": "hpc"}
    host = builders.host("h", claim=claim, move={"id": "1" * 8, "to": "compute"})
    (finding,) = clusters.unregistered(member, [host])
    assert words in event and words in finding.problem and "move of h" in finding.problem


@pytest.mark.parametrize("when", [{"deletionTimestamp": LONG_AGO}, {"creationTimestamp": None}])
async def test_a_machine_that_is_coming_or_going_may_lack_its_node(when):
    member, events = await reported(**{key: value or clock.now() for key, value in when.items()})
    assert not events and not member.condition(names.NODE_FAULT_CONDITION)


@pytest.mark.parametrize(
    ("state_dir", "conversion", "held"),
    [(None, "", True), ("/shared", "Converting.", True), ("/shared", "", False)],
)
async def test_a_controller_is_held_for_its_data_though_no_worker_is_left(
    state_dir, conversion, held
):
    api, member = api_with(machine("c", deletionTimestamp=LONG_AGO))
    scope = arrived(member.body)
    scope.plane.spec.state_dir = state_dir
    await ControlPlaneReconciler(Runtime(api, Scope()), "default")._roll_controllers(
        scope, conversion
    )
    assert Member(api.objects["machines", "c"]).held == held

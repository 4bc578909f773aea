from hypothesis import given
from hypothesis import strategies as st

from slurm_bridge import wellknown
from slurm_bridge.server.membership import Verb, plan
from slurm_bridge.v1 import bridge_pb2 as pb

NODES = st.builds(
    lambda base, flags, reason, jobs: pb.Node(
        name="n", states=[base, *sorted(flags)], reason=reason, job_ids=jobs
    ),
    st.sampled_from(["IDLE", "IDLE", "MIXED", "ALLOCATED", "DOWN", "UNKNOWN"]),
    st.sets(st.sampled_from(["DRAIN", "COMPLETING", "NOT_RESPONDING"])) | st.just({"DRAIN"}),
    st.sampled_from(["", "bad disk", wellknown.JOINING, wellknown.LEAVING]),
    st.sampled_from([[], ["1"]]),
)
REQUESTS = st.sampled_from([{}, {"members": ["n"]}, {"leaving": ["n"]}]).map(
    lambda fields: pb.SyncNodesRequest(**fields)
)


def verbs(node, request, error=""):
    return [
        action.verb for action in plan(pb.Cluster(known=True, nodes=[node], error=error), request)
    ]


@given(NODES, REQUESTS)
def test_a_node_is_removed_only_when_drained_and_provably_empty(node, request):
    if Verb.REMOVE in verbs(node, request):
        assert "DRAIN" in node.states and "COMPLETING" not in node.states
        assert node.states[0] in ("IDLE", "DOWN") and not node.job_ids
        assert not request.members


@given(NODES, REQUESTS)
def test_an_admins_drain_is_neither_undone_nor_overwritten(node, request):
    node.reason = "bad disk"
    node.states.append("DRAIN")
    assert set(verbs(node, request)) <= {Verb.REMOVE}


@given(NODES, REQUESTS)
def test_nothing_is_done_on_a_stale_view(node, request):
    assert verbs(node, request, error="no answer") == []


def test_a_node_goes_from_joining_to_gone():
    member, leaving = pb.SyncNodesRequest(members=["n"]), pb.SyncNodesRequest(leaving=["n"])
    joining = pb.Node(name="n", states=["IDLE", "DRAIN"], reason=wellknown.JOINING)
    assert verbs(joining, pb.SyncNodesRequest()) == []
    assert verbs(joining, member) == [Verb.ADMIT]
    assert verbs(pb.Node(name="n", states=["IDLE"]), leaving) == [Verb.DRAIN]
    assert verbs(pb.Node(name="n", states=["IDLE", "DRAIN"]), leaving) == [Verb.REMOVE]

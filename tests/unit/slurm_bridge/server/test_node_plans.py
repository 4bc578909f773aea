from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol import wellknown
from slurm_bridge.server.nodes.node_plans import Action, Verb, admins_drain, placeholder_name, plan

NODES = st.builds(
    lambda base, flags, reason, jobs: pb.Node(
        name="n", states=[base, *sorted(flags)], reason=reason, jobs=jobs
    ),
    st.sampled_from(["IDLE", "IDLE", "MIXED", "ALLOCATED", "DOWN", "UNKNOWN"]),
    st.sets(st.sampled_from(["DRAIN", "COMPLETING", "NOT_RESPONDING"])) | st.just({"DRAIN"}),
    st.sampled_from(["", "bad disk", wellknown.JOINING, wellknown.CORDONED, wellknown.LEAVING]),
    st.sampled_from([[], [pb.RunningJob(id="1")]]),
)
MEMBERS = st.none() | st.builds(
    pb.Member,
    node=st.just("n"),
    intent=st.sampled_from(pb.Member.Intent.values()),
    evict=st.booleans(),
)
SPARE = pb.Spare(node="n", cpus=4)


def actions(nodes, member=None, error="", past=None, undone=(), **request):
    wish = pb.SyncNodesRequest(members=[member] if member else [], **request)
    return plan(pb.Cluster(known=True, nodes=nodes, error=error), wish, past or {}, undone=undone)


def verbs(node, member, **options):
    return [action.verb for action in actions([node], member, **options)]


@settings(max_examples=500)
@given(NODES, MEMBERS)
def test_no_job_is_ended_and_no_busy_node_removed_without_a_deadline(node, member):
    if Verb.REMOVE in verbs(node, member):
        assert "DRAIN" in node.states and "COMPLETING" not in node.states
        assert node.states[0] in ("IDLE", "DOWN") and not node.jobs
        assert member is None or member.intent == pb.Member.LEAVE
    if Verb.EVICT in verbs(node, member):
        assert member.evict and member.intent in (pb.Member.DRAIN, pb.Member.LEAVE)
        assert "DRAIN" in node.states


@given(NODES, MEMBERS)
def test_an_admins_drain_is_neither_undone_nor_overwritten(node, member):
    node.reason = "bad disk"
    node.states.append("DRAIN")
    assert set(verbs(node, member)) <= {Verb.REMOVE, Verb.EVICT}


@given(NODES, MEMBERS)
def test_nothing_is_done_on_a_stale_view(node, member):
    assert verbs(node, member, error="no answer", spares=[SPARE]) == []


def test_a_node_is_admitted_only_as_a_member_and_with_its_old_drain():
    joining = pb.Node(name="n", states=["IDLE", "DRAIN"], reason=wellknown.JOINING)
    assert verbs(joining, None, expecting=True) == []
    assert verbs(joining, None) == [Verb.REMOVE]
    assert verbs(joining, pb.Member(node="n")) == [Verb.UNDRAIN]
    assert actions([joining], pb.Member(node="n"), past={"n": "fan"}) == [
        Action(Verb.DRAIN, "n", "fan")
    ]


def test_a_silent_node_loses_only_the_reason_of_a_drain_that_has_ended():
    def planned(reason, *states):
        return actions([pb.Node(name="n", states=states, reason=reason)], pb.Member(node="n"))

    for ended in (wellknown.JOINING, "bad fan", "Not responding"):
        reason = f"{ended} : Not responding"
        assert planned(reason, "DOWN") == [Action(Verb.SET_REASON, "n", "Not responding")]
        assert planned(reason, "IDLE") == planned(ended, "DOWN") == []
    assert planned("bad fan : Not responding", "DOWN", "DRAIN") == []


def test_a_node_that_a_crash_brought_back_is_removed_again_even_once_it_is_silent():
    for suffix in ("", " : Not responding"):
        node = pb.Node(name="n", states=["DOWN", "DRAIN"], reason=wellknown.LEAVING + suffix)
        assert verbs(node, None) == [Verb.REMOVE] and admins_drain(node) is None
    node.reason = f"{wellknown.LEAVING} : Kill task failed"
    assert verbs(node, None) == [] and admins_drain(node) == node.reason


@settings(max_examples=500)
@given(NODES, MEMBERS, st.booleans())
def test_a_node_whose_removal_was_undone_serves_no_more_and_loses_no_live_job(
    node, member, drained
):
    if drained:
        node.reason = wellknown.REMOVED
    found = set(verbs(node, member, undone={"n"}, expecting=True))
    if not (drained and "DRAIN" in node.states):
        assert found == {Verb.DRAIN}
    assert found <= {Verb.DRAIN, Verb.SET_DOWN, Verb.EVICT, Verb.REMOVE}
    assert Verb.SET_DOWN not in found or (member is None and "NOT_RESPONDING" in node.states)
    assert Verb.EVICT not in found or member.evict
    assert Verb.REMOVE not in found or not node.jobs


def test_a_members_old_node_is_replaced_by_a_placeholder_before_it_goes():
    node = pb.Node(name="n", states=["IDLE", "DRAIN"], reason=wellknown.REMOVED)
    assert verbs(node, pb.Member(node="n"), spares=[SPARE]) == [Verb.ADD_PLACEHOLDER, Verb.REMOVE]


def test_a_placeholder_comes_before_its_node_goes_and_goes_after_it_has_come():
    node = pb.Node(name="n", states=["IDLE", "DRAIN"], reason=wellknown.LEAVING)
    leaving = pb.Member(node="n", intent=pb.Member.LEAVE)
    assert verbs(node, leaving, spares=[SPARE]) == [Verb.ADD_PLACEHOLDER, Verb.REMOVE]

    placeholder = pb.Node(name=placeholder_name(SPARE), states=["FUTURE"])
    admins = pb.Node(name="next-year", states=["FUTURE"])
    assert actions([placeholder, admins], pb.Member(node="n"), spares=[SPARE]) == []
    arrived = [placeholder, admins, pb.Node(name="n", states=["IDLE"])]
    assert actions(arrived, pb.Member(node="n"), spares=[SPARE]) == [
        Action(Verb.REMOVE, placeholder.name)
    ]


def test_a_node_keeps_its_features_while_its_host_has_no_profile():
    node = pb.Node(name="n", states=["IDLE"], features=["compute", "sluice.avx2"], weight=20)
    request = pb.SyncNodesRequest(members=[pb.Member(node="n", weight=1)])
    assert plan(pb.Cluster(known=True, nodes=[node]), request, {}) == []


def test_a_new_site_replaces_the_old_and_leaves_the_profile():
    had = ["compute", "sluice.avx2", "sluice.site-a", wellknown.ANY_SITE]
    node = pb.Node(name="n", states=["IDLE"], features=had, weight=1)
    member = pb.Member(node="n", weight=1, features=["sluice.site-b", wellknown.ANY_SITE])
    wanted = "compute,sluice.avx2,sluice.site-b,sluice.any-site"
    assert actions([node], member) == [Action(Verb.DESCRIBE, "n", wanted)]

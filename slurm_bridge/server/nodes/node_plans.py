"""Decides what to do to Slurm's nodes. A pure function, from a view and a wish to actions."""

from __future__ import annotations

import dataclasses
import enum
import hashlib
from collections.abc import Iterator, Set

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol import wellknown

OWN_REASONS = (wellknown.JOINING, wellknown.CORDONED, wellknown.LEAVING, wellknown.REMOVED)
# Slurm's reason when it has launched a job that was running already.
DUPLICATE = "Duplicate jobid"
DEPARTING = (pb.Member.DRAIN, pb.Member.LEAVE)
# It registered while its Machine was being deleted, or a crash of slurmctld undid its removal.
_STRAYS = (wellknown.JOINING, wellknown.LEAVING)
# Slurm's reason for a node that falls silent, and what it adds if the node has a reason already.
_NOT_RESPONDING = "Not responding"
_SILENT = f" : {_NOT_RESPONDING}"
# Only these base states show that a node is empty. UNKNOWN, and any new state, do not.
_EMPTY = ("IDLE", "DOWN")
_OUT_OF_SERVICE = {"DOWN", "FAIL", "INVALID_REG"}


class Verb(enum.IntEnum):
    """In the order in which they are carried out."""

    # First: Slurm holds a queued job for good if, even briefly, no known node fits it.
    ADD_PLACEHOLDER = 1
    # Before a node takes jobs, and before the placeholder that has its features goes.
    DESCRIBE = 2
    DRAIN = 3
    UNDRAIN = 4
    EVICT = 5
    SET_DOWN = 6
    REMOVE = 7
    SET_REASON = 8


@dataclasses.dataclass(frozen=True, order=True)
class Action:
    verb: Verb
    node: str
    # The job for EVICT, the features for DESCRIBE, or else the reason.
    detail: str = ""
    # For ADD_PLACEHOLDER.
    spare: pb.Spare | None = dataclasses.field(default=None, compare=False)


def plan(
    cluster: pb.Cluster,
    request: pb.SyncNodesRequest,
    past_drains: dict[str, str],
    awaited: Set[str] = frozenset(),
    undone: Set[str] = frozenset(),
) -> list[Action]:
    """`past_drains` has the reasons for which admins had drained nodes that then left.

    `awaited` has those of the vanishing features that queued jobs ask for, and `undone` the nodes
    whose removal Slurm has forgotten.
    """
    if cluster.error or not cluster.known:
        return []
    members = {member.node: member for member in request.members}
    returned = {node.name for node in cluster.nodes if node.name in undone or is_removed(node)}
    current = {name: member for name, member in members.items() if name not in returned}
    actions = list(_placeholders(cluster, request, current, awaited))
    for node in cluster.nodes:
        if node.name in returned:
            actions += _for_returned(node, members.get(node.name))
        elif node.name in members:
            actions += _description(node, members[node.name])
            actions += _for_member(node, members[node.name], past_drains.get(node.name))
        elif _drained_for(node, *_STRAYS) and is_empty(node) and not request.expecting:
            actions.append(Action(Verb.REMOVE, node.name))
    return sorted(actions)


def vanishing_features(cluster: pb.Cluster, request: pb.SyncNodesRequest) -> set[str]:
    """Those from profiles and sites that Slurm knows, and that no host is to have."""
    members = {member.node: member for member in request.members}
    lasting = {name for spare in request.spares for name in spare.features}
    for node in cluster.nodes:
        if node.name in members:
            lasting.update(_features(node, members[node.name]))
    known = {name for node in cluster.nodes for name in node.features}
    return {name for name in known - lasting if name.startswith(wellknown.PROFILE_FEATURE)}


def placeholder_name(spare: pb.Spare) -> str:
    """The shape is in the name, so that a new shape can be added before the old one goes."""
    shape = repr((spare.cpus, spare.memory_mib, list(spare.features), spare.gres))
    # The last letter keeps Slurm from reading the digest as a node's number.
    return f"{wellknown.SPARE_PREFIX}{spare.node}-{hashlib.sha256(shape.encode()).hexdigest()[:4]}x"


def is_empty(node: pb.Node) -> bool:
    return node.states[0] in _EMPTY and "COMPLETING" not in node.states and not node.jobs


def admins_drain(node: pb.Node) -> str | None:
    return node.reason if "DRAIN" in node.states and not _drained_for(node, *OWN_REASONS) else None


def is_joining(node: pb.Node) -> bool:
    return _drained_for(node, wellknown.JOINING)


def is_removed(node: pb.Node) -> bool:
    """Whether it is being removed for the second time."""
    return _drained_for(node, wellknown.REMOVED)


def needs_a_person(node: pb.Node) -> bool:
    """Whether it is out of service for a cause that Sluice does not end."""
    return admins_drain(node) is not None or not _OUT_OF_SERVICE.isdisjoint(node.states)


def _drained_for(node: pb.Node, *reasons: str) -> bool:
    # Slurm 22.05 drops the reason that a node registers with. An admin's drain always has one.
    unexplained = wellknown.JOINING if "DYNAMIC_NORM" in node.states else ""
    return "DRAIN" in node.states and (node.reason.replace(_SILENT, "") or unexplained) in reasons


def _fell_silent(node: pb.Node) -> bool:
    return node.states[0] == "DOWN" and "DRAIN" not in node.states and node.reason.endswith(_SILENT)


def _features(node: pb.Node, member: pb.Member) -> list[str]:
    # A Host that has lost its profile, as in `clusterctl move`, is still the same machine.
    unprofiled = not any(map(_is_measured, member.features)) and member.weight <= 1
    others = [
        name
        for name in node.features
        if not name.startswith(wellknown.PROFILE_FEATURE) or (unprofiled and _is_measured(name))
    ]
    return [*others, *member.features]


def _description(node: pb.Node, member: pb.Member) -> Iterator[Action]:
    wanted = _features(node, member)
    # A start of slurmctld takes a dynamic node's weight back to 1.
    outdated = set(wanted) != set(node.features) or node.weight == 1 < member.weight
    if outdated and member.intent not in DEPARTING:
        yield Action(Verb.DESCRIBE, node.name, ",".join(wanted))


def _is_measured(feature: str) -> bool:
    return feature != wellknown.ANY_SITE and not wellknown.names_a_site(feature)


def _for_member(node: pb.Node, member: pb.Member, past_drain: str | None) -> Iterator[Action]:
    if past_drain and is_joining(node):
        yield Action(Verb.DRAIN, node.name, past_drain)
    elif member.intent == pb.Member.SERVE:
        if _drained_for(node, *OWN_REASONS):
            yield Action(Verb.UNDRAIN, node.name)
        elif _fell_silent(node):
            # Without accounting, Slurm keeps the reason of a drain that has ended. And
            # ReturnToService=1 brings a node back only if this is its whole reason.
            yield Action(Verb.SET_REASON, node.name, _NOT_RESPONDING)
    elif "DRAIN" not in node.states:
        yield Action(Verb.DRAIN, node.name, _reason(node, member))
    elif member.intent == pb.Member.LEAVE and is_empty(node):
        yield Action(Verb.REMOVE, node.name)
    elif member.intent in DEPARTING and member.evict and "COMPLETING" not in node.states:
        yield from (Action(Verb.EVICT, node.name, job.id) for job in node.jobs)


def _for_returned(node: pb.Node, member: pb.Member | None) -> Iterator[Action]:
    """Even a member's goes: Slurm would keep its old shape. The host then registers anew."""
    waits_in_vain = member is None and "NOT_RESPONDING" in node.states and not is_empty(node)
    if not is_removed(node):
        yield Action(Verb.DRAIN, node.name, wellknown.REMOVED)
    elif waits_in_vain and node.states[0] != "DOWN":
        yield Action(Verb.SET_DOWN, node.name, wellknown.REMOVED)
    else:
        leaving = pb.Member(intent=pb.Member.LEAVE, evict=bool(member and member.evict))
        yield from _for_member(node, leaving, None)


def _reason(node: pb.Node, member: pb.Member) -> str:
    if member.intent != pb.Member.CORDON:
        return wellknown.LEAVING
    # A node that an admin has set down keeps the admin's reason.
    set_down = "DOWN" in node.states and "NOT_RESPONDING" not in node.states
    return node.reason if set_down and node.reason else wellknown.CORDONED


def _placeholders(
    cluster: pb.Cluster,
    request: pb.SyncNodesRequest,
    members: dict[str, pb.Member],
    awaited: Set[str],
) -> Iterator[Action]:
    known = {node.name for node in cluster.nodes}
    staying = known & {name for name, m in members.items() if m.intent != pb.Member.LEAVE}
    spares = [spare for spare in request.spares if spare.node not in staying]
    # Jobs then wait until a host has the feature again, and run on none that lacks it.
    spares += [
        _as_it_was(node, request)
        for node in cluster.nodes
        if node.name in members and not awaited.isdisjoint(node.features)
    ]
    wanted = {placeholder_name(spare): spare for spare in spares}
    yield from (Action(Verb.ADD_PLACEHOLDER, n, spare=wanted[n]) for n in wanted.keys() - known)
    for node in cluster.nodes:
        ours = node.name.startswith(wellknown.SPARE_PREFIX) and "FUTURE" in node.states
        if ours and node.name not in wanted and awaited.isdisjoint(node.features):
            yield Action(Verb.REMOVE, node.name)


def _as_it_was(node: pb.Node, request: pb.SyncNodesRequest) -> pb.Spare:
    gres = next((spare.gres for spare in request.spares if spare.node == node.name), "")
    return pb.Spare(
        node=node.name,
        cpus=node.cpus,
        memory_mib=node.memory_mib,
        features=node.features,
        gres=gres,
    )

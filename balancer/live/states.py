"""What a Host's resources and its node add up to, in the decision's terms."""

import math
from collections.abc import Collection

from balancer import model
from balancer.live import inventory
from balancer.live.sides import Use
from balancer.model import State
from capi_provider.infrastructure import choosing
from capi_provider.members import Member
from profiler import labels as profile_labels
from sluice.core import clock
from sluice.core.resources.hosts import Host, HostPhase, Move
from sluice.core.resources.profiles import Profile
from sluice.moves import snapshots

# A node that has come may need a moment more, as for its network, before it takes work.
_SETTLE_SECONDS = 120


def of(
    host: Host,
    holder: Member | None,
    use: Use | None,
    balancer: str,
    groups: Collection[str],
    now: float,
) -> model.Host:
    holder = holder if holder and not holder.deleting else None
    group = snapshots.group_of(holder) if holder else None
    state, target = _state(host, holder, use, balancer, now)
    # Other groups' nodes are never seen to come, and would use up the budget meanwhile.
    if state is State.MOVING and not host.spec.move and group not in groups:
        state, target = State.UNAVAILABLE, None
    use, profile = use or Use(accepting=False), host.status.profile or Profile()
    facts = {
        name: item.value
        for name, item in profile.values.items()
        if isinstance(item.value, int | float | str)
    }
    if host.status.power and host.status.power.boot_seconds:
        facts["bootSeconds"] = host.status.power.boot_seconds
    return model.Host(
        name=host.key.name,
        state=state,
        group=group,
        target=target,
        used=use.used,
        jobs=use.jobs,
        free_at=use.free_at,
        moved_at=_created(holder) if holder else -math.inf,
        # This is also what calls off a move that cannot go on.
        fixed=host.fixed
        or bool(holder and not group)
        or (state is State.DRAINING and _is_endless(host, holder)),
        anchored=use.anchored,
        avoided=use.avoided,
        switchable=host.spec.power is not None,
        price=profile.number("price") or 0.0,
        site=host.spec.site or "",
        facts=facts | ({"site": host.spec.site} if host.spec.site else {}),
        labels=host.metadata.labels | profile_labels.of_node({"labels": profile.labels}),
    )


def is_withheld(host: Host) -> bool:
    """An admin has asked that it be left alone."""
    return host.fixed or host.held or host.status.is_true("Paused")


def _state(
    host: Host, holder: Member | None, use: Use | None, balancer: str, now: float
) -> tuple[State, str | None]:
    if move := host.spec.move:
        return _of_move(host, move, holder, use, balancer, now), move.to
    if _is_barred(host) or host.status.is_true("Paused"):
        return State.UNAVAILABLE, None
    if holder and use and (use.accepting or use.jobs or now - _created(holder) > _SETTLE_SECONDS):
        return State.SERVING if use.accepting and _is_up(host) else State.UNAVAILABLE, None
    if holder and _is_joining(holder, now) and (group := snapshots.group_of(holder)):
        return State.MOVING, group
    if host.wakeable:
        return State.OFF, None
    return State.FREE if choosing.is_free(host) else State.UNAVAILABLE, None


def _of_move(
    host: Host, move: Move, holder: Member | None, use: Use | None, balancer: str, now: float
) -> State:
    broken = host.status.phase in (HostPhase.QUARANTINED, HostPhase.SET_ASIDE)
    if broken or host.status.is_true("Paused"):
        return State.UNAVAILABLE
    if move.committed:
        arrived = holder is not None and holder.key.name != move.machine
        stuck = holder is not None and arrived and use is None and not _is_joining(holder, now)
        return State.UNAVAILABLE if stuck else State.MOVING
    # A machine that has just been ordered has no status, and has Ready false until it is up.
    if host.spec.instance and not host.spec.claim and not _is_barred(host):
        return State.MOVING
    held_up = (holder and (use is None or use.jobs)) or not _is_up(host) or _is_barred(host)
    if not held_up:
        return State.MOVING
    return State.DRAINING if move.by == balancer else State.UNAVAILABLE


def _is_endless(host: Host, holder: Member | None) -> bool:
    """Pods that came to a Host that was chosen as idle are not evicted, and may never end."""
    move, for_pods = host.spec.move, holder and not snapshots.is_slurm(holder.body["spec"])
    return bool(for_pods and move and not move.evict) or not _is_up(host) or _is_barred(host)


def _is_barred(host: Host) -> bool:
    drained = host.status.profile and host.status.profile.drained
    return bool(host.held or host.deleting or drained)


def _is_up(host: Host) -> bool:
    """Or on its way up."""
    passing = host.down or host.status.phase is HostPhase.CLEANING
    return passing or host.status.is_true("Ready")


def _is_joining(machine: Member, now: float) -> bool:
    young = now - _created(machine) < inventory.JOIN_SECONDS
    return young and not inventory.has_failed(machine, now)


def _created(machine: Member) -> float:
    return clock.parse_time(machine.body["metadata"]["creationTimestamp"])

"""Gives up the hosts that nobody needs: to the pool, and then to sleep."""

from balancer.bounds import SLACK
from balancer.drafts import Cause, Draft
from balancer.model import Group, Host, State, Verb, Wait

_SAVING = Wait("Budget", "Idle Hosts stay on, to leave half of budget.perHour for work to come.")


def trim(draft: Draft, group: Group) -> None:
    """Bring a group down to its maximum, as its hosts fall idle."""
    cap = draft.terms.caps[group.name]
    for host in _dearest_first(draft, group) if draft.bounds.least[group.name] > cap else ():
        if host.state is State.SERVING and not host.jobs and draft.bounds.least[group.name] > cap:
            draft.release(host, Cause("OverMaximum", f"as {group.name} may have {cap}"))
    if draft.bounds.least[group.name] > cap:
        message = f"{group.name} may have {cap} Hosts. It gives up the others as they fall idle."
        draft.waits.append(Wait("OverMaximum", message))


def pack(draft: Draft, group: Group, rule: str) -> None:
    """Give up the emptiest host whose pods fit on the others. The next waits until they have."""
    staying = [host for host in draft.snapshot.hosts if draft.homes[host.name] == group.name]
    # Evicted pods would go to an empty host, and a host that has just come was needed.
    may_evict = all(host.jobs and not draft.is_cooling(host) for host in staying if _is_up(host))
    hosts = [host for host in _dearest_first(draft, group) if not host.anchored]
    for host in sorted(hosts, key=lambda host: (host.state is not State.DRAINING, host.used)):
        if host.target if host.state is State.DRAINING else (host.jobs and not may_evict):
            continue
        if not _is_kept(draft, host, group) and _fits_elsewhere(draft, host, group):
            why = "its pods fit elsewhere" if host.jobs else "it has no pods"
            draft.release(host, Cause("Packing", f"as {why} (rule {rule})"))
            return


def sleep(draft: Draft) -> None:
    terms, snapshot = draft.terms, draft.snapshot
    patience = snapshot.policy.power_off_seconds
    if patience is None and not terms.off and not terms.on:
        return
    for host in sorted(snapshot.hosts, key=_cost, reverse=True):
        if host.name in draft.guests.hypervisors:
            ours = draft.guests.may_switch(host, draft.actions)
        else:
            ours = any(host.name in group.offers for group in snapshot.groups)
        if not host.switchable or host.vm or not ours or host.jobs or draft.is_untouchable(host):
            continue
        if rule := terms.on.get(host.name):
            if host.state is State.OFF:
                draft.switch(host, Verb.POWER_ON, Cause("Rule", f"for rule {rule}"))
        elif rule := terms.off.get(host.name):
            retire(draft, host, Verb.POWER_OFF, Cause("Rule", f"as it is idle (rule {rule})"))
        elif patience is not None and snapshot.now - host.idle_since >= patience:
            retire(draft, host, Verb.POWER_OFF, idle_for(patience))


def idle_for(seconds: float) -> Cause:
    return Cause("Idle", f"as it has been idle for {seconds:g} s")


def retire(draft: Draft, host: Host, verb: Verb, cause: Cause) -> None:
    """An idle host first leaves its group, which waits for any job. Only a free one is switched."""
    group = draft.groups.get(host.group or "")
    if host.state is State.SERVING and group and not _is_kept(draft, host, group):
        # A VM is paid for until it goes.
        if draft.is_half_spent() and not host.vm:
            draft.waits.append(_SAVING)
        else:
            draft.release(host, cause)
    elif host.state is State.FREE and not draft.is_cooling(host) and not draft.is_awaited(host):
        draft.switch(host, verb, cause)


def _is_kept(draft: Draft, host: Host, group: Group) -> bool:
    cooling = draft.is_cooling(host) and host.state is not State.DRAINING
    bound = draft.bounds.hold_on(host, group, outranked=False)
    return cooling or draft.is_wanted(host) or bool(bound)


def _fits_elsewhere(draft: Draft, host: Host, group: Group) -> bool:
    workers = draft.consolidations[group.name]
    leaving = draft.bounds.vacated.get(group.name, frozenset()) | {host.name}
    if workers.spent_budget(host) or not workers.fits(leaving):
        return False
    # With only the spare room left, the very next pod would fetch the host back.
    left = draft.rooms.headroom(group) - draft.bounds.room_lost(host)
    return not group.spare or left >= group.spare + 1 - SLACK


def _is_up(host: Host) -> bool:
    return host.state is not State.UNAVAILABLE


def _dearest_first(draft: Draft, group: Group) -> list[Host]:
    own = (host for host in draft.snapshot.hosts if host.group == group.name)
    working = (host for host in own if host.state in (State.SERVING, State.DRAINING))
    return sorted((h for h in working if not draft.is_untouchable(h)), key=_cost, reverse=True)


def _cost(host: Host) -> tuple[float, int, str]:
    return host.price, len(host.name), host.name

"""A decision in the making: which hosts can still be had, and the actions so far."""

import collections
import enum
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from balancer import bounds
from balancer.consolidating import Consolidation
from balancer.guests import Guests
from balancer.model import Action, Group, Host, Side, Snapshot, State, Verb, Wait, Work
from balancer.rooms import Rooms
from balancer.terms import Terms
from sluice.core.resources.hosts import POOL

# How much of a need a host would meet in a group.
Worth = Callable[[str, Group], int]

_DOINGS = {
    Verb.POWER_ON: "Waking",
    Verb.POWER_OFF: "Switching off",
    Verb.SUSPEND: "Suspending",
    Verb.RESUME: "Resuming",
    Verb.DESTROY: "Destroying",
}


class Tier(enum.IntEnum):
    """The order in which hosts are taken. A busy one may not come free for days."""

    FREE = 0
    OFF = 1
    IDLE = 2
    DRAINING = 3
    SPARSE = 4
    """A worker whose pods would fit on the others."""
    SUSPENDED = 5
    UNMADE = 6
    BUSY = 7


class Pick(NamedTuple):
    host: Host
    group: Group
    worth: int


class Cause(NamedTuple):
    reason: str
    # Ends the sentence of an action.
    text: str
    work: str = ""


class Draft:
    def __init__(
        self, snapshot: Snapshot, terms: Terms, waiting: Sequence[Work], claims: Callable[[], Rooms]
    ) -> None:
        """`claims` gives the room that is left once each side has started what it can."""
        self.snapshot, self.terms = snapshot, terms
        self.groups = {group.name: group for group in snapshot.groups}
        self.sites = {site.name: site for site in snapshot.sites}
        self.guests = Guests(snapshot)
        self._claimed, self._waiting = functools.cache(claims), waiting
        self._wanting = {name for work in waiting for name in work.where}
        self.homes = bounds.homes(snapshot.hosts)
        self._has_spare = any(group.spare for group in snapshot.groups)
        left = self._claimed() if self._has_spare else Rooms((), {})
        self.bounds = bounds.Bounds(snapshot, terms, left, self.homes)
        self.actions: list[Action] = []
        self.waits: list[Wait] = []
        self.spoken_for: set[str] = set()
        self.consolidations = {
            group.name: Consolidation(snapshot, group, self._claimed)
            for group in snapshot.groups
            if group.side is Side.KUBERNETES
        }
        self._candidates: dict[tuple[str, ...], list[tuple[Host, Group]]] = {}
        self.by_state: dict[State, list[Host]] = collections.defaultdict(list)
        for host in snapshot.hosts:
            self.by_state[host.state].append(host)
        self._under_way = {
            State.DRAINING: len(self.by_state[State.DRAINING]),
            State.MOVING: len(self.by_state[State.MOVING]) + self.guests.migrating,
        }
        self._begun = snapshot.recent_moves
        self._site_ranks = {name: rank for rank, name in enumerate(self.sites)}

    @functools.cached_property
    def rooms(self) -> Rooms:
        needed = self._waiting or self._has_spare
        return Rooms(self.snapshot.hosts if needed else (), self.groups)

    def is_settled(self) -> bool:
        """No host can be had for any work, so going through it would change nothing."""
        if self.spoken_for or self._has_spare or self.sites:
            return False
        takers = (self.groups[name] for name in self._wanting if name in self.groups)
        return not any(self._pick(self._ranked([group]), lambda *_: 1, 1) for group in takers)

    def gather(
        self,
        groups: Sequence[Group],
        worth: Worth,
        need: int,
        *,
        paying: bool = True,
        for_work: bool = False,
    ) -> list[Pick]:
        """The best hosts to meet the need. They may fall short of it.

        Without `paying`, no machine is ordered or resumed. Pods are consolidated only `for_work`.
        """
        if not (ranked := self._ranked(groups)):
            return []
        if not for_work:
            ranked = [pair for pair in ranked if not self._consolidates(*pair)]
        if self.sites and not paying:
            ranked = [pair for pair in ranked if not is_paid_for(pair[0])]
        picks = self._pick(ranked, worth, need)
        if self.sites and picks and sum(pick.worth for pick in picks) < need:
            # Small, cheap machines may have used up a quota in which larger ones would do.
            largest = sorted(ranked, key=lambda pair: -worth(pair[0].name, pair[1]))
            others = self._pick(largest, worth, need)
            return others if sum(pick.worth for pick in others) >= need else picks
        return picks

    def _pick(self, ranked: Iterable[tuple[Host, Group]], worth: Worth, need: int) -> list[Pick]:
        picks: dict[str, Pick] = {}
        trial = self.bounds
        for host, group in ranked:
            if need <= 0:
                break
            if host.name in picks or trial.is_full(group) or not (gain := worth(host.name, group)):
                continue
            if not self._hindrance(host, group, trial):
                trial = trial if picks else trial.trial()
                trial.record(host, group)
                picks[host.name] = Pick(host, group, gain)
                need -= gain
        return list(picks.values())

    def take(self, picks: Iterable[Pick], cause: Cause) -> None:
        for host, group, _ in picks:
            self._leave(host, group, cause)
            self.rooms.open(host.name, group)

    def release(self, host: Host, cause: Cause) -> None:
        self._leave(host, None, cause)

    def switch(self, host: Host, verb: Verb, cause: Cause) -> None:
        self.spoken_for.add(host.name)
        message = f"{_DOINGS[verb]} {host.name}, {cause.text}."
        self.actions.append(Action(verb, host.name, cause.reason, message))

    def migrate(self, host: Host, hypervisor: str, cause: Cause) -> None:
        if self._afford(State.MOVING):
            self.spoken_for.add(host.name)
            self.guests.expect(host, hypervisor)
            message = f"Migrating {host.name} to {hypervisor}, {cause.text}."
            self.actions.append(Action(Verb.MIGRATE, host.name, cause.reason, message, hypervisor))

    def is_pinned(self, host: Host) -> bool:
        """By an admin or a rule, or by what has been decided for it."""
        return host.fixed or host.name in self.terms.held or host.name in self.spoken_for

    def is_untouchable(self, host: Host) -> bool:
        return self.is_pinned(host) or bool(host.lease) or host.name in self.guests.busy

    def is_awaited(self, host: Host) -> bool:
        """A Machine that has no host may be about to claim it."""
        return any(group.unfilled and host.name in group.offers for group in self.groups.values())

    def is_cooling(self, host: Host) -> bool:
        return self.snapshot.now - host.moved_at < self.snapshot.policy.cooldown_seconds

    def is_half_spent(self) -> bool:
        return 2 * self._begun >= self.snapshot.policy.moves_per_hour

    def is_wanted(self, host: Host) -> bool:
        if host.group not in self._wanting and host.target not in self._wanting:
            return False
        return host.name in self._claimed().used or host.name in self.rooms.used

    def closure(self, site: str) -> str:
        return self.sites[site].closed if site in self.sites else "may not be used"

    def why_not(self, groups: Sequence[Group], worth: Worth) -> Wait:
        """What stands in the way of the other hosts that would help."""
        names = {group.name for group in groups}
        found: dict[str, str] = {}
        for group in groups:
            for host in self.snapshot.hosts:
                if self.homes[host.name] not in names and worth(host.name, group):
                    obstacle = self._obstacle(host, group) or self._hindrance(
                        host, group, self.bounds
                    )
                    full = self.bounds.is_full(group)
                    if not full or host.name not in found:
                        found[host.name] = "" if full else obstacle or _too_few(host)
        if not found:
            return Wait("NoOtherHost", "no other Host would do")
        if not any(found.values()):
            full_groups = (g for g in groups if self.bounds.is_full(g))
            caps = (f"{g.name} may have {self.terms.caps[g.name]}" for g in full_groups)
            return Wait("AtMaximum", f"no Host can be added, as {' and '.join(caps)}")
        counts = sorted(collections.Counter(filter(None, found.values())).items())
        # How many unmade hosts stand for a Site's room means nothing to anyone.
        unmade = {found.get(host.name) for host in self.snapshot.hosts if host.vm and host.unmade}
        listed = "; ".join(text if text in unmade else f"{n} {text}" for text, n in counts)
        return Wait("NoHostToTake", f"the Hosts that would do cannot be taken ({listed})")

    def _ranked(self, groups: Sequence[Group]) -> list[tuple[Host, Group]]:
        key = tuple(group.name for group in groups)
        if key not in self._candidates:
            pairs = []
            for group in groups:
                # Most hosts are busy, and most busy ones are out of the question.
                yielding = [g.name for g in self.snapshot.groups if self._yields_busy(g, group)]
                pairs += [
                    (host, group)
                    for host in self.snapshot.hosts
                    if host.group not in key and (not host.jobs or host.group in yielding)
                    if host.name in group.offers and not self._obstacle(host, group)
                ]
            self._candidates[key] = sorted(pairs, key=lambda pair: self._preference(*pair))
        return self._candidates[key]

    def _preference(self, host: Host, group: Group) -> tuple[object, ...]:
        """GPUs are not spent where they need not be, but what is paid for goes by its price."""
        if host.vm and is_paid_for(host):
            rank = self._site_ranks[host.site]
            return tier(host), host.price, rank, host.takes, len(host.name), host.name
        # Pods are evicted, but jobs are waited for.
        batch = host.jobs and self.groups[host.group or ""].side is Side.SLURM
        delay = (host.free_at if batch else 0, host.jobs)
        gpus = group.offers[host.name].gpus
        rank = Tier.SPARSE if self._consolidates(host, group) else Tier.BUSY
        return min(tier(host), rank), delay, gpus, host.price, len(host.name), host.name

    def _obstacle(self, host: Host, to: Group) -> str:
        """What keeps a host from a group, whatever else is decided."""
        if host.fixed or (host.group and host.group not in self.groups):
            return "fixed"
        if host.lease:
            return "leased"
        if host.name in self.guests.hypervisors:
            return "kept for guests"
        if host.vm and is_paid_for(host) and (closure := self.closure(host.site)):
            return f"site {host.site} {closure}" if host.unmade else f"asleep in site {host.site}"
        if host.name in self.terms.held:
            return f"held by rule {self.terms.held[host.name]}"
        if host.state in (State.MOVING, State.UNAVAILABLE):
            return str(host.state)
        if host.group is None:
            return ""
        source = self.groups[host.group]
        if host.state is State.DRAINING and host.target != to.name:
            return "draining for another"
        if to.priority > source.priority:
            return "running a pod that cannot be evicted" if host.anchored else ""
        draining, recalled = host.state is State.DRAINING, self._recalls(source, to)
        if (host.jobs or draining) and not recalled:
            if not (source.name in self.consolidations and self.snapshot.running):
                return f"busy in {source.name}"
            if objection := self.consolidations[source.name].objection(host):
                return objection
        if self.is_cooling(host) and not draining:
            return "moved too recently"
        if host.jobs or draining or recalled:
            return ""
        brief = self.snapshot.now - host.idle_since < self.snapshot.policy.idle_seconds
        return "not idle for long enough" if brief else ""

    def _yields_busy(self, source: Group, to: Group) -> bool:
        has_pods = source.name in self.consolidations and bool(self.snapshot.running)
        return has_pods or to.priority > source.priority or self._recalls(source, to)

    def _recalls(self, source: Group, to: Group) -> bool:
        """Pods that come and go cannot wait for a Slurm node to fall idle by chance."""
        peers = to.name in self.bounds.forecasts and source.priority == to.priority
        return peers and source.side is Side.SLURM

    def _consolidates(self, host: Host, to: Group) -> bool:
        if not host.jobs or host.group not in self.consolidations:
            return False
        return to.priority <= self.groups[host.group].priority

    def _hindrance(self, host: Host, to: Group, limits: bounds.Bounds) -> str:
        """What keeps it because of what has been decided so far."""
        if host.vm and host.unmade:
            taken = _too_few(host) if host.name in self.spoken_for else ""
            return limits.quotas.objection(host) or taken
        if host.name in self.spoken_for:
            return "given to other work"
        if host.group is None:
            return limits.reservation(host, to)
        source = self.groups[host.group]
        outranked = to.priority > source.priority
        if (hold := limits.hold_on(host, source, outranked=outranked)) or outranked:
            return hold
        if host.jobs or self.is_wanted(host):
            if self._recalls(source, to):
                return "" if limits.leaves_a_third(source, to) else f"busy in {source.name}"
            if self.is_wanted(host):
                return f"needed by work that waits in {source.name}"
        if reservation := limits.reservation(host, to):
            return reservation
        if self._consolidates(host, to):
            leaving = limits.vacated.get(source.name, frozenset()) | {host.name}
            if not self.consolidations[source.name].fits(leaving):
                return "running pods that would not fit elsewhere"
        return ""

    def _leave(self, host: Host, to: Group | None, cause: Cause) -> None:
        target = to.name if to else None
        self.bounds.record(host, to)
        self.rooms.close(host.name)
        self.homes[host.name] = target
        self.spoken_for.add(host.name)
        if host.state is State.DRAINING:
            message = f"{host.name} moves to {target or POOL} once its work has gone."
            self.waits.append(Wait("Draining", message))
        elif self._afford(State.DRAINING if host.jobs else State.MOVING):
            if to and self._consolidates(host, to):
                text = f"{cause.text}, as its pods never end and fit on the other workers"
                cause = Cause("Consolidating", text, cause.work)
            message = f"{_described(host)} {target or POOL}, {cause.text}."
            verb, evicts = Verb.MOVE if to else Verb.RELEASE, host.jobs > 0
            action = Action(verb, host.name, cause.reason, message, target, evicts, cause.work)
            self.actions.append(action)

    def _afford(self, kind: State) -> bool:
        """Drains can take days, so they are counted apart from the moves that are running."""
        policy = self.snapshot.policy
        if self._begun >= policy.moves_per_hour:
            spent = f"the {policy.moves_per_hour} moves of this hour are spent. See budget.perHour"
        elif self._under_way[kind] >= policy.moves_at_once:
            spent = f"{policy.moves_at_once} are {kind} already. See budget.atOnce"
        else:
            self._begun += 1
            self._under_way[kind] += 1
            return True
        self.waits.append(Wait("Budget", f"More Hosts would move, but {spent}."))
        return False


def is_paid_for(host: Host) -> bool:
    """To take it is to order or resume a machine."""
    return host.vm is not None and host.state is State.OFF


def tier(host: Host) -> Tier:
    if host.vm and is_paid_for(host):
        return Tier.UNMADE if host.unmade else Tier.SUSPENDED
    if host.group is None:
        return Tier.OFF if host.state is State.OFF else Tier.FREE
    return Tier.DRAINING if host.state is State.DRAINING else Tier.BUSY if host.jobs else Tier.IDLE


def _too_few(host: Host) -> str:
    return f"site {host.site} has too little room" if host.unmade else "to be had, but too few"


def _described(host: Host) -> str:
    if host.vm and host.unmade:
        order = f"a machine of flavor {host.vm.flavor} at {host.price:g} USD an hour"
        return f"Asking site {host.site} for {order}, to join"
    if host.group:
        return f"Moving the {'busy' if host.jobs else 'idle'} {host.name} from {host.group} to"
    return f"Moving the {'free' if host.state is State.FREE else 'sleeping'} {host.name} to"

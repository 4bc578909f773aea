"""Finds hosts for waiting work."""

import collections
import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from balancer import drafts, rooms
from balancer.drafts import Cause, Draft, Pick
from balancer.model import Group, Snapshot, State, Wait, Work
from balancer.rooms import Rooms, Spots
from balancer.siting import Siting

_SCHEDULER = Wait("HasRoom", "there is room, or soon will be, and the rest is up to the scheduler")
_UNEXPLAINED = Wait("NoHostToTake", "no Host can be taken")


def claims(snapshot: Snapshot, waiting: Sequence[Work], siting: Siting) -> Rooms:
    """What each side's work would take of the hosts that it has, were none to move."""
    groups = {group.name: group for group in snapshot.groups}
    found = Rooms(snapshot.hosts, groups)
    out, hosts = State.UNAVAILABLE, snapshot.hosts if waiting else ()
    own = _Own({h.name: h.target or h.group for h in hosts if h.state is not out}, groups)
    for work in waiting:
        choice = _roomiest(siting.choices(work), found, own) if work.one_site else work
        spots = found.find(choice, work.tasks)
        if spots and (sum(spots.values()) == work.tasks or own.capacity(choice) >= work.tasks):
            found.fill(work, spots)
    return found


def _roomiest(choices: Sequence[Work], left: Rooms, own: "_Own") -> Work:
    def prospect(work: Work) -> tuple[bool, int]:
        return own.capacity(work) >= work.tasks, sum(left.find(work, work.tasks).values())

    return max(choices, key=prospect)


class _Option(NamedTuple):
    """One way to serve some work."""

    work: Work
    """Perhaps confined to a site."""
    spots: Spots
    picks: list[Pick]
    enough: bool

    def cost(self) -> tuple[object, ...]:
        hosts = [pick.host for pick in self.picks]
        price = sum(host.price for host in hosts if drafts.is_paid_for(host))
        return not self.enough, max(map(drafts.tier, hosts), default=-1), price, len(hosts)


class _Own:
    """How many tasks of some work its groups could run, once all their hosts had emptied."""

    def __init__(self, homes: Mapping[str, str | None], groups: Mapping[str, Group]) -> None:
        self._homes, self._groups = homes, groups
        self._known: dict[Hashable, int] = {}

    def capacity(self, work: Work) -> int:
        key = rooms.shape(work)
        if key not in self._known:
            self._known[key] = sum(
                rooms.when_empty(work, host, self._groups[group])
                for host, group in self._homes.items()
                if group and group in work.where and group in self._groups
            )
        return self._known[key]


class Server:
    def __init__(self, draft: Draft, siting: Siting, *, explains: bool) -> None:
        self._draft, self._siting, self._explains = draft, siting, explains
        self._left: dict[Wait, list[str]] = collections.defaultdict(list)
        self._own: _Own | None
        self._forget()

    def serve(self, work: Work, groups: Sequence[Group]) -> None:
        draft, key = self._draft, (rooms.shape(work), work.one_site, work.tasks)
        if key in self._hopeless:
            self._left[self._hopeless[key]].append(work.name)
            return
        options = [self._to_start(choice, groups) for choice in self._siting.choices(work)]
        if (best := _best(options)).enough:
            self._take(work, best.picks)
            draft.rooms.fill(work, draft.rooms.find(best.work, work.tasks))
            if not best.picks:
                self._left[_SCHEDULER].append(work.name)
            return
        if (best := _best([self._to_start_ever(option, groups) for option in options])).enough:
            self._take(work, best.picks or self._soon_refilled(_best(options).picks))
            # Slurm keeps what comes free for it.
            draft.rooms.fill(work, {h: n for h, n in best.spots.items() if h in self._serving})
        if self._explains and key[:2] not in self._causes:
            cause = draft.why_not(groups, functools.partial(rooms.when_empty, work))
            within = "all its Hosts must be in one site, and " * (len(options) > 1)
            self._causes[key[:2]] = Wait(cause.reason, within + cause.message)
        self._hopeless[key] = self._causes.get(key[:2], _UNEXPLAINED)
        self._left[self._hopeless[key]].append(work.name)

    def _to_start(self, work: Work, groups: Sequence[Group]) -> _Option:
        spots = self._draft.rooms.find(work, work.tasks)
        if not (missing := work.tasks - sum(spots.values())):
            return _Option(work, spots, [], True)
        worth = functools.partial(rooms.when_empty, work)
        picks = self._draft.gather(groups, worth, missing, for_work=True)
        return _Option(work, spots, picks, _meet(picks, missing))

    def _to_start_ever(self, failed: _Option, groups: Sequence[Group]) -> _Option:
        """Work that cannot start yet gets the hosts without which it never would, all or none.

        None is paid for, as it might idle for days.
        """
        work, picks = failed.work, []
        missing = work.tasks - sum(failed.spots.values())
        lacking = work.tasks - self._capacity(work) if work.tasks > 1 else missing
        if 0 < lacking < missing:
            worth = functools.partial(rooms.when_empty, work)
            picks = self._draft.gather(groups, worth, lacking, paying=False, for_work=True)
        return _Option(work, failed.spots, picks, _meet(picks, lacking))

    def _soon_refilled(self, picks: Iterable[Pick]) -> list[Pick]:
        """Where pods come and go, an empty worker would not stay so until there were enough."""
        restless = self._draft.bounds.forecasts
        return [pick for pick in picks if pick.host.group in restless and not pick.host.jobs]

    def waits(self) -> list[Wait]:
        return [
            Wait(cause.reason, f"For {summary(names)}: {cause.message}.")
            for cause, names in self._left.items()
        ]

    @functools.cached_property
    def _serving(self) -> set[str]:
        return {host.name for host in self._draft.by_state[State.SERVING]}

    def _take(self, work: Work, picks: Sequence[Pick]) -> None:
        if picks:
            self._draft.take(picks, Cause("WorkWaits", f"for {work.name}", work.name))
            self._forget()

    def _capacity(self, work: Work) -> int:
        if not self._own:
            draft, out = self._draft, State.UNAVAILABLE
            homes = {
                h.name: draft.homes[h.name] for h in draft.snapshot.hosts if h.state is not out
            }
            self._own = _Own(homes, draft.groups)
        return self._own.capacity(work)

    def _forget(self) -> None:
        self._own = None
        self._hopeless: dict[Hashable, Wait] = {}
        self._causes: dict[Hashable, Wait] = {}


def summary(names: Sequence[str]) -> str:
    return names[0] + (f" and {len(names) - 1} more" if len(names) > 1 else "")


def _best(options: Sequence[_Option]) -> _Option:
    return min(options, key=_Option.cost) if len(options) > 1 else options[0]


def _meet(picks: Iterable[Pick], need: int) -> bool:
    return sum(pick.worth for pick in picks) >= need

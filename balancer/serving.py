"""Finds hosts for waiting work."""

import collections
import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence

from balancer import rooms
from balancer.drafts import Cause, Draft, Pick
from balancer.model import Group, Snapshot, State, Wait, Work
from balancer.rooms import Rooms

_SCHEDULER = Wait("HasRoom", "there is room, or soon will be, and the rest is up to the scheduler")


def claims(snapshot: Snapshot, waiting: Iterable[Work], unclaimed: Rooms) -> Rooms:
    """What each side's work would take of the hosts that it has, were none to move."""
    groups, found = {group.name: group for group in snapshot.groups}, unclaimed.copy()
    sound = (host for host in snapshot.hosts if host.state is not State.UNAVAILABLE)
    own = _Own({host.name: host.target or host.group for host in sound}, groups)
    for work in waiting:
        spots = found.find(work, work.tasks)
        if spots and (sum(spots.values()) == work.tasks or own.capacity(work) >= work.tasks):
            found.fill(work, spots)
    return found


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
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._left: dict[Wait, list[str]] = collections.defaultdict(list)
        self._own: _Own | None
        self._forget()

    def serve(self, work: Work, groups: Sequence[Group]) -> None:
        draft, key = self._draft, (rooms.shape(work), work.tasks)
        if key in self._hopeless:
            self._left[self._hopeless[key]].append(work.name)
            return
        spots = draft.rooms.find(work, work.tasks)
        missing = work.tasks - sum(spots.values())
        worth = functools.partial(rooms.when_empty, work)
        picks = draft.gather(groups, worth, missing) if missing else []
        if _meet(picks, missing):
            self._take(work, picks)
            draft.rooms.fill(work, draft.rooms.find(work, work.tasks))
            if not missing:
                self._left[_SCHEDULER].append(work.name)
            return
        # It cannot start yet. It still gets the hosts without which it never would, all or none.
        lacking = work.tasks - self._capacity(work) if work.tasks > 1 else missing
        picks = draft.gather(groups, worth, lacking) if 0 < lacking < missing else []
        if _meet(picks, lacking):
            self._take(work, picks)
            # Slurm keeps what comes free for it.
            serving = {h.name for h in draft.snapshot.hosts if h.state is State.SERVING}
            draft.rooms.fill(work, {h: n for h, n in spots.items() if h in serving})
        if key[0] not in self._causes:
            self._causes[key[0]] = draft.why_not(groups, worth)
        self._hopeless[key] = self._causes[key[0]]
        self._left[self._hopeless[key]].append(work.name)

    def waits(self) -> list[Wait]:
        return [
            Wait(cause.reason, f"For {summary(names)}: {cause.message}.")
            for cause, names in self._left.items()
        ]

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


def _meet(picks: Iterable[Pick], need: int) -> bool:
    return sum(pick.worth for pick in picks) >= need

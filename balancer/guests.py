"""Which VMs are on each hypervisor, or on their way to it."""

import collections
from collections.abc import Iterable

from balancer.model import Action, Host, Hypervisor, Size, Snapshot, State, Verb, VmState

_DORMANT = (VmState.UNMADE, VmState.SUSPENDED)


class Guests:
    def __init__(self, snapshot: Snapshot) -> None:
        self._usable = {site.name for site in snapshot.sites}
        self._known = {(item.site, item.name): item for item in snapshot.hypervisors}
        self._hosts = {host.name: host for host in snapshot.hosts} if self._known else {}
        self._on: dict[tuple[str, str], list[Host]] = collections.defaultdict(list)
        # The sites that have a guest which may be on any of their hypervisors.
        self._unsettled: set[str] = set()
        self.hypervisors = {item.host for item in snapshot.hypervisors if item.host}
        """The hosts that are one."""
        self.busy: set[str] = set()
        """Those of them that have, or may have, a guest that is awake."""
        self.migrating = 0
        for host in self._hosts.values():
            if host.vm and not host.unmade:
                self.migrating += bool(host.vm.destination)
                for name in {host.vm.hypervisor, host.vm.destination} - {""}:
                    self._add(host, name)
                if is_awake(host) and (host.site, host.vm.hypervisor) not in self._known:
                    self._unsettled.add(host.site)
        self.busy |= {h.host for h in snapshot.hypervisors if h.host and h.site in self._unsettled}

    def find(self, site: str, name: str) -> Hypervisor | None:
        return self._known.get((site, name))

    def on(self, hypervisor: Hypervisor) -> list[Host]:
        """Also those that are suspended. One that migrates is on both."""
        return self._on.get((hypervisor.site, hypervisor.name), [])

    def free(self, hypervisor: Hypervisor) -> Size:
        """A suspended guest keeps its room, so that it can always be resumed."""
        room = hypervisor.room
        for guest in self.on(hypervisor):
            room = room.plus(guest.takes, -1)
        return room

    def is_up(self, hypervisor: Hypervisor) -> bool:
        """It is on, sound, and serves no cluster."""
        host = self._hosts.get(hypervisor.host)
        return not hypervisor.host or bool(host and host.state is State.FREE and not host.lease)

    def expect(self, host: Host, hypervisor: str) -> None:
        """The VM is about to run there."""
        if host.vm and hypervisor != host.vm.hypervisor:
            self._add(host, hypervisor)
        if (found := self.find(host.site, hypervisor)) and found.host:
            self.busy.add(found.host)

    def may_switch(self, host: Host, actions: Iterable[Action]) -> bool:
        """Only in a Site that may be used, and not while a machine is asked of that."""
        sites = {item.site for item in self._known.values() if item.host == host.name}
        starts = (self._hosts[a.host] for a in actions if a.verb in (Verb.MOVE, Verb.RESUME))
        asked = {other.site for other in starts if other.vm and other.state is not State.FREE}
        return sites <= self._usable and sites.isdisjoint(asked)

    def _add(self, host: Host, name: str) -> None:
        self._on[host.site, name].append(host)
        if is_awake(host) and (found := self.find(host.site, name)) and found.host:
            self.busy.add(found.host)


def is_awake(host: Host) -> bool:
    """Or it may be."""
    return host.vm is not None and host.vm.state not in _DORMANT

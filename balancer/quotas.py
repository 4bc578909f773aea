"""What the hosts of each Site take of its quota."""

import dataclasses
from collections.abc import Mapping

from balancer.model import Host, Site, Size, Snapshot


@dataclasses.dataclass(frozen=True, slots=True)
class Quotas:
    """What a decision gives back makes no room within it, as a machine takes time to go."""

    sites: Mapping[str, Site]
    used: Mapping[str, tuple[int, Size]]
    """By site: how many hosts, and what they take."""
    spare: Mapping[str, Size]
    """By site that has hypervisors: the room that is left on them together."""

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Quotas":
        used = {site.name: (0, Size()) for site in snapshot.sites}
        spare: dict[str, Size] = {}
        for item in snapshot.hypervisors:
            spare[item.site] = spare.get(item.site, Size()).plus(item.room)
        for host in snapshot.hosts if used else ():
            if host.vm and not host.unmade and host.site in spare:
                spare[host.site] = spare[host.site].plus(host.takes, -1)
            # A VM that takes nothing has failed, and only its Host is left.
            if host.site in used and not host.unmade and (any(host.takes) or not host.vm):
                used[host.site] = _plus(used[host.site], host)
        return cls({site.name: site for site in snapshot.sites}, used, spare)

    def after(self, host: Host) -> "Quotas":
        used, spare = dict(self.used), dict(self.spare)
        used[host.site] = _plus(used[host.site], host)
        if host.site in spare:
            spare[host.site] = spare[host.site].plus(host.takes, -1)
        return Quotas(self.sites, used, spare)

    def objection(self, host: Host) -> str:
        """Why the host cannot be made, if it cannot."""
        if limit := self._passed_by(host):
            return f"site {host.site} has a quota of {limit}"
        room = self.spare.get(host.site, host.takes)
        full = room.cpu < host.takes.cpu or room.memory < host.takes.memory
        return f"the hypervisors of site {host.site} are full" if full else ""

    def _passed_by(self, host: Host) -> str:
        if (site := self.sites.get(host.site)) is None:
            return "nothing"
        count, size = _plus(self.used[host.site], host)
        if count > site.machines:
            return f"{site.machines:.0f} machine{'s' * (site.machines != 1)}"
        if size.cpu > site.cpu:
            return f"{site.cpu / 1000:.0f} CPUs"
        if size.memory > site.memory:
            return f"{site.memory:.0f} MiB of memory"
        return f"{site.gpus:.0f} GPUs" if size.gpus > site.gpus else ""


def _plus(used: tuple[int, Size], host: Host) -> tuple[int, Size]:
    return used[0] + 1, used[1].plus(host.takes)

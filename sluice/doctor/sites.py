"""Judges Sites by what the manager reports, as only it can be sure to reach their providers."""

from collections.abc import Collection, Sequence

from sluice.core import names
from sluice.core.resources.hosts import Host, HostPhase
from sluice.core.resources.kinds import Key
from sluice.core.resources.sites import Site
from sluice.doctor.findings import Check, Finding, Link, some


def findings(site: Site, hosts: Sequence[Host], balancers: Collection[Key] = ()) -> list[Finding]:
    check = Check(Link.SITES, str(site.key))
    describe = f"See `kubectl describe site {site.key.name}`."
    ready = site.status.condition("Ready")
    if ready is None:
        return [check.warning("The manager has not looked at it.", "See that the manager runs.")]
    found = [] if ready.status == "True" else [check.failed(ready.message, describe)]
    for type_ in ("Provisioning", "GuestsAccounted", "GoldenImage"):
        condition = site.status.condition(type_)
        if condition and condition.status == "False" and condition.reason != "NotYet":
            found.append(check.warning(f"{condition.reason}: {condition.message}", describe))
    own = [h for h in hosts if h.spec.instance and h.key.sibling(h.spec.site or "") == site.key]
    if failed := [host.key.name for host in own if host.status.phase is HostPhase.SET_ASIDE]:
        problem = f"The machines of {some(failed)} have failed."
        found.append(check.warning(problem, "Read their conditions, then delete those Hosts."))
    makers = {host.key: host.metadata.labels.get(names.MADE_BY_LABEL) for host in own}
    if left := [k.name for k, by in makers.items() if by and k.sibling(by) not in balancers]:
        problem = f"The Balancer that ordered {some(left)} is gone, so nothing gives them back."
        found.append(check.warning(problem, "Scale their groups down, then delete those Hosts."))
    return found or [check.ok()]

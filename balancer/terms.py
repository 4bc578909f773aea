"""Sorts what rules propose into what a decision can use, and what it refuses."""

import dataclasses
from collections.abc import Iterable

from balancer.model import Proposal, ProposalKind, Side, Snapshot, Wait


@dataclasses.dataclass
class Terms:
    caps: dict[str, int]
    """By group: its maximum, or a rule's lower one, but never less than its minimum."""
    keeps: list[Proposal] = dataclasses.field(default_factory=list)
    packed: dict[str, str] = dataclasses.field(default_factory=dict)
    """This and the next five give the rule that asked, by group or by host."""
    held: dict[str, str] = dataclasses.field(default_factory=dict)
    off: dict[str, str] = dataclasses.field(default_factory=dict)
    on: dict[str, str] = dataclasses.field(default_factory=dict)
    suspended: dict[str, str] = dataclasses.field(default_factory=dict)
    resumed: dict[str, str] = dataclasses.field(default_factory=dict)
    ignored: dict[str, str] = dataclasses.field(default_factory=dict)
    """The same, by work."""
    migrations: list[Proposal] = dataclasses.field(default_factory=list)
    refusals: list[Wait] = dataclasses.field(default_factory=list)

    def refuse(self, proposal: Proposal, cause: str) -> None:
        self.refusals.append(Wait("ProposalRefused", f"Rule {proposal.rule}: {cause}."))


def of(snapshot: Snapshot, proposals: Iterable[Proposal]) -> Terms:
    groups = {group.name: group for group in snapshot.groups}
    terms = Terms({name: group.maximum for name, group in groups.items()})
    by_host = {
        ProposalKind.HOLD: terms.held,
        ProposalKind.POWER_OFF: terms.off,
        ProposalKind.POWER_ON: terms.on,
    }
    by_vm = {ProposalKind.SUSPEND: terms.suspended, ProposalKind.RESUME: terms.resumed}
    for proposal in proposals:
        group = groups.get(proposal.group)
        if proposal.wish in by_host:
            every = (host.name for host in snapshot.hosts)
            names = every if proposal.hosts is None else proposal.hosts
            by_host[proposal.wish].update(dict.fromkeys(names, proposal.rule))
        elif proposal.wish in by_vm:
            vms = _vms(snapshot, proposal, terms)
            by_vm[proposal.wish].update(dict.fromkeys(vms, proposal.rule))
        elif proposal.wish is ProposalKind.MIGRATE:
            vms = _vms(snapshot, proposal, terms)
            terms.migrations.append(dataclasses.replace(proposal, hosts=vms))
        elif proposal.wish is ProposalKind.IGNORE:
            terms.ignored[proposal.work] = proposal.rule
        elif group is None:
            terms.refuse(proposal, f"the Balancer has no group {proposal.group}")
        elif proposal.wish is ProposalKind.CAP:
            if proposal.count < group.minimum:
                terms.refuse(proposal, f"{group.name} keeps its min of {group.minimum}")
            terms.caps[group.name] = max(group.minimum, min(terms.caps[group.name], proposal.count))
        elif proposal.wish is ProposalKind.KEEP:
            terms.keeps.append(proposal)
        elif group.side is Side.KUBERNETES:
            terms.packed[group.name] = proposal.rule
        else:
            terms.refuse(proposal, f"{group.name} cannot be packed, as Slurm's jobs never move")
    return terms


def _vms(snapshot: Snapshot, proposal: Proposal, terms: Terms) -> frozenset[str]:
    """Those of its hosts that are VMs in a Site that may be used."""
    sites, named, found = {site.name for site in snapshot.sites}, proposal.hosts, set()
    for host in snapshot.hosts:
        if host.unmade or (named is not None and host.name not in named):
            continue
        if host.vm and host.site in sites:
            found.add(host.name)
        elif named is not None and host.vm:
            terms.refuse(proposal, f"{host.name} is in site {host.site}, which spec.sites lacks")
        elif named is not None:
            terms.refuse(proposal, f"{host.name} is no VM")
    return frozenset(found)

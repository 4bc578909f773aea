"""Gives back the machines that the balancer ordered, and does to VMs what rules propose."""

from balancer import releasing
from balancer.drafts import Cause, Draft
from balancer.model import Host, Hypervisor, Proposal, State, Verb, Vm, VmState, Wait


def tend(draft: Draft) -> None:
    made = (host for host in draft.snapshot.hosts if host.vm and not host.unmade)
    vms = sorted(made, key=lambda host: (-host.price, host.name))
    for host in vms:
        assert host.vm
        if draft.is_pinned(host):
            continue
        if host.vm.own and not host.lease and (cause := _is_useless(draft, host, host.vm)):
            draft.switch(host, Verb.DESTROY, cause)
        elif rule := draft.terms.resumed.get(host.name):
            _resume(draft, host, host.vm, rule)
        elif not host.jobs:
            _rest(draft, host, host.vm)
    for host in vms:
        for proposal in draft.terms.migrations:
            if host.vm and host.name in (proposal.hosts or ()):
                # Or two proposals would pass it back and forth.
                if proposal.hypervisor == (host.vm.destination or host.vm.hypervisor or None):
                    break
                _migrate(draft, host, host.vm, proposal)


def _is_useless(draft: Draft, host: Host, vm: Vm) -> Cause | None:
    if host.jobs or host.group:
        return None
    if vm.state is VmState.FAILED and host.state is State.UNAVAILABLE:
        return Cause("Failed", f"as it failed: {vm.failure.rstrip('.') or 'no cause is known'}")
    if vm.state is VmState.SUSPENDED and host.state is State.OFF and host.site not in draft.sites:
        return Cause("SiteNotUsed", f"as spec.sites no longer has {host.site}")
    return None


def _resume(draft: Draft, host: Host, vm: Vm, rule: str) -> None:
    if vm.state is not VmState.SUSPENDED:
        return
    if host.lease:
        leases = draft.snapshot.leases
        active = any(lease.name == host.lease and lease.active for lease in leases)
        obstacle = "" if active else f"lease {host.lease} is not active"
    else:
        obstacle = "" if host.state is State.OFF else f"it is {host.state}"
    if obstacle:
        _note(draft, rule, f"{host.name} is not resumed, as {obstacle}")
    else:
        draft.guests.expect(host, vm.hypervisor)
        draft.switch(host, Verb.RESUME, Cause("Rule", f"for rule {rule}"))


def _rest(draft: Draft, host: Host, vm: Vm) -> None:
    now, patience = draft.snapshot.now, draft.snapshot.policy.give_back_seconds
    if vm.state is VmState.RUNNING and (rule := draft.terms.suspended.get(host.name)):
        cause = Cause("Rule", f"as it is idle (rule {rule})")
        if not host.lease:
            releasing.retire(draft, host, Verb.SUSPEND, cause)
        elif vm.unused_since <= now and not draft.is_cooling(host):
            draft.switch(host, Verb.SUSPEND, cause)
    elif vm.own and not host.lease and now - host.idle_since >= patience:
        site = draft.sites.get(host.site)
        verb = Verb.SUSPEND if site and site.suspends else Verb.DESTROY
        releasing.retire(draft, host, verb, releasing.idle_for(patience))


def _migrate(draft: Draft, host: Host, vm: Vm, proposal: Proposal) -> None:
    target = draft.guests.find(host.site, proposal.hypervisor)
    if target is None:
        draft.terms.refuse(proposal, f"site {host.site} has no hypervisor {proposal.hypervisor}")
    elif host.name in draft.spoken_for:
        return
    elif obstacle := _obstacle(draft, host, vm, target):
        _note(draft, proposal.rule, f"{host.name} does not go to {target.name}, as {obstacle}")
    else:
        draft.migrate(host, target.name, Cause("Rule", f"for rule {proposal.rule}"))


def _obstacle(draft: Draft, host: Host, vm: Vm, target: Hypervisor) -> str:
    if draft.is_pinned(host):
        return "it is fixed or held"
    if vm.state is not VmState.RUNNING:
        return f"it is {vm.state}"
    # A cluster's node might miss its heartbeats, and Slurm would then end its jobs.
    if not host.lease and (host.state is not State.FREE or host.jobs):
        return "it is neither free nor leased"
    if host.lease and not vm.live and vm.unused_since > draft.snapshot.now:
        return "it is in use, and migrates only offline"
    if draft.is_cooling(host):
        return "it has moved too recently"
    if not draft.guests.is_up(target):
        return f"Host {target.host} is not free and on"
    free = draft.guests.free(target)
    return "" if free.cpu >= host.takes.cpu and free.memory >= host.takes.memory else "that is full"


def _note(draft: Draft, rule: str, text: str) -> None:
    draft.waits.append(Wait("ProposalWaits", f"Rule {rule}: {text}."))

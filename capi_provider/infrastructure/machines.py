"""Reconciles SluiceMachines: claim a Host, bootstrap it once, and release it."""

import asyncio
import ipaddress
import secrets
import time
from collections.abc import Callable, Iterator

from capi_provider.hosts.playbooks import Agents
from capi_provider.infrastructure import choosing, cloud_config, workload_nodes
from sluice.agent import claims
from sluice.core import clock, names
from sluice.core.control.reconciling import ClusterReconciler, Problem, Starting, Waiting, intent
from sluice.core.control.runtime import Runtime
from sluice.core.remote import ssh
from sluice.core.remote.logins import SshError
from sluice.core.resources import bodies, infrastructure, kinds
from sluice.core.resources.hosts import Claim, Host, HostPhase
from sluice.core.resources.infrastructure import MachineAddress, SluiceMachine
from sluice.core.resources.kinds import Json, Key

# How long one Ansible run waits for the bootstrap. It bounds how late a deletion is noticed.
_PATIENCE_SECONDS = 20
_RETRY_SECONDS = 5
_NODE_RETRY_SECONDS = 1.0


class MachineReconciler(ClusterReconciler[SluiceMachine]):
    model = SluiceMachine
    concurrency = 256

    def __init__(
        self, runtime: Runtime, agents: Agents, require_connected: Callable[[Host], None]
    ) -> None:
        """`require_connected` raises Waiting while a Host cannot reach the other Sites."""
        super().__init__(runtime)
        self._agents = agents
        self._require_connected = require_connected
        self._hosts = runtime.store(Host.KIND)
        self._machines = runtime.store(kinds.MACHINE)
        # Only saves retries. The API server's version checks are what make claims safe.
        self._choosing = asyncio.Lock()
        runtime.watch(Host.KIND, self.queue, self._interested_in)
        runtime.watch(kinds.MACHINE, self.queue, _infrastructure_of, intent)

    async def reconcile(self, machine: SluiceMachine) -> float | None:
        if machine.spec.provider_id is None:
            await self._provision(machine)
        host = await self._hold_claim(machine)
        if host is None:
            message = "The Host is gone, or has another claim. Delete the Machine to replace it."
            raise Problem("HostLost", message)
        # Rebuilt from the spec each time, since `clusterctl move` drops the status.
        machine.status.initialization = infrastructure.Initialization(provisioned=True)
        machine.status.addresses = _addresses(host) or machine.status.addresses
        machine.status.failure_domain = host.spec.site
        _require_reachable(host)
        machine.set_condition("Ready", True, "Provisioned")
        return await self._identify_node(machine)

    async def finalize(self, machine: SluiceMachine) -> None:
        # Deleting this directly, or by a foreground cascade, must not get round the drain.
        if _is_held(self._find_owner(machine)):
            message = "The Host is kept until its Machine is deleted and Slurm has let it go."
            raise Waiting("WaitingForDrain", message)
        host = await self._find_host(machine)
        claim = host.spec.claim if host and _holds(machine, host.spec.claim) else None
        if host and claim and not claim.released:
            await self._patch_host(host, {"released": True})
        if host and claim and claim.released and host.status.phase is HostPhase.QUARANTINED:
            message = (
                f"Host {host.key.name} could not be verified clean, and stays out of the pool."
            )
            await self.event(machine, "HostQuarantined", message, warning=True)
        elif host and claim and not claim.reset_from:
            raise Waiting("Cleaning", f"Host {host.key.name} is being cleaned.")
        cluster = self.cluster_key(machine)
        if cluster and machine.spec.provider_id:
            await workload_nodes.remove(
                self.api, cluster, _node_names(machine), machine.spec.provider_id
            )

    async def _identify_node(self, machine: SluiceMachine) -> float | None:
        """Return when to try again. A Slurm machine's Node gets its providerID from the bridge."""
        owner, cluster = self._find_owner(machine), self.cluster_key(machine)
        if not owner or not cluster or _is_held(owner) or "nodeRef" in owner.get("status", {}):
            return None
        await self.publish(machine)
        provider_id = machine.spec.provider_id or ""
        if await workload_nodes.identify(self.api, cluster, _node_names(machine), provider_id):
            return None
        # Ever more slowly, as some bootstrap data makes no Node at all.
        ready = machine.status.condition("Ready")
        since = clock.parse_time(ready.last_transition_time or "") if ready else 0
        return min(max(_NODE_RETRY_SECONDS, (time.time() - since) / 10), 60)

    async def _provision(self, machine: SluiceMachine) -> None:
        ready = machine.status.condition("Ready")
        if ready and ready.reason == infrastructure.BOOTSTRAP_FAILED:
            raise Problem(ready.reason, ready.message)
        owner = self._owner(machine)
        data = await self._bootstrap_data(machine, owner)
        while (host := await self._hold_claim(machine)) is None:
            # Before taking a Host, so that bad data never ties one up.
            _plan(data, _meta_data(machine, "host", "0.0.0.0", "claim"))
            self._require_roles(machine)
            self._await_boot(machine)
            await self._choose(machine, owner)
        _require_reachable(host)
        self._require_connected(host)
        assert host.spec.claim and host.status.facts
        facts, claim = host.status.facts, host.spec.claim.id
        meta_data = _meta_data(machine, facts.hostname, facts.addresses[0], claim)
        plan = _plan(data, meta_data, cloud_init=host.spec.instance is not None)
        await self._bootstrap(machine, host, claim, plan)
        await self.update(machine, {"spec": {"providerID": meta_data["provider_id"]}})
        await self.event(machine, "Provisioned", f"Bootstrapped Host {host.metadata.name}.")

    def _find_owner(self, machine: SluiceMachine) -> Json | None:
        key = machine.owner(kinds.MACHINE)
        return self._machines.get(key) if key else None

    def _owner(self, machine: SluiceMachine) -> Json:
        owner = self._find_owner(machine)
        if owner is None:
            raise Starting("WaitingForMachine", "No Machine owns this SluiceMachine yet.")
        if owner["metadata"].get("deletionTimestamp"):
            raise Waiting("Deleting", "The Machine is being deleted.")
        progress = self.cluster(machine).get("status", {}).get("initialization", {})
        if not progress.get("infrastructureProvisioned"):
            raise Waiting("WaitingForCluster", "The Cluster's infrastructure is not ready yet.")
        return owner

    async def _bootstrap_data(self, machine: SluiceMachine, owner: Json) -> dict[str, bytes]:
        name = owner["spec"]["bootstrap"].get("dataSecretName")
        if not name:
            raise Starting("WaitingForBootstrapData", "The bootstrap provider has no data yet.")
        data = await self.api.read_secret(machine.key.sibling(name))
        if data is None:
            message = f"There is no Secret {name}. Create it, or correct the Machine."
            raise Problem("BootstrapDataMissing", message, retry=_RETRY_SECONDS)
        return data

    def _require_roles(self, machine: SluiceMachine) -> None:
        wanted = [*(machine.spec.bootstrap_roles or ()), *(machine.spec.cleaning_roles or ())]
        try:
            self._agents.require_roles(wanted)
        except SshError as error:
            raise Problem(error.reason, str(error), retry=_RETRY_SECONDS) from None

    async def _choose(self, machine: SluiceMachine, owner: Json) -> None:
        """Write the choice into the machine before the claim, so it can never hold two Hosts."""
        namespace = machine.metadata.namespace
        if machine.spec.host:
            await self.update(machine, {"spec": {"host": None}})
        async with self._choosing:
            hosts = self._hosts.models(Host, namespace)
            machines = self.store.models(SluiceMachine, namespace)
            pool = choosing.Pool(hosts, [item for item in machines if not item.deleting])
            try:
                host = pool.choose(machine, owner["spec"].get("failureDomain"))
            except Waiting as wait:
                wait.retry = _RETRY_SECONDS
                raise
            choice = {"name": host.metadata.name, "claimID": secrets.token_hex(6)}
            await self.update(machine, {"spec": {"host": choice}})
            if not host.online:
                wake = bodies.if_unchanged(host, {"spec": host.wish(online=True)})
                await self.api.patch(Host.KIND, host.key, wake)
                message = f"No Host is free, so {host.key.name} is being switched on."
                await self.event(machine, "WakingHost", message)

    def _await_boot(self, machine: SluiceMachine) -> None:
        """The choice stands while the Host boots, so that each machine wakes only one."""
        chosen = machine.spec.host
        host = self._hosts.parse(Host, machine.key.sibling(chosen.name)) if chosen else None
        if host and choosing.is_waking(host):
            raise Waiting("WakingHost", f"Host {host.key.name} is being switched on.")

    async def _find_host(self, machine: SluiceMachine) -> Host | None:
        if machine.spec.host is None:
            return None
        body = await self.api.find(Host.KIND, machine.key.sibling(machine.spec.host.name))
        if body is None:
            return None
        self._hosts.put(body)
        return Host.model_validate(body)

    async def _hold_claim(self, machine: SluiceMachine) -> Host | None:
        """Take, or confirm, the claim on the chosen Host. None means that it cannot be had."""
        host = await self._find_host(machine)
        if host is None or machine.spec.host is None:
            return None
        # A provisioned machine whose claim was lost, to `kubectl replace` say, takes it back.
        up = host.online and host.status.phase is HostPhase.AVAILABLE
        offered = up and choosing.is_open_to(host, machine) and not host.deleting
        if host.spec.claim is None and (offered or machine.spec.provider_id):
            cluster = machine.metadata.labels.get(names.CLUSTER_NAME_LABEL, "")
            claim = Claim(id=machine.spec.host.claim_id, machine=machine.key.name, cluster=cluster)
            claim.encrypt_public = True
            claim.cleaning_roles = machine.spec.cleaning_roles
            host = await self._patch_host(host, claim.to_json())
            await self.event(machine, "Claimed", f"Claimed Host {host.metadata.name}.")
        held = host.spec.claim
        return host if held and _holds(machine, held) and not held.released else None

    async def _patch_host(self, host: Host, claim: Json) -> Host:
        patch = bodies.if_unchanged(host, {"spec": {"claim": claim}})
        return Host.model_validate(await self.api.patch(Host.KIND, host.key, patch))

    async def _bootstrap(
        self, machine: SluiceMachine, host: Host, claim: str, plan: cloud_config.Plan
    ) -> None:
        """Safe to repeat: the host itself refuses to run a claim's plan twice."""
        running = Waiting("Bootstrapping", f"Bootstrapping Host {host.metadata.name}.", retry=0)
        await self.show(machine, running)
        steps = {**plan.steps, "timeout": machine.spec.bootstrap_timeout_seconds}
        request = {"action": "bootstrap", "claim": claim, "patience": _PATIENCE_SECONDS}
        if machine.spec.bootstrap_roles:
            request["roles"] = machine.spec.bootstrap_roles
        try:
            target = await ssh.Target.of(self.api, host)
            reply = await self._agents.ask(target, {**request, "plan": steps})
        except SshError as error:
            raise Problem(error.reason, str(error), retry=_RETRY_SECONDS) from None
        if reply["state"] == "running":
            raise running
        if reply["state"] == "refused":
            message = f"Nothing has been run on Host {host.key.name} yet. {reply['cause']}."
            raise Problem("BootstrapRefused", message, retry=2 * _RETRY_SECONDS)
        if reply["state"] == "rolesFailed":
            raise Problem(
                infrastructure.BOOTSTRAP_FAILED,
                f"On Host {host.key.name}, {reply['cause']}. Mend the cause, then delete the "
                "Machine: a claim is bootstrapped only once.",
            )
        ending = " | ".join(plan.redact(reply.get("output", "")).strip().splitlines()[-6:])[-600:]
        output = f" The output ends: {ending}" if ending else ""
        if reply["state"] == "failed":
            raise Problem(
                infrastructure.BOOTSTRAP_FAILED,
                f"{reply['cause']} on Host {host.metadata.name} (see {claims.OUTPUT} there). Mend "
                f"the cause, then delete the Machine: a claim is bootstrapped only once.{output}",
            )
        if reply["warning"]:
            await self.event(machine, "CommandFailed", f"{reply['warning']}.{output}", warning=True)

    def _interested_in(self, host: Json) -> Iterator[Key]:
        key = Key.of(host)
        # Or each claim would wake all the machines that are still to choose.
        latest = self._hosts.get(key) or host
        choices = (key.name,) if "claim" in latest["spec"] else (key.name, None)
        for body in self.store.all(key.namespace):
            if body.get("spec", {}).get("host", {}).get("name") in choices:
                yield Key.of(body)


def _is_held(owner: Json | None) -> bool:
    return owner is not None and names.SLURM_DRAIN_HOOK in owner["metadata"].get("annotations", {})


def _infrastructure_of(machine: Json) -> Iterator[Key]:
    reference = machine["spec"]["infrastructureRef"]
    if reference["kind"] == SluiceMachine.KIND.name:
        yield Key.of(machine).sibling(reference["name"])


def _holds(machine: SluiceMachine, claim: Claim | None) -> bool:
    chosen = machine.spec.host
    if claim is None or chosen is None:
        return False
    return (claim.id, claim.machine) == (chosen.claim_id, machine.metadata.name)


def _require_reachable(host: Host) -> None:
    ready = host.status.condition("Ready")
    if ready is None or host.status.facts is None:
        raise Waiting("WaitingForHost", f"Host {host.metadata.name} has not been checked yet.")
    if ready.status == "False" and not host.deleting:
        raise Problem(
            f"Host{ready.reason.removeprefix('Host')}", f"Host {host.key.name}: {ready.message}"
        )


def _meta_data(machine: SluiceMachine, hostname: str, address: str, claim: str) -> dict[str, str]:
    host = machine.spec.host.name if machine.spec.host else hostname
    return {
        "name": machine.metadata.name,
        "hostname": hostname,
        "local_hostname": hostname,
        "local_ipv4": address,
        "instance_id": claim,
        "uuid": claim,
        # New for each claim, so that a reused Host never matches an old Node.
        "provider_id": f"sluice://{machine.metadata.namespace}/{host}/{claim}",
    }


def _plan(
    data: dict[str, bytes], meta_data: dict[str, str], *, cloud_init: bool = False
) -> cloud_config.Plan:
    try:
        return cloud_config.read(data, meta_data, cloud_init=cloud_init)
    except cloud_config.InvalidBootstrapData as error:
        raise Problem(error.reason, str(error), retry=6 * _RETRY_SECONDS) from None


def _node_names(machine: SluiceMachine) -> list[str]:
    """What kubeadm calls the Node by default, and with `name: '{{ ds.meta_data.name }}'`."""
    addresses = machine.status.addresses or []
    hostnames = [item.address for item in addresses if item.type in ("Hostname", "InternalDNS")]
    # Full names first, as the short one may be that of a Node in another domain.
    return [*sorted(map(str.lower, hostnames), key=lambda name: "." not in name), machine.key.name]


def _addresses(host: Host) -> list[MachineAddress]:
    facts = host.status.facts
    if facts is None:
        return []
    found = [MachineAddress(type="Hostname", address=facts.hostname)]
    found += [MachineAddress(type="InternalIP", address=item) for item in facts.addresses]
    known_as = [facts.kubelet_name] if "." in facts.kubelet_name else []
    try:
        ipaddress.ip_address(host.spec.address)
    except ValueError:
        known_as.append(host.spec.address)
    return found + [MachineAddress(type="InternalDNS", address=n) for n in dict.fromkeys(known_as)]

"""A Balancer's groups and Hosts, from the management cluster's objects."""

import asyncio
import dataclasses
import functools
import time
from collections.abc import Iterable

from balancer.live import vacancies
from balancer.live.sides import LiveGroup
from balancer.live.vacancies import Samples, Vacancy
from balancer.model import Side
from capi_provider.members import Member
from sluice.core import clock
from sluice.core.control.runtime import Runtime
from sluice.core.kube.client import ApiError, Client, NotFound
from sluice.core.resources import bootstrap
from sluice.core.resources.balancers import Balancer, GroupTerms
from sluice.core.resources.bootstrap import Role, SlurmConfigTemplate
from sluice.core.resources.controlplane import Partition, SlurmControlPlane
from sluice.core.resources.hosts import Host
from sluice.core.resources.infrastructure import BOOTSTRAP_FAILED
from sluice.core.resources.kinds import Json, Key, Kind
from sluice.core.resources.leases import HostLease
from sluice.core.resources.sites import Site
from sluice.moves import snapshots
from sluice.moves.snapshots import Snapshot

KINDS = (Balancer.KIND, SlurmConfigTemplate.KIND, SlurmControlPlane.KIND)
# Not watched, as a cluster need not have it.
KUBEADM_TEMPLATE = Kind(bootstrap.GROUP, "v1beta2", "KubeadmConfigTemplate")
# After this long, work stops counting on a Machine whose node has not come.
JOIN_SECONDS = 900
# One failure may be the Host's. After more, a broken template would swallow the whole pool.
_MAX_FAILED_MACHINES = 2


@dataclasses.dataclass(frozen=True)
class Inventory:
    pool: Snapshot
    hosts: list[Host]
    others: dict[tuple[str, str], Json]
    """By kind and name."""
    sites: dict[str, Site] = dataclasses.field(default_factory=dict)
    leases: dict[str, HostLease] = dataclasses.field(default_factory=dict)
    """Those that the Hosts' claims name, as namespace/name."""
    vacancies: dict[str, Vacancy] = dataclasses.field(default_factory=dict)
    """Those of `hosts` that do not exist."""

    @classmethod
    async def read(cls, api: Client, namespace: str) -> "Inventory":
        pool = await Snapshot.read(api, namespace)
        lists = await asyncio.gather(*(api.items(kind, namespace) for kind in KINDS))
        found = dict(zip(KINDS, lists, strict=True))
        found[KUBEADM_TEMPLATE] = await items_if_known(api, KUBEADM_TEMPLATE, namespace)
        hosts = list(map(Host.model_validate, pool.hosts.values()))
        sites = map(Site.model_validate, await items_if_known(api, Site.KIND, namespace))
        leases = {name: await _lease(api, key) for name, key in _lease_keys(hosts).items()}
        return cls(pool, hosts, _by_name(found), {s.key.name: s for s in sites}, _parsed(leases))

    @classmethod
    def cached(
        cls, runtime: Runtime, namespace: str, kubeadm: list[Json], last: "Inventory | None"
    ) -> "Inventory":
        pool = Snapshot.cached(runtime, namespace)
        # A profile makes a Host slow to parse.
        known = {host.metadata.resource_version: host for host in last.hosts} if last else {}
        hosts = [
            known.get(body["metadata"]["resourceVersion"]) or Host.model_validate(body)
            for body in pool.hosts.values()
        ]
        found = {kind: runtime.store(kind).all(namespace) for kind in KINDS}
        sites = {site.key.name: site for site in runtime.store(Site.KIND).models(Site, namespace)}
        leases = {n: runtime.store(HostLease.KIND).get(k) for n, k in _lease_keys(hosts).items()}
        others = _by_name(found | {KUBEADM_TEMPLATE: kubeadm})
        return cls(pool, hosts, others, sites, _parsed(leases))

    def widened(self, balancer: Balancer, samples: Samples) -> "Inventory":
        """With the machines that the Balancer's Sites could make. It adds to `samples`."""
        if not self.sites:
            return self
        vacancies.learn(samples, self.hosts, self.sites)
        room = vacancies.of(balancer, self.sites, samples)
        hosts = [vacancies.completed(host, self.sites, samples) for host in self.hosts]
        hosts += [vacancy.host for vacancy in room.values()]
        return dataclasses.replace(self, hosts=hosts, vacancies=room)

    @functools.cached_property
    def hypervisors(self) -> set[str]:
        """The Hosts that are one."""
        drivers = (site.spec.driver for site in self.sites.values())
        libvirts = (driver.libvirt for driver in drivers if driver and driver.libvirt)
        return {item.host for libvirt in libvirts for item in libvirt.hypervisors if item.host}

    def live_groups(self, balancer: Balancer) -> tuple[list[LiveGroup], list[str]]:
        """The groups that can be balanced, and what is wrong with any."""
        live_groups, faults = [], list(vacancies.faults(balancer, self.sites))
        holders = {host.key.name: self.pool.holder(host) for host in self.hosts}
        for terms in balancer.spec.groups:
            if refusal := self._refusal(balancer, terms.name):
                faults.append(f"Group {terms.name} is left alone. {refusal}")
                continue
            machines = {
                host: holder
                for host, holder in holders.items()
                if holder and not holder.deleting and snapshots.group_of(holder) == terms.name
            }
            failed = sorted(m.key.name for m in machines.values() if has_failed(m, time.time()))
            if broken := len(failed) >= _MAX_FAILED_MACHINES:
                faults.append(
                    f"{terms.name} gets no more Hosts, as Machines {' and '.join(failed[:2])} "
                    "failed to join. Mend the cause, and delete them."
                )
            live_groups.append(self._seat(terms, machines, grows=not broken))
        return live_groups, faults

    def partitions(self, cluster: Key) -> list[Partition]:
        reference = self.pool.clusters.get(cluster.name, {}).get("spec", {}).get("controlPlaneRef")
        body = self.others.get((reference["kind"], reference["name"])) if reference else None
        return SlurmControlPlane.model_validate(body).spec.partitions if body else []

    def _seat(self, terms: GroupTerms, machines: dict[str, Member], *, grows: bool) -> LiveGroup:
        def counts(host: Host) -> bool:
            coming = host.spec.move is not None and host.spec.move.to == terms.name
            own = host.key.name in machines or coming
            if own or not grows or host.key.name in self.hypervisors:
                return own
            vacancy = self.vacancies.get(host.key.name)
            if vacancy and vacancy.flavor.gpus < gpus:
                return False
            return not self.pool.misfit(host, terms.name)

        deployment = self.pool.groups[terms.name]
        template = self._bootstrap(deployment)
        # A Slurm node that declares GPUs which it lacks never comes up.
        gpus = template.get("spec", {}).get("template", {}).get("spec", {}).get("gpus", {})
        gpus = gpus.get("count", 0)
        side = Side.SLURM if snapshots.is_slurm(_machine(deployment)) else Side.KUBERNETES
        hosts = [host for host in self.hosts if host.status.facts and counts(host)]
        return LiveGroup(terms, side, deployment, template, hosts, machines, bool(self.sites))

    def _bootstrap(self, deployment: Json) -> Json:
        reference = _machine(deployment)["bootstrap"].get("configRef", {})
        return self.others.get((reference.get("kind"), reference.get("name")), {})

    def _refusal(self, balancer: Balancer, group: str) -> str | None:
        if objection := self.pool.objection_to_group(group):
            return objection
        for (kind, name), body in self.others.items():
            mine = balancer.metadata.creation_timestamp, balancer.key.name
            rival = kind == Balancer.KIND.name and name != balancer.key.name
            acts = rival and "Recommend" not in (body["spec"].get("mode"), balancer.spec.mode)
            older = acts and (body["metadata"]["creationTimestamp"], name) < mine
            if older and any(item["name"] == group for item in body["spec"]["groups"]):
                return f"Balancer {name} has it. Remove it from one of the two."
        deployment = self.pool.groups[group]
        if not snapshots.is_slurm(_machine(deployment)):
            return None
        if not (template := self._bootstrap(deployment)):
            return "Its SlurmConfigTemplate is missing. Create it."
        role = SlurmConfigTemplate.model_validate(template).spec.template.spec.role
        return None if role is Role.COMPUTE else "Its nodes take no jobs, so they always look idle."


async def items_if_known(api: Client, kind: Kind, namespace: str) -> list[Json]:
    try:
        return await api.items(kind, namespace)
    except NotFound:
        return []


async def _lease(api: Client, key: Key) -> Json | None:
    """Whoever runs a command may have no right to read a borrower's namespace."""
    try:
        return await api.find(HostLease.KIND, key)
    except ApiError as error:
        if error.status != 403:
            raise
        return None


def _lease_keys(hosts: Iterable[Host]) -> dict[str, Key]:
    claimed = (host.spec.claim.lease for host in hosts if host.spec.claim)
    return {name: Key(*name.partition("/")[::2]) for name in claimed if name and "/" in name}


def _parsed(leases: dict[str, Json | None]) -> dict[str, HostLease]:
    return {name: HostLease.model_validate(body) for name, body in leases.items() if body}


def has_failed(machine: Member, now: float) -> bool:
    age = now - clock.parse_time(machine.body["metadata"]["creationTimestamp"])
    # A bootstrap that still runs has its own time limit.
    never_came = age > JOIN_SECONDS and bool(machine.provider_id) and not machine.node
    return never_came or machine.condition("InfrastructureReady").get("reason") == BOOTSTRAP_FAILED


def _machine(deployment: Json) -> Json:
    spec: Json = deployment["spec"]["template"]["spec"]
    return spec


def _by_name(found: dict[Kind, list[Json]]) -> dict[tuple[str, str], Json]:
    return {(kind.name, Key.of(body).name): body for kind in found for body in found[kind]}

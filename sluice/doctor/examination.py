"""Runs all the checks side by side."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Concatenate, ParamSpec, TypeVar

from capi_provider.members import Member
from sluice.core import clock
from sluice.core.control.reconciling import Problem
from sluice.core.errors import SluiceError
from sluice.core.kube.client import Client, NotFound
from sluice.core.resources import base, crds, kinds
from sluice.core.resources.balancers import Balancer
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.hosts import Host, HostPhase
from sluice.core.resources.kinds import Json, Key, Kind
from sluice.core.resources.pods import PodPolicy
from sluice.core.resources.sites import Site
from sluice.doctor import clusters, installation, machines, processes, sites
from sluice.doctor.findings import Check, Finding, Link
from vkubelet.attaching.carrying import Arrivals
from vkubelet.bridges import routes

P = ParamSpec("P")
R = TypeVar("R", bound=base.Resource)

_PARALLEL_LOGINS = 64
_ORDER = list(Link)


class Examination:
    def __init__(self, api: Client, namespace: str, system_namespace: str, seconds: float) -> None:
        """An empty namespace means all."""
        self._api, self._seconds = api, seconds
        self._namespace, self._system_namespace = namespace, system_namespace
        self._tasks: list[asyncio.Task[list[Finding]]] = []
        self._logins = asyncio.Semaphore(_PARALLEL_LOGINS)
        # How far the API server's clock is ahead of this machine's.
        self._ahead = 0.0
        self._readings: dict[Key, dict[str, machines.Reading]] = {}

    async def run(self) -> list[Finding]:
        began = time.time()
        stamp = (await self._api.create(kinds.SELF_REVIEW, {}))["metadata"]["creationTimestamp"]
        self._ahead = machines.skew(began - 1, clock.parse_time(stamp), time.time())
        hosts, bridges = await asyncio.gather(self._all(Host), self._all(SlurmBridge))
        if not hosts and not bridges:
            await self._require_namespace()
        # Those who only attach clusters have neither the manager nor Cluster API.
        self._check_installation(builds=bool(hosts) or await self._has_cluster_api_and_manager())
        if bridges:
            self._start(Link.PROCESSES, "pods' tolerations", processes.evictable_pods, self._api)
            self._start(Link.CERTIFICATES, "kubelet port", processes.kubelet_port, self._api)
        policies = {bridge.key: bridge.spec.pods for bridge in bridges}
        for bridge in bridges:
            self._start(Link.BRIDGE, str(bridge.key), self._bridge, bridge)
        self._tasks += [
            asyncio.create_task(self._host(host, policies))
            for host in hosts
            if host.spec.address and not host.down and not (host.spec.instance and host.leased)
        ]
        found = [machines.clock(Check(Link.CLOCKS, "this machine"), -self._ahead)]
        for body in await self._bodies(kinds.MACHINE):
            found += clusters.unregistered(Member(body), hosts)
        balancers = {balancer.key for balancer in await self._all(Balancer)}
        for site in await self._all(Site):
            found += sites.findings(site, hosts, balancers)
        for task in self._tasks:
            found += await task
        for cluster, readings in self._readings.items():
            found += machines.spools(Check(Link.SPOOL, str(cluster)), readings)
        return sorted(set(found), key=lambda f: (_ORDER.index(f.link), f.subject, f.problem))

    def _start(
        self,
        link: Link,
        subject: str,
        work: Callable[Concatenate[Check, P], Awaitable[list[Finding]]],
        *arguments: P.args,
        **keywords: P.kwargs,
    ) -> None:
        check = Check(link, subject)
        bounded = check.bounded(work(check, *arguments, **keywords), self._seconds)
        self._tasks.append(asyncio.create_task(bounded))

    async def _all(self, model: type[R]) -> list[R]:
        return [model.model_validate(body) for body in await self._bodies(model.KIND)]

    async def _bodies(self, kind: Kind) -> list[Json]:
        try:
            return await self._api.items(kind, self._namespace)
        except NotFound:
            return []

    async def _require_namespace(self) -> None:
        """Or a slip of the finger would pass for a healthy pool."""
        name = self._namespace
        if name and await self._api.find(kinds.NAMESPACE, Key("", name)) is None:
            raise SluiceError(f"There is no namespace {name!r}. Correct -n, or leave it out.")

    async def _has_cluster_api_and_manager(self) -> bool:
        crd = Key("", f"{kinds.CLUSTER.plural}.{kinds.CLUSTER.group}")
        account = Key(self._system_namespace, "sluice-manager")
        asked = self._api.find(kinds.CRD, crd), self._api.find(kinds.SERVICE_ACCOUNT, account)
        return all(await asyncio.gather(*asked))

    def _check_installation(self, *, builds: bool) -> None:
        api, system = self._api, self._system_namespace
        everything = [*(model.KIND for model in crds.MODELS), *installation.CLUSTER_API]
        for kind in everything if builds else [SlurmBridge.KIND]:
            self._start(Link.CRDS, kind.name, installation.definition, api, kind)
        self._start(Link.CRDS, "RuntimeClass slurm", installation.runtime_class, api)
        parts = ["manager", "vkubelet"] if builds else ["vkubelet"]
        for part in [*parts, *(["node-access"] if builds else [])]:
            account = Key(system, f"sluice-{part}")
            self._start(Link.RBAC, f"ServiceAccount {account}", installation.rights, api, account)
        for part in parts:
            lease = Key(system, f"sluice-{part}")
            self._start(Link.PROCESSES, part, processes.leader, api, lease, self._now())

    async def _bridge(self, check: Check, bridge: SlurmBridge) -> list[Finding]:
        try:
            ways = await routes.of(self._api, bridge, "", Arrivals())
        except Problem as problem:
            return [check.failed_with(problem.message, "")]
        reported = clusters.as_reported(check, bridge)
        if isinstance(ways[0], routes.PersonRoute):
            return reported
        if isinstance(ways[0], routes.KeyRoute):
            # To open the route would start a second bridge on the login node.
            self._start(Link.SSH, check.subject, self._login, bridge, ways[0])
            return reported
        assert bridge.spec.tls_secret_ref, "the API server has checked this"
        direct = [way for way in ways if isinstance(way, routes.TlsRoute)]
        secret, about = bridge.spec.tls_secret_ref.name, Check(Link.CERTIFICATES, check.subject)
        subject = f"{bridge.key}'s health checks"
        self._start(Link.PROCESSES, subject, processes.health_checks, self._api, bridge.key)
        self._start(Link.BRIDGE, check.subject, clusters.bridge, direct)
        faults = [item for item in reported if item.problem]
        return [*clusters.certificates(about, direct[0].identity, secret, self._now()), *faults]

    async def _login(
        self, check: Check, bridge: SlurmBridge, route: routes.KeyRoute
    ) -> list[Finding]:
        try:
            reading = await machines.read_login(route, bridge.spec.pods)
        except Problem as problem:
            return [check.failed_with(problem.message, "")]
        self._readings[bridge.key] = {route.host: reading}
        return [check.ok(), self._clock(check, reading)]

    async def _host(self, host: Host, policies: dict[Key, PodPolicy]) -> list[Finding]:
        check, claim = Check(Link.SSH, str(host.key)), host.spec.claim
        serves = claim and not claim.released and host.status.is_true("Ready")
        cluster = host.key.sibling(claim.cluster if claim and serves else "")

        async def visit() -> list[Finding]:
            reading = await machines.read_host(self._api, host, policies.get(cluster, PodPolicy()))
            if cluster in policies:
                self._readings.setdefault(cluster, {})[host.metadata.name] = reading
            return [_as_reported(check, host), self._clock(check, reading)]

        async with self._logins:
            return await check.bounded(visit(), self._seconds)

    def _clock(self, login: Check, reading: machines.Reading) -> Finding:
        return machines.clock(Check(Link.CLOCKS, login.subject), reading.ahead - self._ahead)

    def _now(self) -> float:
        return time.time() + self._ahead


def _as_reported(check: Check, host: Host) -> Finding:
    """The manager may fail where this machine does not."""
    ready = host.status.condition("Ready")
    if ready and ready.status == "False" and host.status.phase != HostPhase.CLEANING:
        problem = f"It answers, but the manager reports {ready.reason}: {ready.message}"
        return check.warning(problem, f"See `kubectl describe host {host.metadata.name}`.")
    return check.ok()

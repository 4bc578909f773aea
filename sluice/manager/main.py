"""Starts every controller of the manager."""

import contextlib
import functools
import pathlib

from balancer.controller import BalancerReconciler
from capi_provider.bootstrap.configs import ConfigReconciler
from capi_provider.controlplane.reconciler import ControlPlaneReconciler
from capi_provider.hosts.playbooks import Agents
from capi_provider.hosts.power.bmcs import Bmcs
from capi_provider.hosts.power.remediation import RemediationReconciler
from capi_provider.hosts.power.shells import Shells
from capi_provider.hosts.profiling import hosts as profiling
from capi_provider.hosts.profiling.nodes import NodeLabeller
from capi_provider.hosts.profiling.records import Records
from capi_provider.hosts.profiling.sweeps import Sweeper
from capi_provider.hosts.reconciler import HostReconciler
from capi_provider.infrastructure.clusters import InfrastructureReconciler
from capi_provider.infrastructure.machines import MachineReconciler
from capi_provider.infrastructure.templates import TemplateReconciler
from capi_provider.move_labels import MoveLabeller
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.kube import policies
from sluice.core.kube.client import Client
from sluice.core.kube.credentials import Credentials
from sluice.leases.reconciler import LeaseReconciler
from sluice.leases.renewing import AccountRenewer
from sluice.leases.visits import Visits
from sluice.moves.census import Census
from sluice.moves.reconciler import MoveReconciler
from sluice.moves.sizing import Sizer
from sluice.sites.instances import Instances
from sluice.sites.links import Links
from sluice.sites.mesh.sending import Sender
from sluice.sites.mesh.tunnels import Tunnels
from sluice.sites.reconciler import SiteReconciler


async def run(
    credentials: Credentials,
    scope: Scope,
    *,
    work_dir: pathlib.Path,
    parallel_hosts: int,
    reset_hook: pathlib.Path | None,
    roles_dir: pathlib.Path | None,
    system_namespace: str,
    profiles: profiling.Settings,
) -> None:
    async with Client(credentials) as api:
        await policies.install(api, __package__)
        with contextlib.closing(Agents(work_dir, parallel_hosts, roles_dir)) as agents:
            runtime = Runtime(api, scope)
            bmcs, shells = Bmcs(runtime), Shells(api, agents)
            links = Links(runtime)
            instances = functools.partial(Instances, links, shells)
            HostReconciler(runtime, agents, reset_hook, bmcs, shells, instances)
            SiteReconciler(runtime, links)
            RemediationReconciler(runtime, bmcs, shells)
            MoveReconciler(runtime)
            Sizer(runtime)
            Census(runtime)
            InfrastructureReconciler(runtime)
            tunnels = Tunnels(runtime, Sender(api))
            MachineReconciler(runtime, agents, tunnels.require_connected)
            ConfigReconciler(runtime)
            ControlPlaneReconciler(runtime, system_namespace)
            TemplateReconciler(runtime)
            MoveLabeller(runtime)
            records = Records(runtime)
            profiling.Profiler(runtime, records, profiles)
            Sweeper(runtime, records)
            NodeLabeller(runtime)
            visits = Visits(api)
            LeaseReconciler(runtime, visits)
            AccountRenewer(runtime, visits)
            BalancerReconciler(runtime)
            await runtime.run()

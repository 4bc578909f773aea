"""Runs the Host inventory and the three providers in one process."""

import contextlib
import pathlib
from collections.abc import Callable, Sequence

from capi_provider import policies
from capi_provider.belongings import Belongings
from capi_provider.infrastructure.clusters import InfrastructureReconciler
from capi_provider.infrastructure.hosts import HostReconciler
from capi_provider.infrastructure.machines import MachineReconciler
from capi_provider.infrastructure.playbooks import Agents
from capi_provider.infrastructure.templates import TemplateReconciler
from capi_provider.leases import wiring as leases
from capi_provider.mesh import wiring as mesh
from capi_provider.pool.census import Census
from capi_provider.pool.moves import MoveReconciler
from capi_provider.pool.sizing import Sizer
from capi_provider.power.bmcs import Bmcs
from capi_provider.power.remediation import RemediationReconciler
from capi_provider.power.shells import Shells
from capi_provider.profiling import hosts as profiling
from capi_provider.profiling.nodes import NodeLabeller
from capi_provider.profiling.records import Records
from capi_provider.profiling.sweeps import Sweeper
from capi_provider.sites.links import Links
from capi_provider.sites.sites import SiteReconciler
from capi_provider.slurm.configs import ConfigReconciler
from capi_provider.slurm.control_planes import ControlPlaneReconciler
from sluice.control.runtime import Runtime, Scope
from sluice.kube.client import Client
from sluice.kube.credentials import Credentials


async def run(
    credentials: Credentials,
    scope: Scope,
    *,
    work_dir: pathlib.Path,
    parallel_hosts: int,
    reset_hook: pathlib.Path | None,
    system_namespace: str,
    profiles: profiling.Settings,
    also: Sequence[Callable[[Runtime], object]] = (),
) -> None:
    """`also` adds the controllers of packages that this one may not import."""
    async with Client(credentials) as api:
        await policies.install(api)
        with contextlib.closing(Agents(work_dir, parallel_hosts)) as agents:
            runtime = Runtime(api, scope)
            bmcs, shells = Bmcs(runtime), Shells(api, agents)
            links = Links(runtime)
            HostReconciler(runtime, agents, reset_hook, bmcs, shells, links)
            SiteReconciler(runtime, links)
            RemediationReconciler(runtime, bmcs, shells)
            MoveReconciler(runtime)
            Sizer(runtime)
            Census(runtime)
            InfrastructureReconciler(runtime)
            MachineReconciler(runtime, agents)
            ConfigReconciler(runtime)
            ControlPlaneReconciler(runtime, system_namespace)
            TemplateReconciler(runtime)
            Belongings(runtime)
            records = Records(runtime)
            profiling.Profiler(runtime, records, profiles)
            Sweeper(runtime, records)
            NodeLabeller(runtime)
            mesh.add(runtime, agents)
            leases.add(runtime, agents)
            for add in also:
                add(runtime)
            await runtime.run()

"""Runs the Host inventory and the three providers in one process."""

import contextlib
import pathlib

from capi_provider.infrastructure.clusters import InfrastructureReconciler
from capi_provider.infrastructure.hosts import HostReconciler
from capi_provider.infrastructure.machines import MachineReconciler
from capi_provider.infrastructure.playbooks import Agents
from capi_provider.pool.moves import MoveReconciler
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
) -> None:
    async with Client(credentials) as api:
        with contextlib.closing(Agents(work_dir, parallel_hosts)) as agents:
            runtime = Runtime(api, scope)
            HostReconciler(runtime, agents, reset_hook)
            MoveReconciler(runtime)
            InfrastructureReconciler(runtime)
            MachineReconciler(runtime, agents)
            ConfigReconciler(runtime)
            ControlPlaneReconciler(runtime, system_namespace)
            await runtime.run()

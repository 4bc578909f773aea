"""What a container cannot have where the site's runtime starts it."""

from __future__ import annotations

import os
from collections.abc import Iterator

from slurm_bridge.runner import shapes
from slurm_bridge.runner.errors import Blocked
from slurm_bridge.runner.images import names
from slurm_bridge.runner.network.handle import PodNetwork
from slurm_bridge.runner.sandbox import engines
from slurm_bridge.runner.users import identities

REASON = "LimitedRuntime"


def summary(engine: engines.Engine, network: PodNetwork) -> str:
    refused = ["another runAsUser, runAsGroup, fsGroup or supplementalGroups"]
    refused += ["capabilities beyond a container's usual ones"]
    refused += [] if network.own else ["sysctls", "a port that only root may listen on"]
    refused += ["a SIF file"] * (engine.name == engines.ENROOT)
    nameless = engine.name == engines.ENROOT and not network.own
    return (
        f"{_where(engine)} each container runs as the account, in a copy of its image on the node. "
        f"{'It has the hostname of its node. ' if nameless else ''}"
        f"A pod is refused if it asks for {'; '.join(refused)}; or shareProcessNamespace."
    )


def require_none(
    engine: engines.Engine, workload: shapes.Workload, spec: shapes.Container, network: PodNetwork
) -> None:
    """Of the whole pod, so that no init container works for one that will be refused."""
    specs = [spec, *(item for item in workload["containers"] if item["role"] != "ephemeral")]
    asked = [name for item in specs for name in _of_security(item)]
    asked += [f"sysctls[{name}]" for name in network.ignored_sysctls]
    asked += [f"containerPort {port}" for port in network.ports.privileged()]
    asked += ["shareProcessNamespace"] * workload["shareProcesses"]
    if engine.name == engines.ENROOT:
        asked += ["a SIF file" for item in specs if names.is_local(item["image"])]
    if asked:
        message = f"{_where(engine)} a container cannot have {', '.join(dict.fromkeys(asked))}."
        remedy = f"Change the pod to do without, as user {os.getuid()}, or run it elsewhere."
        raise Blocked("UnsupportedByRuntime", f"{message} {remedy}", final=True)


def _of_security(spec: shapes.Container) -> Iterator[str]:
    if security := spec.get("security"):
        if security["user"] not in (None, os.getuid()):
            yield f"runAsUser {security['user']}"
        if security["group"] not in (None, os.getgid()):
            yield f"runAsGroup {security['group']}"
        for group in sorted({*security["groups"]} - {os.getgid(), *os.getgroups()}):
            yield f"group {group} (fsGroup or supplementalGroups)"
        for name in sorted({*security["capabilities"]} - identities.USUAL_CAPABILITIES):
            yield f"capabilities.add[{name}]"


def _where(engine: engines.Engine) -> str:
    lack = " and no user namespaces" if engine.name == engines.APPTAINER else ""
    return f"With {engine.name}{lack},"

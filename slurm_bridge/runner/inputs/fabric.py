"""What a container needs for its node's fast network: the devices, and the site's libraries."""

from __future__ import annotations

import os
import resource
from collections.abc import Sequence
from typing import NamedTuple

from slurm_bridge.runner.sandbox.mounts import Mount

# InfiniBand, RoCE and EFA; Slingshot; Omni-Path; and GDRCopy.
_DEVICES = ("infiniband", "cxi", "hfi1_", "gdrdrv")
_LIBRARIES = "/.singularity.d/host"


class Fabric(NamedTuple):
    devices: list[str]
    mounts: list[Mount]
    folders: list[str]

    def applied_to(self, env: dict[str, str]) -> dict[str, str]:
        """Before the image's own copies, which lack the site's drivers."""
        paths = ":".join(filter(None, [*self.folders, env.get("LD_LIBRARY_PATH")]))
        return env | {"LD_LIBRARY_PATH": paths} if self.folders else env


def find(libraries: Sequence[str]) -> Fabric:
    """A library that this node lacks is left out, as nodes differ."""
    devices = sorted(name for name in os.listdir("/dev") if name.startswith(_DEVICES))
    mounts, folders = [], []
    for number, path in enumerate(libraries):
        real, folder = os.path.realpath(path), f"{_LIBRARIES}/{number}"
        if os.path.isdir(real):
            mounts.append(Mount(real, ".", folder, read_only=True))
        elif os.path.exists(real):
            target = f"{folder}/{os.path.basename(path)}"
            mounts.append(Mount(*os.path.split(real), target, read_only=True))
        else:
            continue
        folders.append(folder)
    return Fabric([f"/dev/{name}" for name in devices], mounts, folders)


def allow_locked_memory() -> None:
    """For this process and its children. sbatch passes on the bridge's own low limit."""
    _, most = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (most, most))


def shortfall(found: Fabric) -> str:
    """For a container that has asked for RDMA."""
    node, (_, most) = os.uname().nodename, resource.getrlimit(resource.RLIMIT_MEMLOCK)
    if not found.devices:
        return f"Node {node} has no RDMA device. Select a partition or a feature that has."
    if most != resource.RLIM_INFINITY:
        remedy = "Ask the admin to give slurmd LimitMEMLOCK=infinity."
        return f"Jobs on {node} may lock only {most >> 10} KiB of memory. {remedy}"
    return ""

"""What a node offers, and how it holds jobs to that."""

from __future__ import annotations

import os
import pathlib
import socket

from sluice.agent import system
from sluice.agent.slurm_setup.orders import Order, Refusal
from sluice.agent.slurm_setup.releases import Release

WITHOUT_CONTAINERS = "For a node that runs no containers, set apptainer to Optional."

_CGROUPS = pathlib.Path("/sys/fs/cgroup")
_CONSTRAINTS = ("Cores", "RAMSpace", "SwapSpace", "Devices")
_MOST_RESERVED_MIB = 16384
# The value of each that denies an ordinary account a user namespace.
_DENIALS = {
    "user.max_user_namespaces": "0",
    "kernel.unprivileged_userns_clone": "0",
    "kernel.apparmor_restrict_unprivileged_userns": "1",
}


def offered_memory(total_mib: int) -> int:
    """The rest is for the kernel, slurmd and the clients of shared file systems."""
    return total_mib - min(total_mib // 8, 512 + total_mib // 32, _MOST_RESERVED_MIB)


def slurmd_options(order: Order) -> str:
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    node = {**order.node, "RealMemory": order.node.get("RealMemory", offered_memory(total))}
    line = " ".join(f"{name}={value}" for name, value in node.items())
    servers = ",".join(f"[{item}]" if ":" in item else item for item in order.controllers)
    # By itself, a dynamic node takes the full host name.
    name = socket.gethostname().split(".")[0]
    return f"-Z -N {name} --conf-server {servers} --conf '{line}'"


def confines(order: Order) -> bool:
    return order.confinement == "Always" or (order.confinement == "Auto" and _can_confine())


def confinement_files(order: Order, release: Release) -> dict[str, str]:
    """By name. slurm.conf and cgroup.conf include them."""
    if confines(order):
        tracker, with_x11, tasks = "cgroup", "cgroup", "task/cgroup,task/affinity"
        cgroups = "".join(f"Constrain{name}=yes\n" for name in _CONSTRAINTS)
    else:
        if order.confinement != "Never":
            print("This machine cannot confine jobs with cgroups.")
        # Slurm refuses X11 forwarding with linuxproc, which is otherwise the better of the two.
        tracker, with_x11, tasks = "linuxproc", "pgid", "task/none"
        # Slurm before 24.05 cannot be without the plugin, but its v1 one touches nothing unused.
        cgroups = f"CgroupPlugin={'cgroup/v1' if release < (24, 5) else 'disabled'}\n"
    return {
        "confinement.conf": f"ProctrackType=proctrack/{tracker}\nTaskPlugin={tasks}\n",
        "confinement-x11.conf": f"ProctrackType=proctrack/{with_x11}\nTaskPlugin={tasks}\n",
        "cgroup.conf": cgroups,
    }


def check_user_namespaces(root: pathlib.Path = pathlib.Path("/")) -> None:
    for name, denial in _DENIALS.items():
        if _words(root / "proc/sys" / name.replace(".", "/")) != [denial]:
            continue
        remedy = f"Change the sysctl {name}, which is {denial}"
        if "apparmor" in name:
            profiles = _words(root / "sys/kernel/security/apparmor/profiles")
            if any("apptainer" in word for word in profiles):
                continue
            remedy += ", or load an AppArmor profile that allows Apptainer `userns`"
        raise Refusal(
            f"Pods need user namespaces, which this machine denies. {remedy}. {WITHOUT_CONTAINERS}"
        )


def _can_confine() -> bool:
    if (_CGROUPS / "cgroup.controllers").exists():
        # In a container, the cgroup tree and device filters are not Slurm's to manage.
        contained = not system.run("systemd-detect-virt", "--container", "--quiet").returncode
        return not contained and {"cpuset", "memory"} <= {*_words(_CGROUPS / "cgroup.controllers")}
    controllers = ("cpuset", "memory", "devices", "freezer")
    return all(os.access(_CGROUPS / name / "tasks", os.W_OK) for name in controllers)


def _words(file: pathlib.Path) -> list[str]:
    try:
        return file.read_text().split()
    except OSError:
        return []

"""Completes a system's size, as recipes give either a cloud's name for it or the amounts."""

import re

from libcloud.compute.constants import ec2_instance_types

from sluice.core.resources.sites import Flavor
from sluice.sites.recipes.model import Notes, System

_FAMILIES = ("c6i.", "m6i.", "r6i.")
_GUESSED_CPUS, _GUESSED_MIB = 1, 1024


def flavor(name: str, system: System, cloud: str, notes: Notes) -> Flavor:
    size, cpus, memory, gpus = system.size, system.cpus, system.memory_mib, system.gpus
    if size and not re.fullmatch(r"[-\w.: ]{1,200}", size, re.ASCII):
        notes.left_out(system.where, "its instance type: it is no plain name.")
        size = None
    if cloud == "ec2":
        if size is None and not gpus and (size := _smallest(cpus or 1, memory or 1)):
            notes.check(system.where, f"it names no instance type, so {size} was chosen.")
        if size and (known := _amounts(size.lower())):
            size, (cpus, memory, gpus) = size.lower(), known
    if size is None:
        notes.check(system.where, "set its flavor's `size` to the cloud's name for such a machine.")
    if not (cpus and memory):
        notes.check(system.where, "its flavor's cpus or memoryMiB is a guess. Set the real one.")
    return Flavor(
        name=name,
        cpus=cpus or _GUESSED_CPUS,
        memory_mib=memory or _GUESSED_MIB,
        gpus=gpus or 0,
        disk_gib=system.disk_gib,
        size=size,
        hourly_price=system.price,
    )


def _amounts(size: str) -> tuple[int, int, int] | None:
    entry = ec2_instance_types.INSTANCE_TYPES.get(size, {})
    cpus, gpus = (str(entry.get("extra", {}).get(key, 0)) for key in ("vcpu", "gpu"))
    if not (entry.get("ram") and cpus.isdigit() and gpus.isdigit() and int(cpus)):
        return None
    return int(cpus), int(entry["ram"]), int(gpus)


def _smallest(cpus: int, memory_mib: int) -> str | None:
    names = (name for name in ec2_instance_types.INSTANCE_TYPES if name.startswith(_FAMILIES))
    sizes = ((_amounts(name), name) for name in names)
    fitting = [
        (has, name) for has, name in sizes if has and has[0] >= cpus and has[1] >= memory_mib
    ]
    return min(fitting)[1] if fitting else None

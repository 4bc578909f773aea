"""Lists what is new since a claim began, but stays because nothing ties it to that claim."""

from __future__ import annotations

import os
import pathlib
from collections.abc import Iterator

from sluice.agent import claims, kubernetes, ownership, pod_network, scratch, system

_KUBERNETES = (*kubernetes.FOLDERS, *pod_network.FOLDERS)
# The system mounts and unmounts below these by itself.
_SYSTEM_MOUNTS = ("/proc", "/sys", "/run/user", "/run/credentials")


def of(owned: ownership.Ownership, claim: str, doomed: set[str]) -> list[str]:
    """`doomed` has the paths that cleaning is yet to remove."""
    found = [*_changes(owned, claim), *_unsearched(owned), *_processes(owned)]
    for mount in system.mounts():
        automatic = system.is_below(mount.path, *_SYSTEM_MOUNTS)
        if not (automatic or mount.path in owned.before.mounts or owned.is_mounted(mount)):
            found.append(f"mount {mount.path}")
    for path, status in scratch.entries(owned.before.entries):
        if str(path) not in doomed:
            found.append(f"file {path} of {scratch.name_of(status.st_uid)}")
    new = (str(path) for folder in _KUBERNETES for path in owned.before.written_since(folder))
    found += [f"file {path}" for path in new if path not in doomed and path not in _KUBERNETES]
    return list(dict.fromkeys(found))


def name_of(process: system.Process) -> str:
    return f"process {process.pid} ({process.name}) of {scratch.name_of(process.uid)}"


def kept_copy(claim: str, path: str) -> pathlib.Path:
    return claims.KEPT / claim / path.lstrip("/")


def _changes(owned: ownership.Ownership, claim: str) -> Iterator[str]:
    for path, cause, backup in owned.journal.left():
        copy = f"; what it held before the claim is in {kept_copy(claim, path)}" if backup else ""
        yield f"file {path}, as {cause}{copy}"


def _unsearched(owned: ownership.Ownership) -> Iterator[str]:
    causes = {folder: scratch.obstacle(folder) for folder in scratch.FOLDERS}
    if owned.is_kubernetes:
        causes.update({name: system.obstacle(pathlib.Path(name)) for name in _KUBERNETES})
    return (f"all in {folder}, as {cause}" for folder, cause in causes.items() if cause)


def _processes(owned: ownership.Ownership) -> Iterator[str]:
    """A service is named once, and not at all if it also ran before a reboot."""
    processes = {process.pid: process for process in system.processes()}
    pid = os.getpid()
    # This program, and the login that it came by.
    while own := processes.pop(pid, None):
        pid = own.parent
    for process in processes.values():
        if process.identity in owned.before.processes or owned.holds(process):
            continue
        if not ownership.is_service(process):
            yield name_of(process)
        elif process.unit not in owned.before.services | owned.units:
            yield f"service {process.unit}"

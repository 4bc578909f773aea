"""What a Slurm or Kubernetes node leaves on a host, and what was there before the claim."""

from __future__ import annotations

import contextlib
import os
import pathlib
import stat
from collections.abc import Iterator
from typing import Any

from capi_provider.agent import system
from capi_provider.agent.changes import Journal

UNITS = (
    "kubelet.service",
    "slurmd.service",
    "slurmctld.service",
    "slurmdbd.service",
    "munge.service",
    "containerd.service",
)
# Put back as they were, or removed.
FILES = (
    "/etc/munge/munge.key",
    "/etc/slurm/slurm.conf",
    "/etc/slurm/slurmdbd.conf",
    "/etc/slurm/prolog",
    "/etc/slurm/epilog",
    "/etc/slurm/job_submit.lua",
    "/etc/slurm/sluice-sites",
    "/etc/slurm/.sluice-good.json",
    "/etc/slurm/.sluice-trial",
    "/etc/slurm/cgroup.conf",
    "/etc/slurm/gres.conf",
    "/etc/slurm/topology.conf",
)
# Whatever appears in these during a claim goes with it.
FOLDERS = (
    "/tmp",
    "/var/tmp",
    "/dev/shm",
    "/var/spool/cron",
    "/var/spool/cron/crontabs",
    "/var/lib/systemd/linger",
    "/run/cluster-api",
    "/etc/sluice",
    "/opt/sluice",
    "/var/lib/sluice/slurm",
    "/run/slurm",
    "/etc/kubernetes",
    "/etc/kubernetes/manifests",
    "/var/lib/kubelet",
    "/var/lib/etcd",
    "/var/lib/cni",
    "/var/log/pods",
    "/var/log/containers",
    "/run/kubeadm",
)
# The private /tmp of a running service.
_IN_USE = "systemd-private-"


def survey(journal: Journal) -> dict[str, Any]:
    for name in FILES:
        journal.preserve(pathlib.Path(name))
    return {
        "units": system.unit_states(UNITS),
        "mounts": [mount.path for mount in system.mounts()],
        "processes": [process.identity for process in system.processes()],
        "entries": [str(path) for path in entries(None)],
    }


def entries(known: set[str] | None) -> Iterator[pathlib.Path]:
    """What the folders hold: everything, or only what is not `known`."""
    for folder in FOLDERS:
        if not system.is_shared(folder):
            yield from _entries(pathlib.Path(folder), known)


def _entries(folder: pathlib.Path, known: set[str] | None) -> Iterator[pathlib.Path]:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        for path in list(folder.iterdir()):
            try:
                found = path.lstat()
            except FileNotFoundError:
                continue
            if str(path) in FOLDERS or (path.name.startswith(_IN_USE) and found.st_uid == 0):
                continue
            new = known is not None and str(path) not in known
            if known is None or new:
                yield path
            # Users can also leave files inside an old folder that is open to all.
            open_to_all = stat.S_ISDIR(found.st_mode) and found.st_mode & stat.S_IWOTH
            if not new and open_to_all and found.st_uid == 0 and not os.path.ismount(path):
                yield from _entries(path, known)

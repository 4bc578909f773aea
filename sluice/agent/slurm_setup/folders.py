"""What must be the machine's own, and what must be shared."""

from __future__ import annotations

import os
import pathlib
import shutil

from sluice.agent import system
from sluice.agent.slurm_setup import accounts, packages, paths
from sluice.agent.slurm_setup.orders import Order, Refusal


def mount(order: Order) -> None:
    """Before the checks, as Slurm itself may be on one of these."""
    waiting = [path for path in order.mounts if not _is_mount_point(path)]
    nfs = ("findmnt", "--fstab", "--types=nfs,nfs4")
    if waiting and not shutil.which("mount.nfs") and not system.run(*nfs).returncode:
        packages.check(["mount.nfs"], order)
        packages.install(["mount.nfs"])
    for path in waiting:
        if (done := system.run("mount", path)).returncode:
            raise Refusal(f"Could not mount {path}. Check spec.mounts. {done.stderr.strip()}")


def require_local(path: pathlib.Path) -> None:
    if system.is_shared(str(path)):
        raise Refusal(
            f"{path} is not on a known local file system, so a change to it could reach other "
            "machines. Give this machine its own."
        )


def check_state(order: Order) -> None:
    if order.state == paths.LOCAL_STATE:
        return
    state = pathlib.Path(order.state)
    if order.version and not state.is_dir():
        raise Refusal(
            f"This machine does not see {state}, which the cluster's controller made. Mount "
            "spec.stateDir here. If the queue is lost for good, create that folder."
        )
    # The folder of an earlier controller proves more than a file system's type.
    if not order.version and _is_own_disk(str(state)):
        raise Refusal(
            f"spec.stateDir {state.parent} is on this machine's own disk, where no other "
            "controller could find the queue. Mount a shared file system there."
        )
    # Whoever owns a folder on the way can swap the queue, and so run jobs as anyone.
    for folder in (state, state.parent):
        if folder.exists() and folder.stat().st_uid != 0:
            raise Refusal(f"{folder} must belong to root. Check spec.stateDir.")
    queue, uid = state / "slurmctld", accounts.slurm_uid()
    if queue.exists() and (owner := queue.stat().st_uid) != uid:
        raise Refusal(
            f"{queue} belongs to uid {owner}, but slurm has uid {uid} here. "
            "Give that account one uid on all machines."
        )


def make_state(order: Order) -> None:
    state = pathlib.Path(order.state)
    state.mkdir(parents=True, exist_ok=True)
    # Only now does it show if root is squashed, or if somebody else was quicker.
    check_state(order)
    (state / "slurmctld").mkdir(mode=0o700, exist_ok=True)
    accounts.give(state / "slurmctld", "slurm")


def _is_mount_point(path: str) -> bool:
    return os.path.realpath(path) in (item.path for item in system.mounts())


def _is_own_disk(path: str) -> bool:
    if system.is_shared(path):
        return False
    # A container sees only the type of what is bound into it, not who else has it.
    real = os.path.realpath(path)
    above = [item for item in system.mounts() if system.is_below(real, item.path)]
    nearest = max(reversed(above), key=lambda item: len(item.path))
    if nearest.path == "/" or nearest.type == "tmpfs":
        return True
    return system.run("systemd-detect-virt", "--container", "--quiet").returncode != 0

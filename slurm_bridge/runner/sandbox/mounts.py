"""Puts a container's volumes in place. It runs inside the container, before the command does."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Sequence
from typing import NamedTuple

from slurm_bridge.runner import linux
from slurm_bridge.runner.errors import StartError
from slurm_bridge.runner.sandbox import layers


class Mount(NamedTuple):
    # A folder of the node that the pod may use, and a path below it that has no symlink.
    root: str
    below: str
    target: str
    read_only: bool = False
    # It is on the shared file system, and may have paths below it covered up, or made read-only.
    shared: bool = False
    hidden: Sequence[str] = ()
    frozen: Sequence[str] = ()


class Plan:
    """Apptainer brings each root in under a name that no pod can guess. They leave again."""

    def __init__(
        self, mounts: Sequence[Mount], *, read_only_root: bool, processes: str | None
    ) -> None:
        """`processes` is the /proc of a PID namespace that the container is to share."""
        self._processes = processes
        self._mounts = sorted(mounts, key=lambda mount: mount.target.count("/"))
        self.read_only_root = read_only_root
        roots = dict.fromkeys(filter(None, [processes, *(mount.root for mount in mounts)]))
        self._stage = f"/.sluice-{os.urandom(8).hex()}"
        self._staged = {root: f"{self._stage}/{index}" for index, root in enumerate(roots)}
        self.binds = {staged: root for root, staged in self._staged.items()}

    def apply(self, working_folder: str, layer: str | None, *, as_account: bool) -> None:
        """`layer` is for the root's changes, unless Apptainer sees to those. It is in a root."""
        if self._processes:
            linux.bind(self._staged[self._processes], "/proc")
        else:
            linux.mount_new("proc", "/proc")
        # Apptainer's copies name the account, but no program could add a user to them. And it
        # follows an image's symlink from outside, so a copy may be of any file of the account's.
        for table in ("/etc/passwd", "/etc/group"):
            if not as_account or os.path.realpath(table) != table:
                with contextlib.suppress(OSError):
                    linux.detach(table)
        if layer:
            root, name = os.path.split(layer)
            layers.add_writable(f"{self._staged[root]}/{name}")
        for mount in self._mounts:
            try:
                self._mount(mount)
            except OSError as error:
                raise StartError(f'error mounting "{mount.target}": {error.strerror}') from None
        for staged in self.binds:
            linux.detach(staged)
        with contextlib.suppress(OSError):
            for folder in (*self.binds, self._stage):
                os.rmdir(folder)
        os.makedirs(working_folder, exist_ok=True)
        # Last, as one volume may need a mount point in another.
        for mount in self._mounts:
            if mount.read_only:
                linux.make_read_only(mount.target)
        if self.read_only_root:
            linux.make_read_only("/")

    def _mount(self, mount: Mount) -> None:
        source = os.path.normpath(f"{self._staged[mount.root]}/{mount.below}")
        descriptor = os.open(source, os.O_PATH)
        handle = f"/proc/self/fd/{descriptor}"
        # Another container may have swapped a folder for a symlink since the path was checked.
        if os.readlink(handle) != source:
            raise StartError(f'the source of "{mount.target}" changed while it was being mounted')
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            os.makedirs(mount.target, exist_ok=True)
        elif not os.path.exists(mount.target):
            os.makedirs(os.path.dirname(mount.target), exist_ok=True)
            os.close(os.open(mount.target, os.O_CREAT | os.O_WRONLY, 0o644))
        linux.bind(handle, mount.target)
        # Or a workingDir under /proc/self/fd would lead back to the whole root.
        os.close(descriptor)
        for path in mount.hidden:
            linux.mount_new("tmpfs", f"{mount.target}/{path}")
            linux.make_read_only(f"{mount.target}/{path}")
        frozen = [f"{mount.target}/{path}" for path in mount.frozen]
        for path in frozen:
            linux.bind(path, path)
        for path in [mount.target] if mount.shared and mount.read_only else frozen:
            for point in linux.mount_points(os.path.realpath(path)):
                linux.make_read_only(point)

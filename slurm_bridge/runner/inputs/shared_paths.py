"""Checks a path on the shared file system against what the admin allows, symlinks included."""

from __future__ import annotations

import os
import stat
from collections.abc import Sequence

from slurm_bridge.runner import shapes
from slurm_bridge.runner.inputs import projections
from slurm_bridge.runner.sandbox.mounts import Mount

_TYPES = {
    "Directory": (stat.S_ISDIR, "directory"),
    "File": (stat.S_ISREG, "file"),
    "Socket": (stat.S_ISSOCK, "socket file"),
    "CharDevice": (stat.S_ISCHR, "character device"),
    "BlockDevice": (stat.S_ISBLK, "block device"),
}


def contains(folder: str, path: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")


def mount_of(path: str, allowed: Sequence[shapes.SharedPath], private: Sequence[str]) -> Mount:
    """`path` has no symlinks. The `private` folders hold other pods' secrets."""
    rules = [(os.path.realpath(rule["path"]), rule["readOnly"]) for rule in allowed]
    covering = [rule for rule in rules if contains(rule[0], path)]
    if not covering or any(contains(folder, path) for folder in private):
        raise PermissionError(f"{path} is not in spec.pods.sharedPaths, or is Sluice's own")
    root, read_only = max(covering, key=lambda rule: (len(rule[0]), not rule[1]))
    hidden = [os.path.relpath(folder, path) for folder in private if contains(path, folder)]
    if not all(os.path.isdir(f"{path}/{folder}") for folder in hidden):
        remedy = "Ask the admin to create spec.pods.volumeDir, with mode 1777"
        raise PermissionError(f"{path} would show the volumes that claims get later. {remedy}")
    below = (
        folder for folder, fixed in rules if fixed and folder != path and contains(path, folder)
    )
    frozen = [os.path.relpath(folder, path) for folder in below if os.path.exists(folder)]
    return Mount(root, os.path.relpath(path, root), "", read_only, True, hidden, frozen)


def prepare(path: str, kind: str, mount: Mount) -> None:
    """Create or check the path, as its hostPath type says."""
    if not os.path.exists(path) and not mount.read_only:
        if kind in ("", "DirectoryOrCreate"):
            projections.make_folders(mount.root, mount.below, 0o755)
        elif kind == "FileOrCreate":
            with open(path, "a") as file:
                os.fchmod(file.fileno(), 0o644)
    matches, noun = _TYPES.get(kind.removesuffix("OrCreate"), (bool, "file or directory"))
    if not os.path.exists(path) or not matches(os.stat(path).st_mode):
        raise FileNotFoundError(f"hostPath type check failed: {path} is not a {noun}")

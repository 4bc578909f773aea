"""Makes a container's root writable with the kernel's overlay, where that works.

Apptainer always uses FUSE for this, which is slower to start and to write to, because some kernels
cannot copy a file up from a FUSE mount. So it is tried here, and Apptainer's way is the fallback.
"""

from __future__ import annotations

import os

from slurm_bridge.runner import linux
from slurm_bridge.runner.errors import StartError
from slurm_bridge.runner.sandbox import apptainer

UNSUPPORTED = "the kernel has no overlay for this"


def add_writable(folder: str) -> None:
    """Inside the container's own mount namespace. The changes are kept in `folder`."""
    root, upper, work = apptainer.SCRIPTS, f"{folder}/upper", f"{folder}/work"
    others = [point for point in linux.mount_points("") if point not in ("/", root)]
    try:
        os.mkdir(upper)
        os.mkdir(work)
        # Without these, a folder of the image could not be removed and made again.
        os.setxattr(work, "user.sluice", b"")
        linux.make_private("/")
        linux.mount_overlay(root, f"lowerdir=/,upperdir={upper},workdir={work},userxattr")
        os.utime(f"{root}/.singularity.d/runscript")
    except OSError:
        raise StartError(UNSUPPORTED) from None
    for point in dict.fromkeys(others):
        if not any(point.startswith(f"{other}/") for other in others):
            linux.bind(point, root + point)
    linux.change_root(root)

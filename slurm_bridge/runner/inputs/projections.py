"""Writes a ConfigMap, a Secret or their like, so that a reader sees all of one version."""

from __future__ import annotations

import binascii
import contextlib
import os
import time

from slurm_bridge.runner import scratch, shapes
from slurm_bridge.runner.inputs.environment import Facts

# Programs watch for this very name.
_CURRENT = "..data"


def write(folder: str, files: dict[str, shapes.File], facts: Facts) -> None:
    version = time.strftime("..%Y_%m_%d_%H_%M_%S.") + str(time.monotonic_ns())
    make_folders(folder, version, 0o755)
    for path, file in files.items():
        make_folders(f"{folder}/{version}", os.path.dirname(path), 0o755)
        with open(f"{folder}/{version}/{path}", "wb") as stream:
            stream.write(_content(file["value"], facts))
            os.fchmod(stream.fileno(), file["mode"])
    os.symlink(version, f"{folder}/{_CURRENT}_tmp")
    os.replace(f"{folder}/{_CURRENT}_tmp", f"{folder}/{_CURRENT}")
    wanted = set(os.listdir(f"{folder}/{version}"))
    for name in wanted:
        with contextlib.suppress(FileExistsError):
            os.symlink(f"{_CURRENT}/{name}", f"{folder}/{name}")
    for name in set(os.listdir(folder)) - wanted - {_CURRENT, version}:
        # What is neither is the mount point of another volume.
        if name.startswith("..") or os.path.islink(f"{folder}/{name}"):
            scratch.remove(f"{folder}/{name}")


def make_folders(top: str, below: str, mode: int) -> None:
    """Each new folder gets exactly this mode, whatever the umask."""
    for part in filter(None, below.split("/")):
        top = f"{top}/{part}"
        if not os.path.lexists(top):
            with contextlib.suppress(FileExistsError):
                os.mkdir(top)
                os.chmod(top, mode)


def _content(value: shapes.Value, facts: Facts) -> bytes:
    if "base64" in value:
        return binascii.a2b_base64(value["base64"])
    return (facts.of(value) if "fact" in value else value["text"]).encode(errors="replace")

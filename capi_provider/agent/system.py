"""Processes, mounts, units and files, as the agent sees and changes them."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import pathlib
import re
import shutil
import subprocess
from collections.abc import Iterable
from typing import Any

_SHARED_TYPES = re.compile(r"nfs4?|cifs|smb3|ceph|lustre|gpfs|beegfs|wekafs|panfs|9p|fuse\..*")


@dataclasses.dataclass(frozen=True)
class Process:
    pid: int
    started: str
    uid: int
    name: str
    cgroups: str

    @property
    def identity(self) -> str:
        """Unlike a pid, this is not reused."""
        return f"{self.pid}@{self.started}"


@dataclasses.dataclass(frozen=True)
class Mount:
    path: str
    type: str


def processes() -> list[Process]:
    found = []
    for folder in pathlib.Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            head, _, tail = (folder / "stat").read_text(errors="replace").rpartition(") ")
            fields = tail.split()
            uid = (folder / "status").read_text(errors="replace").split("\nUid:")[1].split()[0]
            if fields[0] != "Z":
                name, cgroups = head.partition("(")[2], (folder / "cgroup").read_text()
                found.append(Process(int(folder.name), fields[19], int(uid), name, cgroups))
    return found


def mounts() -> list[Mount]:
    found = []
    for line in os.fsdecode(pathlib.Path("/proc/self/mounts").read_bytes()).split("\n")[:-1]:
        _, path, kind = line.split(" ")[:3]
        found.append(Mount(re.sub(r"\\([0-7]{3})", lambda m: chr(int(m[1], 8)), path), kind))
    return found


def is_below(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def is_shared(path: str) -> bool:
    """Whether other machines see this path too."""
    real = os.path.realpath(path)
    above = [mount for mount in reversed(mounts()) if is_below(real, mount.path)]
    nearest = max(above, key=lambda mount: len(mount.path), default=None)
    return nearest is not None and _SHARED_TYPES.fullmatch(nearest.type) is not None


def remove(path: pathlib.Path) -> None:
    """Remove a file or a tree, but never reach through a mount: it may be someone's data."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
    elif not any(is_below(mount.path, str(path.resolve())) for mount in mounts()):
        shutil.rmtree(path)


def run(*argv: str, timeout: float = 120) -> subprocess.CompletedProcess[str]:
    """Never raises: a later check of the result is what counts."""
    try:
        return subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(argv, 127, "", str(error))


def unit_states(units: Iterable[str]) -> dict[str, dict[str, bool]]:
    """Whether each unit is active, and whether it is enabled."""
    names = list(units)
    shown = run("systemctl", "show", "--property=ActiveState,UnitFileState", "--", *names)
    blocks = shown.stdout.split("\n\n")
    if len(blocks) != len(names):
        raise OSError(f"systemctl does not answer: {shown.stderr.strip()}")
    return {
        name: {
            "active": not re.search("^ActiveState=(inactive|failed)$", block, re.MULTILINE),
            "enabled": "UnitFileState=enabled" in block.split(),
        }
        for name, block in zip(names, blocks)
    }


def save(path: pathlib.Path, data: object) -> None:
    """After a power cut, the file has either its old content or its new."""
    draft = path.with_suffix(".new")
    with draft.open("w") as file:
        json.dump(data, file)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


def load(path: pathlib.Path, default: Any = None) -> Any:
    try:
        return json.loads(path.read_text())
    except FileNotFoundError:
        return default

"""Processes, mounts, units and files, as the agent sees and changes them."""

from __future__ import annotations

import contextlib
import dataclasses
import grp
import json
import os
import pathlib
import pwd
import re
import shutil
import subprocess
from collections.abc import Iterable
from typing import Any

from slurm_bridge import durable
from slurm_bridge.protocol import wellknown

_KERNEL_THREAD = 0x200000


@dataclasses.dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    started: str
    uid: int
    name: str
    command: str
    cgroups: str

    @property
    def identity(self) -> str:
        """Unlike a pid, this is not reused."""
        return f"{self.pid}@{self.started}"

    @property
    def units(self) -> list[str]:
        """The slices that it is in, and then its service or scope."""
        # Where there are two hierarchies, systemd may be using only one.
        paths = re.findall(r"^\d+:(?:name=systemd)?:(.*)", self.cgroups, re.MULTILINE)
        names = max(paths, key=len, default="").split("/")
        return [name for name in names if name]

    @property
    def unit(self) -> str:
        return "".join(self.units[-1:])


@dataclasses.dataclass(frozen=True)
class Mount:
    path: str
    type: str
    # The file system, and the folder of it that shows here.
    device: str = ""
    root: str = "/"
    options: str = ""


def processes() -> list[Process]:
    """Without zombies and the kernel's threads."""
    found = []
    for folder in pathlib.Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            stat, status, command, cgroups = (
                (folder / name).read_text(errors="replace")
                for name in ("stat", "status", "cmdline", "cgroup")
            )
            head, _, tail = stat.rpartition(") ")
            fields, uid = tail.split(), int(status.split("\nUid:")[1].split()[0])
            if fields[0] != "Z" and not int(fields[6]) & _KERNEL_THREAD:
                pid, name = int(folder.name), head.partition("(")[2]
                words = command.replace("\0", " ")
                found.append(Process(pid, int(fields[1]), fields[19], uid, name, words, cgroups))
    return found


def account(key: str | int) -> pwd.struct_passwd | None:
    """By name or by uid."""
    try:
        return pwd.getpwuid(key) if isinstance(key, int) else pwd.getpwnam(key)
    except KeyError:
        return None


def group(key: str | int) -> grp.struct_group | None:
    try:
        return grp.getgrgid(key) if isinstance(key, int) else grp.getgrnam(key)
    except KeyError:
        return None


def mounts() -> list[Mount]:
    found = []
    for line in os.fsdecode(pathlib.Path("/proc/self/mountinfo").read_bytes()).split("\n")[:-1]:
        line_start, _, line_end = line.partition(" - ")
        device, root, path = map(_unescaped, line_start.split(" ")[2:5])
        kind, _, options = line_end.split(" ")[:3]
        found.append(Mount(path, kind, device, root, options))
    return found


def _unescaped(text: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), text)


def is_below(path: str, *folders: str) -> bool:
    """Whether it is one of the folders, or is inside one."""
    return any(path == top or path.startswith(top.rstrip("/") + "/") for top in folders)


def is_shared(path: str) -> bool:
    """Whether other machines may see this path too: its file system is not known to be local."""
    return _is_shared(os.path.realpath(path))


def _is_shared(path: str) -> bool:
    above = [mount for mount in reversed(mounts()) if is_below(path, mount.path)]
    nearest = max(above, key=lambda mount: len(mount.path), default=None)
    return nearest is None or nearest.type not in wellknown.LOCAL_FILE_SYSTEMS


def obstacle(folder: pathlib.Path) -> str:
    """Why cleaning may not work in this folder, if it may not."""
    # The mounts come first, as even a look at a dead file server would hang.
    if _is_shared(str(folder)):
        return "it is on a file system that is not known to be local"
    for step in [*reversed(folder.parents), folder]:
        if step.is_symlink():
            return "it is a link" if step == folder else f"{step} is a link"
    return ""


def entries(folder: pathlib.Path) -> list[tuple[pathlib.Path, os.stat_result]]:
    """What a folder holds, but for mount points. Links stand for themselves."""
    found, mounted = [], {mount.path for mount in mounts()}
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        for path in sorted(folder.iterdir()):
            with contextlib.suppress(FileNotFoundError):
                if str(path) not in mounted:
                    found.append((path, path.lstat()))
    return found


def remove(path: pathlib.Path) -> None:
    """Remove a file or a tree, but never reach through a mount: it may be someone's data."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
    elif not any(is_below(mount.path, str(path.resolve())) for mount in mounts()):
        shutil.rmtree(path)


def run(*argv: str, timeout: float = 120, stdin: str = "") -> subprocess.CompletedProcess[str]:
    """Never raises: a later check of the result is what counts."""
    try:
        return subprocess.run(
            argv, input=stdin, capture_output=True, errors="replace", timeout=timeout
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(argv, 127, "", str(error))


def require(*argv: str, stdin: str = "") -> str:
    """Return what the command prints, or raise OSError with its complaint."""
    done = run(*argv, stdin=stdin)
    if done.returncode:
        raise OSError(done.stderr.strip()[-200:] or f"exit status {done.returncode}")
    return done.stdout


def unit_states(units: Iterable[str]) -> dict[str, dict[str, bool]]:
    """Whether each unit is active, and whether it is enabled."""
    names = list(units)
    if not names:
        return {}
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
    durable.write(path, json.dumps(data))


def load(path: pathlib.Path, default: Any = None) -> Any:
    try:
        return json.loads(path.read_text())
    except FileNotFoundError:
        return default

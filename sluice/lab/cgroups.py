"""Every lab process lives in a cgroup of the lab, so none is lost, even after a crash."""

import contextlib
import os
import pathlib
import signal

from sluice.core.errors import SluiceError
from sluice.lab import commands, layout

_MOUNT = pathlib.Path("/sys/fs/cgroup")
_JOIN = 'until [ "$1" = -- ]; do echo $$ >"$1" || exit; shift; done; shift; exec "$@"'


def unified_root() -> pathlib.Path:
    for root in (_MOUNT, _MOUNT / "unified"):
        if (root / "cgroup.controllers").exists() and os.access(root, os.W_OK):
            return root
    raise SluiceError(
        f"The lab needs a writable cgroup2 file system at {_MOUNT} or {_MOUNT}/unified. "
        "Use a virtual machine or a privileged container."
    )


def joining(name: str, argv: list[str]) -> list[str]:
    """The command that runs these words in a cgroup of the lab."""
    return ["sh", "-c", _JOIN, "sh", *map(str, create(name)), "--", *argv]


def create(name: str) -> list[pathlib.Path]:
    """Make a cgroup in every hierarchy, and return the files that a process joins it by."""
    lab = unified_root() / layout.NAME
    lab.mkdir(exist_ok=True)
    for controller in (lab / "cgroup.controllers").read_text().split():
        with contextlib.suppress(OSError):
            (lab / "cgroup.subtree_control").write_text(f"+{controller}")
    groups = [lab / name]
    groups[0].mkdir(exist_ok=True)
    # A host's kubelet makes version 1 cgroups below its own, where `remove` finds them.
    for parent in _legacy_parents():
        for group in (parent / layout.NAME, parent / layout.NAME / name):
            group.mkdir(exist_ok=True)
            _inherit_cpuset(group)
        groups.append(group)
    return [group / "cgroup.procs" for group in groups]


def processes(name: str = "") -> list[int]:
    """The processes of one service or, with no name, of the whole lab."""
    found: list[int] = []
    for folder, _, _ in os.walk(unified_root() / layout.NAME / name):
        with contextlib.suppress(OSError):
            found += map(int, pathlib.Path(folder, "cgroup.procs").read_text().split())
    return found


def remove(name: str = "") -> None:
    """Kill the processes of one service or of the whole lab, and remove their cgroups."""

    def emptied() -> bool:
        for pid in processes(name):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for group in _existing(name):
            for folder, _, _ in os.walk(group, topdown=False):
                with contextlib.suppress(OSError):
                    pathlib.Path(folder).rmdir()
        return not _existing(name)

    commands.wait_for(f"the processes of {name or 'the lab'} to end", emptied, 60)


def _existing(name: str) -> list[pathlib.Path]:
    labs = [unified_root() / layout.NAME]
    if unified_root() != _MOUNT:
        for hierarchy in _MOUNT.iterdir():
            if hierarchy != unified_root() and not hierarchy.is_symlink():
                labs += _find_labs(hierarchy)
    return [lab / name for lab in labs if (lab / name).exists()]


def _find_labs(hierarchy: pathlib.Path) -> list[pathlib.Path]:
    found = []
    for folder, children, _ in os.walk(hierarchy):
        if layout.NAME in children:
            children.remove(layout.NAME)
            found.append(pathlib.Path(folder, layout.NAME))
    return found


def _legacy_parents() -> list[pathlib.Path]:
    """This process's version 1 cgroups. Staying below them keeps the machine's limits in force."""
    parents = []
    for line in pathlib.Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        parent = _MOUNT / controllers.removeprefix("name=") / path.split(layout.NAME)[0].strip("/")
        if controllers and not controllers.startswith("name=") and parent.is_dir():
            parents.append(parent)
    return parents


def _inherit_cpuset(group: pathlib.Path) -> None:
    for setting in ("cpuset.cpus", "cpuset.mems"):
        if (group / setting).exists() and not (group / setting).read_text().strip():
            (group / setting).write_text((group.parent / setting).read_text())


def cpu_seconds(name: str = "") -> float:
    """What one part has used, or the whole lab."""
    return int((unified_root() / layout.NAME / name / "cpu.stat").read_text().split()[1]) / 1e6

"""Checks that this machine can hold the lab, before anything slow starts."""

import importlib.util
import os
import pathlib
import platform
import shutil

from sluice.core.errors import SluiceError
from sluice.lab import cgroups, commands

# Each program that the lab runs from this machine, and its Debian package.
_PROGRAMS = {
    "ip": "iproute2",
    "mmdebstrap": "mmdebstrap",
    "ssh": "openssh-client",
    "systemd-nspawn": "systemd-container",
}
_DEBIAN_KEYRING = pathlib.Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_FILE_SYSTEMS = {"overlay": "the hosts' disks", "fuse": "Apptainer's images"}


def require_root() -> None:
    if os.geteuid() != 0:
        raise SluiceError("The lab needs root, to make namespaces and cgroups. Run this with sudo.")


def check() -> None:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise SluiceError("The lab runs on x86-64 Linux only. Use a virtual machine of that kind.")
    require_root()
    cgroups.unified_root()
    for kind in ("net", "mount", "pid", "cgroup", "user"):
        try:
            commands.run("unshare", f"--{kind}", "--fork", "true")
        except SluiceError as error:
            raise SluiceError(
                f"The lab needs {kind} namespaces, which this machine does not allow. "
                "Use a virtual machine or a privileged container."
            ) from error
    for name, use in _FILE_SYSTEMS.items():
        if not _has_file_system(name):
            raise SluiceError(
                f"The kernel lacks the {name} file system, which {use} need. Try `modprobe {name}`."
            )


def install_programs() -> None:
    missing = [package for program, package in _PROGRAMS.items() if not shutil.which(program)]
    if not _DEBIAN_KEYRING.exists():
        missing.append("debian-archive-keyring")
    if not importlib.util.find_spec("ensurepip"):
        missing.append("python3-venv")
    if not missing:
        return
    if not shutil.which("apt-get"):
        raise SluiceError(f"The lab needs {', '.join(missing)}. Install them, then try again.")
    apt_install(*missing)


def apt_install(*packages: str) -> None:
    with commands.step(f"Installing {', '.join(packages)}"):
        commands.run("apt-get", "update")
        install = ("apt-get", "install", "--yes", "--no-install-recommends", *packages)
        commands.run(*install, env={"DEBIAN_FRONTEND": "noninteractive"})


def _has_file_system(name: str) -> bool:
    if name in pathlib.Path("/proc/filesystems").read_text().split():
        return True
    try:
        commands.run("modprobe", name)
    except SluiceError:
        return False
    return True


if __name__ == "__main__":
    try:
        check()
    except SluiceError as problem:
        raise SystemExit(str(problem)) from None

"""How each runtime is told to run the starter in a root."""

from __future__ import annotations

import contextlib
import os
import pwd
import re
import shlex
import shutil
from collections.abc import Sequence
from typing import NamedTuple

from slurm_bridge.runner import scratch
from slurm_bridge.runner.processes import Command
from slurm_bridge.runner.sandbox import apptainer, engines
from slurm_bridge.runner.sandbox.delegated import interpreter, roots
from slurm_bridge.runner.sandbox.delegated.roots import Root
from slurm_bridge.runner.sandbox.engines import Devices, Engine
from slurm_bridge.runner.sandbox.mounts import Mount

_GPU_PROGRAMS = {"nvidia": "nvidia-smi", "amd": "rocm-smi"}
_RESERVED = (roots.OWN, "/.singularity.d", "/.enroot", "/.lock")
_AMD_DEVICES = ("/dev/kfd", "/dev/dri")
_NVIDIA = ("NVIDIA_VISIBLE_DEVICES=all", "NVIDIA_DRIVER_CAPABILITIES=compute,utility")


class Request(NamedTuple):
    engine: Engine
    # For this run's own files.
    folder: str
    mounts: Sequence[Mount]
    devices: Devices
    hostname: str
    read_only: bool
    # The account's folders that hold other pods' secrets.
    private: Sequence[str]


def prepare(request: Request, root: Root) -> Command:
    # A runtime would act on what an image has there, and it would do so outside the container.
    for path in (*roots.KERNELS, *_RESERVED) if root.is_folder else ():
        scratch.remove(root.path + path)
    for point in roots.KERNELS:
        root.make(point)
    return (_enroot if request.engine.name == engines.ENROOT else _apptainer)(request, root)


def _apptainer(request: Request, root: Root) -> Command:
    engine, vendor = request.engine, request.devices.gpu_vendor
    # It makes no mount point in a folder that it is to write to. And it shows the container a copy
    # of passwd and group, which it reads from outside.
    for name in ("hosts", "hostname", "resolv.conf", "passwd", "group"):
        root.confine(f"/etc/{name}", folder=False)
    if vendor:
        root.make("/.singularity.d/libs")
        if program := shutil.which(_GPU_PROGRAMS[vendor], path=engine.env.get("PATH")):
            root.make(f"/usr/bin/{os.path.basename(program)}", folder=False)
    root.bind(root.empty(), apptainer.SCRIPTS, read_only=True)
    root.mount(request.mounts)
    interpreter.add(root, request.folder)
    options = [*apptainer.FLAGS, f"--hostname={request.hostname}"]
    options += apptainer.device_flags(request.devices)
    if not request.read_only:
        options.append("--writable" if root.is_folder else "--writable-tmpfs")
    options += [apptainer.mount_option(*bind[:2], read_only=bind.read_only) for bind in root.binds]
    argv = [engine.program, "--quiet", "exec", *options, root.path, *interpreter.ARGV]
    return Command(argv, engine.env)


def _enroot(request: Request, root: Root) -> Command:
    folder, devices = request.folder, request.devices
    # Enroot would run what is in the image's /etc on the node, and mount what its fstab says.
    os.rename(root.path + root.make("/etc"), f"{folder}/etc")
    scratch.remove(f"{root.path}/etc")
    _add_account(f"{folder}/etc/passwd")
    # One of its hooks makes the account's home, from outside.
    with contextlib.suppress(OSError, KeyError):
        root.confine(pwd.getpwuid(os.getuid()).pw_dir)
    for name in ("fstab", "environment"):
        root.make(f"/etc/{name}", folder=False)
    root.bind(f"{folder}/etc", "/etc", read_only=request.read_only)
    root.mount(request.mounts)
    interpreter.add(root, folder)
    amd = _AMD_DEVICES if devices.gpu_vendor == "amd" else ()
    if_there = "nofail,silent"
    rows = [("none", x, "none", f"x-detach,{if_there}") for x in ("/tmp", "/var/run", "/var/lock")]
    # The site's own mounts may show them.
    rows += [("tmpfs", path, "tmpfs", f"ro,{if_there}") for path in request.private]
    rows += [(path, path, "none", "x-create=auto,rbind") for path in (*devices.paths, *amd)]
    for source, target, read_only in root.binds:
        rows.append((source, target, "none", f"x-create=auto,rbind,{'ro' if read_only else 'rw'}"))
    table = "".join(" ".join(map(_escaped, row)) + "\n" for row in rows)
    with open(f"{folder}/enroot.sh", "w") as settings:
        settings.write(f"mounts() {{ printf %s {shlex.quote(table)}; }}\n")
    # It has the container's shell run the command, and an image may have none.
    inside = [f"SHELL={interpreter.SCRIPT}", f"LD_LIBRARY_PATH={interpreter.LIBRARIES}"]
    inside += _NVIDIA if devices.gpu_vendor == "nvidia" else ()
    options = ["--conf", settings.name, *(word for item in inside for word in ("--env", item))]
    switches = {
        **dict.fromkeys(("RESTRICT_DEV", "UNSHARE_PID"), True),
        **dict.fromkeys(("MOUNT_HOME", "REMAP_ROOT", "LOGIN_SHELL"), False),
        "ROOTFS_WRITABLE": not request.read_only,
    }
    env = {f"ENROOT_{name}": "yes" if on else "no" for name, on in switches.items()}
    data, name = os.path.split(root.path)
    env |= {"ENROOT_DATA_PATH": data, "ENROOT_RUNTIME_PATH": f"{folder}/enroot"}
    argv = [request.engine.program, "start", *options, name, interpreter.SCRIPT]
    return Command(argv, request.engine.env | env)


def _add_account(table: str) -> None:
    """As Apptainer does, for programs that look their user up."""
    with contextlib.suppress(OSError, KeyError):
        entry = ":".join(map(str, pwd.getpwuid(os.getuid())))
        flags = os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(table, flags), "w") as file:
            file.write(f"\n{entry}\n")


def _escaped(field: str) -> str:
    return re.sub(r"[ \t\n\\]", lambda found: f"\\{ord(found[0]):03o}", field)

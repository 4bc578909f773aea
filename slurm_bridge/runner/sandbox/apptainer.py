"""Has Apptainer mount an image, and hold it for as long as a container runs.

Apptainer does not start the container's command: its shell would drop some variables and add
others, and it cannot mount on a path under /dev. `sandboxes` starts it in Apptainer's namespaces.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
from collections.abc import Callable, Sequence

from slurm_bridge.runner import processes, shapes
from slurm_bridge.runner.errors import Blocked, StartError
from slurm_bridge.runner.images import serving
from slurm_bridge.runner.sandbox import engines
from slurm_bridge.runner.sandbox.engines import Devices, Engine

_READY = b"sluice: mounted\n"
SCRIPTS = "/.singularity.d/env"
# Apptainer's built-in shell reads these, so the image needs no program of its own.
_HOLD = 'echo "sluice: mounted"; read -r _; exit 0\n'
_TELL = 'echo "sluice: environment"; getallenv; exit 0\n'
# Every release since Singularity 3.9 takes these.
FLAGS = (
    *("--contain", "--cleanenv", "--pid", "--no-init"),
    *("--no-mount=home,cwd,tmp,hostfs,bind-paths,/etc/localtime", "--pwd=/"),
)
_GPU_FLAGS = {"": (), "nvidia": ("--nv",), "amd": ("--rocm",)}
_MOUNT_SECONDS = 300
_MAX_OUTPUT = 1 << 20


def device_flags(devices: Devices) -> list[str]:
    return [*_GPU_FLAGS[devices.gpu_vendor], *(f"--bind={path}" for path in devices.paths)]


def flags_for(uid: int, gid: int) -> list[str]:
    """A mounted SIF never belongs to an id past 31 bits, so such accounts get it unpacked."""
    return ["--unsquash"] if max(uid, gid) >= 1 << 31 else []


class Mounted:
    """An image with `binds` (target to source) in it. Its own files go in `folder`."""

    def __init__(
        self,
        engine: Engine,
        image: str,
        folder: str,
        binds: dict[str, str],
        enter: Callable[[], None] | None,
        *,
        writable: bool,
        flags: Sequence[str],
        tree: serving.Mount | None = None,
    ) -> None:
        """With a `tree`, `image` is its folder, and `enter` mounts it."""
        self.pid, self._name = 0, engine.name
        for name in ("layer", "scripts"):
            os.makedirs(f"{folder}/{name}", exist_ok=True)
        with open(f"{folder}/scripts/hold.sh", "w") as script:
            script.write(_HOLD)
        # In place of the image's own scripts, which would see all of every bind.
        binds = {**binds, SCRIPTS: f"{folder}/scripts"}
        mounts = [mount_option(source, target) for target, source in binds.items()]
        flags = [*flags, *(flags_for(os.getuid(), os.getgid()) if os.path.isfile(image) else ())]
        options = ["--userns", *FLAGS, *flags, *mounts]
        options += [f"--overlay={folder}/layer"] if writable else []
        # Out of the job's process tree, so that Slurm's TERM does not take the image away from a
        # container that is still saving its work. It ends when the socket closes.
        argv = ["setsid", "--fork", engine.program, "--quiet", "run", *options, image]
        env = engine.env | {"APPTAINER_RUNSCRIPT_TIMEOUT": "1000000h"}
        self._socket, theirs = processes.pair(socket.SOCK_STREAM)
        self._socket.settimeout(_MOUNT_SECONDS)
        try:
            with theirs:
                _run(processes.Command(argv, env), theirs, enter, [tree.theirs] if tree else [])
            if tree:
                tree.serve()
            self._await_ready()
        except BaseException:
            self._socket.close()
            raise

    def release(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def await_end(self) -> None:
        self._socket.settimeout(5)
        with self._socket, contextlib.suppress(OSError):
            while self._socket.recv(4096):
                pass

    def _await_ready(self) -> None:
        output = b""
        while not output.endswith(_READY):
            data, _, self.pid = processes.receive(self._socket)
            if not data or len(output) > _MAX_OUTPUT:
                raise StartError(f"{self._name} could not mount the image: {engines.cause(output)}")
            output += data


def empty(engine: Engine, folder: str) -> Mounted:
    """For its user namespace, where AppArmor gives one to Apptainer alone."""
    for point in (SCRIPTS, "/dev", "/proc", "/sys"):
        os.makedirs(f"{folder}/root{point}", exist_ok=True)
    return Mounted(engine, f"{folder}/root", folder, {}, None, writable=False, flags=())


def _run(
    command: processes.Command,
    stdio: socket.socket,
    enter: Callable[[], None] | None,
    needed: Sequence[socket.socket],
) -> None:
    if enter:
        processes.Process(command, stdio, enter, needed=[x.fileno() for x in needed]).wait()
        return
    # Much cheaper than forking this interpreter.
    streams = [(os.POSIX_SPAWN_DUP2, stdio.fileno(), number) for number in range(3)]
    name, argv = command.argv[0], list(command.argv)
    os.waitpid(os.posix_spawnp(name, argv, command.env, file_actions=streams, setsigmask=[]), 0)


def mount_option(source: str, target: str, *, read_only: bool = False) -> str:
    """Apptainer reads it as a line of CSV."""
    fields = (text.replace('"', '""') for text in (f"source={source}", f"destination={target}"))
    return '--mount=type=bind,"{}","{}"'.format(*fields) + (",ro" if read_only else "")


def scripted_variables(engine: Engine, image: str, folder: str, *flags: str) -> dict[str, str]:
    """What the scripts in a SIF file set. They run with nothing of the pod's in sight."""
    with open(f"{folder}/tell.sh", "w") as script:
        script.write(_TELL)
    mount = mount_option(script.name, f"{SCRIPTS}/99-zz-sluice.sh")
    output, _ = engine.output("--silent", "run", *flags, *FLAGS, mount, image)
    lines = output.partition("sluice: environment\n")[2].splitlines()
    pairs = (line.replace("\\u000A", "\n").partition("=") for line in lines)
    shells_own = ("HOME", "PWD", "PS1", "UID", "GID", "OPTIND", "IFS")
    return {name: value for name, found, value in pairs if found and name not in shells_own}


def oci_configuration(engine: Engine, sif: str) -> shapes.Json | None:
    if not os.path.isfile(sif):
        node = os.uname().nodename
        raise Blocked("ErrImagePull", f'The account can read no SIF file "{sif}" on {node}')
    rows, failure = engine.output("--silent", "sif", "list", sif)
    if failure:
        raise Blocked("ErrImagePull", f'"{sif}" is not a SIF file: {failure}')
    for row in (row for row in rows.splitlines() if "JSON.Generic" in row):
        with contextlib.suppress(ValueError):
            number = row.split("|")[0].strip()
            found = json.loads(engine.output("--silent", "sif", "dump", number, sif)[0])
            # The other kind of JSON in a SIF is what `apptainer inspect` shows.
            if isinstance(found, dict) and "data" not in found:
                return found
    return None

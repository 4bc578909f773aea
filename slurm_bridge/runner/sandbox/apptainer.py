"""Has Apptainer mount an image, and hold it for as long as a container runs.

Apptainer does not start the container's command: its shell would drop some variables and add
others, and it cannot mount on a path under /dev. `sandboxes` starts it in Apptainer's namespaces.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import struct
from collections.abc import Callable, Sequence

from slurm_bridge.runner import processes, shapes
from slurm_bridge.runner.errors import Blocked, StartError
from slurm_bridge.runner.images import serving

_READY = b"sluice: mounted\n"
SCRIPTS = "/.singularity.d/env"
# Apptainer's built-in shell reads these, so the image needs no program of its own.
_HOLD = 'echo "sluice: mounted"; read -r _; exit 0\n'
_TELL = 'echo "sluice: environment"; getallenv; exit 0\n'
_FLAGS = (
    *("--userns", "--contain", "--cleanenv", "--pid", "--no-init", "--no-eval"),
    *("--no-mount=home,cwd,tmp,hostfs,bind-paths", "--cwd=/"),
)
_MOUNT_SECONDS = 300
_MAX_OUTPUT = 1 << 20
_CREDENTIALS = struct.Struct("3i")
# These would mount more than the pod has asked for.
_IGNORED = ("BIND", "BINDPATH", "MOUNT", "OVERLAY", "OVERLAYIMAGE")


def program() -> str:
    try:
        return processes.find_program("apptainer", os.environ.get("PATH", ""))
    except StartError:
        node = os.uname().nodename
        message = f"Apptainer is not installed on {node}. Install it on every compute node."
        raise Blocked("RuntimeMissing", message, final=True) from None


def flags_for(uid: int, gid: int) -> list[str]:
    """A mounted SIF never belongs to an id past 31 bits, so such accounts get it unpacked."""
    return ["--unsquash"] if max(uid, gid) >= 1 << 31 else []


class Mounted:
    """An image with `binds` (target to source) in it. Its own files go in `folder`."""

    def __init__(
        self,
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
        self.pid = 0
        for name in ("layer", "scripts"):
            os.makedirs(f"{folder}/{name}", exist_ok=True)
        with open(f"{folder}/scripts/hold.sh", "w") as script:
            script.write(_HOLD)
        # In place of the image's own scripts, which would see all of every bind.
        binds = {**binds, SCRIPTS: f"{folder}/scripts"}
        mounts = [_mount_option(source, target) for target, source in binds.items()]
        flags = [*flags, *(flags_for(os.getuid(), os.getgid()) if os.path.isfile(image) else ())]
        options = [*_FLAGS, *flags, *mounts] + ([f"--overlay={folder}/layer"] if writable else [])
        # Out of the job's process tree, so that Slurm's TERM does not take the image away from a
        # container that is still saving its work. It ends when the socket closes.
        argv = ["setsid", "--fork", program(), "--quiet", "run", *options, image]
        env = _environment() | {"APPTAINER_RUNSCRIPT_TIMEOUT": "1000000h"}
        self._socket, theirs = socket.socketpair()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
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
            data, extras, _, _ = self._socket.recvmsg(65536, socket.CMSG_SPACE(_CREDENTIALS.size))
            if not data or len(output) > _MAX_OUTPUT:
                raise StartError(f"Apptainer could not mount the image: {_cause(output)}")
            output += data
            # The kernel names the sender as we see it, whatever its own PID namespace says.
            self.pid = _CREDENTIALS.unpack(extras[0][2])[0]


def empty(folder: str) -> Mounted:
    """For its user namespace, where AppArmor gives one to Apptainer alone."""
    for point in (SCRIPTS, "/dev", "/proc", "/sys"):
        os.makedirs(f"{folder}/root{point}", exist_ok=True)
    return Mounted(f"{folder}/root", folder, {}, None, writable=False, flags=())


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


def _mount_option(source: str, target: str) -> str:
    """Apptainer reads it as a line of CSV."""
    quoted = source.replace('"', '""')
    return f'--mount=type=bind,"source={quoted}",destination={target}'


def _environment() -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if k.partition("_")[2] not in _IGNORED}


def scripted_variables(image: str, folder: str) -> dict[str, str]:
    """What the scripts in a SIF file set. They run with nothing of the pod's in sight."""
    with open(f"{folder}/tell.sh", "w") as script:
        script.write(_TELL)
    mount = _mount_option(script.name, f"{SCRIPTS}/99-zz-sluice.sh")
    output, _ = _output("run", *_FLAGS, mount, image)
    lines = output.partition("sluice: environment\n")[2].splitlines()
    pairs = (line.replace("\\u000A", "\n").partition("=") for line in lines)
    shells_own = ("HOME", "PWD", "PS1", "UID", "GID", "OPTIND", "IFS")
    return {name: value for name, found, value in pairs if found and name not in shells_own}


def oci_configuration(sif: str) -> shapes.Json | None:
    if not os.path.isfile(sif):
        node = os.uname().nodename
        raise Blocked("ErrImagePull", f'The account can read no SIF file "{sif}" on {node}')
    rows, failure = _output("sif", "list", sif)
    if failure:
        raise Blocked("ErrImagePull", f'"{sif}" is not a SIF file: {failure}')
    for row in (row for row in rows.splitlines() if "JSON.Generic" in row):
        with contextlib.suppress(ValueError):
            found = json.loads(_output("sif", "dump", row.split("|")[0].strip(), sif)[0])
            # The other kind of JSON in a SIF is what `apptainer inspect` shows.
            if isinstance(found, dict) and "data" not in found:
                return found
    return None


def _output(*words: str) -> tuple[str, str]:
    """With why it has failed, if it has."""
    output, errors = bytearray(), bytearray()

    def keeper(kept: bytearray) -> processes.Sink:
        return lambda data: kept.extend(data[: _MAX_OUTPUT - len(kept)])

    command = processes.Command([program(), "--silent", *words], _environment())
    process = processes.Process(command, processes.Streams(split=True))
    code = process.finish(keeper(output), keeper(errors))
    return os.fsdecode(bytes(output)), _cause(errors) or f"code {code}" if code else ""


def _cause(output: bytes | bytearray) -> str:
    return " ".join(output.replace(b"FATAL:", b"").decode(errors="replace").split())[-800:]

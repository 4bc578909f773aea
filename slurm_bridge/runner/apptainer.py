"""Has Apptainer mount an image, and hold it for as long as a container runs.

Apptainer does not start the container's command: its shell would drop some variables and add
others, and it cannot mount on a path under /dev. `sandboxes` starts it in Apptainer's namespaces.
"""

from __future__ import annotations

import contextlib
import os
import socket
import struct
from collections.abc import Callable

from slurm_bridge.runner import processes
from slurm_bridge.runner.errors import Blocked, StartError

_READY = b"sluice: mounted\n"
# Apptainer's built-in shell reads this last, so the image needs no program of its own.
_HOLD = 'echo "sluice: environment"; getallenv; echo "sluice: mounted"; read -r _; exit 0\n'
_HOLD_PATH = "/.singularity.d/env/99-zz-sluice.sh"
_FLAGS = (
    *("--userns", "--contain", "--cleanenv", "--pid", "--no-init", "--no-eval"),
    *("--no-mount=home,cwd,tmp,hostfs,bind-paths", "--cwd=/"),
)
_MOUNT_SECONDS = 300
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


class Mounted:
    """An image with a writable layer in `folder`, and with `binds` (target to source) in it."""

    def __init__(
        self, image: str, folder: str, binds: dict[str, str], enter: Callable[[], None]
    ) -> None:
        self.pid = 0
        os.mkdir(f"{folder}/layer")
        with open(f"{folder}/hold.sh", "w") as script:
            script.write(_HOLD)
        binds = {**binds, _HOLD_PATH: script.name}
        mounts = [_mount_option(source, target) for target, source in binds.items()]
        options = [*_FLAGS, f"--overlay={folder}/layer", *mounts]
        # Out of the job's process tree, so that Slurm's TERM does not take the image away from a
        # container that is still saving its work. It ends when the socket closes.
        argv = ["setsid", "--fork", program(), "--quiet", "run", *options, image]
        env = {k: v for k, v in os.environ.items() if k.partition("_")[2] not in _IGNORED}
        env["APPTAINER_RUNSCRIPT_TIMEOUT"] = "1000000h"
        self._socket, theirs = socket.socketpair()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._socket.settimeout(_MOUNT_SECONDS)
        try:
            with theirs:
                processes.Process(processes.Command(argv, env), theirs, enter).wait()
            self.env = _variables(self._await_ready())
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

    def _await_ready(self) -> bytes:
        output = b""
        while not output.endswith(_READY):
            data, extras, _, _ = self._socket.recvmsg(65536, socket.CMSG_SPACE(_CREDENTIALS.size))
            if not data or len(output) > 1 << 20:
                cause = " ".join(output.replace(b"FATAL:", b"").decode(errors="replace").split())
                raise StartError(f"Apptainer could not mount the image: {cause[-800:]}")
            output += data
            # The kernel names the sender as we see it, whatever its own PID namespace says.
            self.pid = _CREDENTIALS.unpack(extras[0][2])[0]
        return output


def _mount_option(source: str, target: str) -> str:
    """Apptainer reads it as a line of CSV."""
    quoted = source.replace('"', '""')
    return f'--mount=type=bind,"source={quoted}",destination={target}'


def _variables(output: bytes) -> dict[str, str]:
    lines = os.fsdecode(output).rpartition("sluice: environment\n")[2].splitlines()
    pairs = (line.replace("\\u000A", "\n").partition("=") for line in lines)
    shells_own = ("HOME", "PWD", "PS1", "UID", "GID", "OPTIND", "IFS")
    return {name: value for name, found, value in pairs if found and name not in shells_own}

"""Runs one of slurm_bridge.login's programs in an SSH session. Everything here blocks."""

import contextlib
import inspect
import json
import shlex
import threading
import types
from collections.abc import Iterator

import paramiko

from sluice.core.remote import logins
from sluice.core.resources.kinds import Json
from slurm_bridge.protocol import wellknown

_MAX_BYTES = 1 << 20
_WINDOW_BYTES = 8 << 20


class Program:
    def __init__(self, channel: paramiko.Channel, watchdog: threading.Timer) -> None:
        self.channel = channel
        self._watchdog = watchdog

    def let_run(self) -> None:
        """With no time limit, from now on."""
        self._watchdog.cancel()
        self.channel.settimeout(None)

    def answer(self) -> Json:
        """The next line of Sluice's. Nothing after it is read."""
        seen = bytearray()
        while not (seen.endswith(b"}\n") and wellknown.SSH_MARK in seen):
            byte = self.channel.recv(1)
            if not byte or len(seen) > _MAX_BYTES:
                errors = self.channel.makefile_stderr("rb").read(_MAX_BYTES) if not byte else b""
                cause = " ".join(errors.decode(errors="replace").split())[-400:] or "no answer"
                raise logins.SshError(
                    "ProgramFailed", f"Cannot run Python on the login node: {cause}"
                )
            seen += byte
        found: Json = json.loads(seen.partition(wellknown.SSH_MARK)[2])
        return found


@contextlib.contextmanager
def start(
    login: logins.Login, python: str, module: types.ModuleType, order: Json, timeout: float
) -> Iterator[Program]:
    source = f"{inspect.getsource(module)}\nmain({order!r})\n".encode()
    # In a login shell, where a site puts Slurm on the PATH. The model has checked `python`.
    loader = f"import sys;exec(sys.stdin.buffer.read({len(source)}))"
    # The profile gets no input, which it might eat. The outer sh is for accounts that use csh.
    inner = f'exec {python} -I -S -c "{loader}" <&3 3<&-'
    command = shlex.join(["sh", "-c", 'exec bash -lc "$0" 3<&0 </dev/null', inner])
    # paramiko has waits that no timeout covers.
    watchdog = threading.Timer(timeout, login.transport.close)
    watchdog.daemon = True
    watchdog.start()
    try:
        with login.transport.open_session(_WINDOW_BYTES, timeout=logins.TIMEOUT) as channel:
            channel.settimeout(timeout)
            channel.exec_command(command)
            # If the command has failed already, its own words say more.
            with contextlib.suppress(OSError):
                channel.sendall(source)
            yield Program(channel, watchdog)
    except (OSError, EOFError, ValueError, paramiko.SSHException) as error:
        cause = str(error) or "it timed out"
        raise logins.SshError(
            "Unreachable", f"The session on the login node failed: {cause}"
        ) from error
    finally:
        watchdog.cancel()

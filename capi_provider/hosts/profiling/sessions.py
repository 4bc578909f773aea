"""Talks to the profiler on a host. It brings the program, and the BLAS, where they are missing."""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
import json
import shlex
import zlib
from collections.abc import Iterator, Sequence

import paramiko

from profiler import loader
from profiler.benchmarks import blas
from sluice.core.remote import ssh
from sluice.core.remote.logins import SshError
from sluice.core.resources.kinds import Json
from slurm_bridge import archives

_ANSWER_SECONDS = 90
_MAX_LINE = 4 << 20
_MAX_STRAY_LINES = 1000


@dataclasses.dataclass(frozen=True)
class Cargo:
    name: str
    packed: bytes = dataclasses.field(repr=False)

    @classmethod
    def of(cls, data: bytes, suffix: str) -> "Cargo":
        return cls(hashlib.sha256(data).hexdigest() + suffix, zlib.compress(data, 1))


@functools.cache
def program() -> Cargo:
    return Cargo.of(archives.pack(["profiler"], "profiler.main"), ".pyz")


@functools.cache
def library() -> Cargo | None:
    """It runs only on processors of the manager's own architecture."""
    path = blas.shipped()
    return Cargo.of(path.read_bytes(), ".so") if path else None


class Session:
    """Everything here blocks."""

    def __init__(self, channel: paramiko.Channel) -> None:
        self._channel = channel
        self._output = channel.makefile("rb")

    def start(self, cargo: Sequence[Cargo], target: ssh.Target) -> None:
        source = inspect.getsource(loader).encode()
        start = f"import sys; exec(sys.stdin.buffer.read({len(source)}))"
        become = [] if target.user == "root" else ["sudo", "-n"]
        command = [*become, *target.python, "-I", "-S", "-c", start]
        self._channel.exec_command(shlex.join(command))
        self._channel.sendall(source)
        by_name = {item.name: item.packed for item in cargo}
        for name in self.ask(list(by_name))["missing"]:
            self._channel.sendall(b"%d\n" % len(by_name[name]))
            # paramiko copies what is left of its argument after each packet.
            for offset in range(0, len(by_name[name]), 1 << 15):
                self._channel.sendall(by_name[name][offset : offset + (1 << 15)])

    def ask(self, request: object) -> Json:
        try:
            self._channel.sendall(json.dumps(request).encode() + b"\n")
            for _ in range(_MAX_STRAY_LINES):
                line = self._output.readline(_MAX_LINE).decode(errors="replace")
                if line.startswith(loader.MARK):
                    reply: Json = json.loads(line.removeprefix(loader.MARK))
                    return reply
                if not line:
                    break
            errors = self._channel.recv_stderr(1 << 16).decode(errors="replace").strip()
            cause = errors.rpartition("\n")[2][-300:] or "it ended"
        except (OSError, ValueError) as error:
            cause = str(error) or f"there was no answer within {_ANSWER_SECONDS} s"
        raise SshError("ProfilerFailed", f"The profiler failed on the host: {cause}.")


@contextlib.contextmanager
def connect(target: ssh.Target, *cargo: Cargo) -> Iterator[Session]:
    with ssh.log_in(target) as transport, transport.open_session(timeout=10) as channel:
        channel.settimeout(_ANSWER_SECONDS)
        session = Session(channel)
        session.start([program(), *cargo], target)
        yield session

"""Talks to the profiler on a host. It brings the program, and the BLAS, where they are missing."""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
import json
import zlib
from collections.abc import Iterator, Sequence

from profiler import loader
from profiler.benchmarks import blas
from sluice.core.remote import programs, ssh
from sluice.core.remote.logins import SshError
from sluice.core.resources.kinds import Json
from slurm_bridge import archives

_ANSWER_SECONDS = 90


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

    def __init__(self, running: programs.Program) -> None:
        self._program = running

    def deliver(self, cargo: Sequence[Cargo]) -> None:
        by_name = {item.name: item.packed for item in cargo}
        for name in self.ask(list(by_name))["missing"]:
            self._program.send(b"%d\n" % len(by_name[name]))
            self._program.send(by_name[name])

    def ask(self, request: object) -> Json:
        try:
            self._program.send(json.dumps(request).encode() + b"\n")
            return self._program.answer(loader.MARK.encode())
        except programs.NoAnswer as errors:
            cause = str(errors).strip().rpartition("\n")[2][-300:] or "it ended"
        except (OSError, ValueError) as error:
            cause = str(error) or f"there was no answer within {_ANSWER_SECONDS} s"
        raise SshError("ProfilerFailed", f"The profiler failed on the host: {cause}.")


@contextlib.contextmanager
def connect(target: ssh.Target, *cargo: Cargo, seconds: float) -> Iterator[Session]:
    source = inspect.getsource(loader)
    with (
        ssh.log_in(target) as login,
        programs.start(
            login, target.command, source, seconds=seconds, silence=_ANSWER_SECONDS
        ) as running,
    ):
        session = Session(running)
        session.deliver([program(), *cargo])
        yield session

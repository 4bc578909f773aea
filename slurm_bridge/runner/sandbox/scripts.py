"""Runs a user's sbatch script on the node, as Slurm would have run it as the batch script."""

from __future__ import annotations

import contextlib
import io
import os
import re
import socket
import stat
import threading
from collections.abc import Mapping, Sequence

from slurm_bridge.runner import formats, threads
from slurm_bridge.runner.errors import StartError
from slurm_bridge.runner.processes import Command, Process, Sink, Streams
from slurm_bridge.runner.sandbox import sandboxes

FILE = "slurm_script"
_GIVEN = "SLUICE_GIVEN_"
# sbatch would have run after the login, so the profile has no say in the job's files, its folder,
# its umask or the variables that it was given.
_QUIETLY = 'exec /bin/bash -lc "$@" 7<&0 8>&1 9>&2 </dev/null >/dev/null 2>&1'
_AFTER_PROFILE = (
    'exec <&7 >&8 2>&9 7<&- 8>&- 9>&-; cd -- "$1" || exit; umask "$2"; shift 2; '
    f'for SLUICE_N in "${{!{_GIVEN}@}}"; do '
    f'export "${{SLUICE_N#{_GIVEN}}}=${{!SLUICE_N}}"; unset "$SLUICE_N"; done; '
)
_POLL_SECONDS = 0.2
# The log keeps only its end, so there is no use in copying more.
_MOST_BEHIND = 64 << 20


def command(script: str, path: str) -> list[str]:
    """As the kernel reads a first line, which it would not do on a file system with noexec."""
    return [*script.partition("\n")[0].removeprefix("#!").strip().split(None, 1), path]


class Batch(sandboxes.OnNode):
    def __init__(self, modules: Sequence[str], given: Mapping[str, str]) -> None:
        super().__init__(modules)
        self._modules = [str(len(modules)), *modules]
        names = filter(re.compile(r"[A-Za-z_]\w*", re.ASCII).fullmatch, given)
        self._given = {_GIVEN + name: given[name] for name in names}

    def start(self, command: Command, streams: Streams) -> Process:
        if not os.path.isdir(command.folder):
            raise StartError(
                f"{os.uname().nodename} has no folder {command.folder} for the script to start in. "
                "Submit it from a folder that the nodes share, or give one with --chdir."
            )
        place = (command.folder, f"{command.umask:o}")
        login = [_AFTER_PROFILE + sandboxes.WITH_MODULES, "sluice", *place, *self._modules]
        argv = ["/bin/bash", "-c", _QUIETLY, "sluice", *login, *command.argv]
        return _WithJobsFiles(command._replace(argv=argv, env=command.env | self._given), Streams())


class _WithJobsFiles(Process):
    """Its streams are the files that Slurm has opened for the job, and its log follows those."""

    def finish(self, stdout: Sink, stderr: Sink) -> int:
        ended = threading.Event()

        def follow() -> None:
            while not ended.wait(_POLL_SECONDS):
                self._copy(stdout)

        follower = threads.start(follow)
        code = self.wait()
        ended.set()
        follower.join()
        self._copy(stdout)
        return code

    def _connect(self, streams: Streams | socket.socket) -> list[int]:
        self._followed: list[io.FileIO] = []
        for number in (1,) if os.path.sameopenfile(1, 2) else (1, 2):
            with contextlib.suppress(OSError):
                if stat.S_ISREG(os.fstat(number).st_mode):
                    self._followed.append(io.FileIO(f"/proc/self/fd/{number}"))
                    self._followed[-1].seek(0, os.SEEK_END)
        return [os.dup(number) for number in range(3)]

    def _copy(self, sink: Sink) -> None:
        for file in self._followed:
            with contextlib.suppress(OSError):
                size = os.fstat(file.fileno()).st_size
                # The script may have emptied its file.
                file.seek(max(file.tell() if file.tell() <= size else 0, size - _MOST_BEHIND))
                while file.tell() < size and (data := file.read(formats.MAX_RECORD_TEXT)):
                    sink(data)

"""Runs one of slurm_bridge.login's programs in an SSH session. Everything here blocks."""

import contextlib
import inspect
import shlex
import types
from collections.abc import Iterator

from sluice.core.remote import logins, programs
from sluice.core.resources.kinds import Json


@contextlib.contextmanager
def start(
    login: logins.Login, python: str, module: types.ModuleType, order: Json, seconds: float
) -> Iterator[programs.Program]:
    def command(code: str) -> str:
        # In a login shell, where a site puts Slurm on the PATH. The model has checked `python`.
        inner = f'exec {python} -I -S -c "{code}" <&3 3<&-'
        # The profile gets no input, which it might eat. The outer sh is for accounts that use csh.
        return shlex.join(["sh", "-c", 'exec bash -lc "$0" 3<&0 </dev/null', inner])

    source = f"{inspect.getsource(module)}\nmain({order!r})\n"
    try:
        with programs.start(login, command, source, seconds=seconds) as program:
            yield program
    except programs.NoAnswer as errors:
        cause = " ".join(str(errors).split())[-400:] or "no answer"
        message = f"Cannot run Python on the login node: {cause}"
        raise logins.SshError("ProgramFailed", message) from None
    except (ValueError, *logins.LINK_ERRORS) as error:
        message = f"The session on the login node failed: {str(error) or 'it timed out'}"
        raise logins.SshError("Unreachable", message) from error

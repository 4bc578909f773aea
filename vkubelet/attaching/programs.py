"""Runs one of slurm_bridge.login's programs in a shell on a login node."""

import asyncio
import contextlib
import inspect
import json
import shlex
import types
from collections.abc import Sequence

from sluice.core.errors import SluiceError
from sluice.core.resources.kinds import Json
from slurm_bridge.protocol import wellknown
from vkubelet.attaching.shells import Shell

_MARK = wellknown.SSH_MARK.lstrip()
_ANSWER_SECONDS = 60


class NoAnswer(SluiceError):
    """The shell has ended, or is silent. If ssh knows why, that is on its standard error."""


async def greet(shell: Shell, seconds: float | None = _ANSWER_SECONDS) -> None:
    """Returns once the login has succeeded."""
    await run(shell, "true", seconds)


async def run(shell: Shell, line: str, seconds: float | None = _ANSWER_SECONDS) -> None:
    await _ask(shell, f"{line}; echo; echo '{_MARK.decode()}{{}}'\n".encode(), seconds)


async def start(
    shell: Shell, python: str, modules: Sequence[str], module: types.ModuleType, order: Json
) -> Json:
    """Return its first answer."""
    source = f"{inspect.getsource(module)}\nmain({order!r})\n".encode()
    # sh reads ahead, so the source is sent only once Python has asked for it.
    asking = f"print();print('{_MARK.decode()}{{}}',flush=True)"
    code = f"import sys;{asking};exec(sys.stdin.buffer.read({len(source)}))"
    steps = [shlex.join(["module", "load", name]) for name in modules]
    steps.append(f"exec {shlex.join([python, '-I', '-S', '-c', code])} <&3 3<&-")
    # In a login shell, where a site puts Slurm on the PATH. The profile might eat any input.
    line = f"exec bash -lc {shlex.quote(' && '.join(steps))} 3<&0 </dev/null\n"
    try:
        await _ask(shell, line.encode(), _ANSWER_SECONDS)
    except NoAnswer:
        loading = f"load {', '.join(modules)} and " if modules else ""
        advice = "If a module has it, name that with --module"
        raise NoAnswer(f"Cannot {loading}run {python} on the login node. {advice}") from None
    return await ask(shell, source)


async def ask(shell: Shell, data: bytes) -> Json:
    # The survey runs several of Slurm's commands, each of which may hang for a while.
    return await _ask(shell, data, 3 * _ANSWER_SECONDS)


async def _ask(shell: Shell, data: bytes, seconds: float | None) -> Json:
    """The answer is the JSON after the next mark. Login scripts print too."""
    shell.writer.write(data)
    with contextlib.suppress(OSError, ValueError):
        async with asyncio.timeout(seconds):
            async for line in shell.reader:
                if line.startswith(_MARK):
                    found: Json = json.loads(line.removeprefix(_MARK))
                    return found
    raise NoAnswer("The session on the login node has ended, or gives no answer")

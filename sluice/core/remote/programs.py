"""Runs a Python program on a machine, with a deadline and bounded output. Everything blocks."""

import contextlib
import json
import threading
from collections.abc import Callable, Iterator

import paramiko

from sluice.core.remote import logins
from sluice.core.resources.kinds import Json

_MAX_RESULT_BYTES = 1 << 16
_MAX_ANSWER_BYTES = 4 << 20
_WINDOW_BYTES = 8 << 20
_CHUNK_BYTES = 1 << 15


class NoAnswer(Exception):
    """The program ended, or wrote too much, before it answered. The text is its standard error."""


class Program:
    def __init__(self, channel: paramiko.Channel) -> None:
        self.channel = channel
        self._unread = b""

    def send(self, data: bytes) -> None:
        # paramiko copies what is left of its argument after each packet.
        for offset in range(0, len(data), _CHUNK_BYTES):
            self.channel.sendall(data[offset : offset + _CHUNK_BYTES])

    def answer(self, mark: bytes) -> Json:
        """The JSON between the next mark and the line's end. Login scripts print too."""
        seen = self._unread
        while b"\n" not in (marked := seen.partition(mark)[2]):
            if len(seen) > _MAX_ANSWER_BYTES:
                raise NoAnswer
            if not (data := self.channel.recv(_MAX_ANSWER_BYTES)):
                raise NoAnswer(self._errors())
            seen += data
        line, _, self._unread = marked.partition(b"\n")
        found: Json = json.loads(line.decode(errors="replace"))
        return found

    def result(self) -> Json:
        """Wait for the end, and return the JSON object that it printed last."""
        with contextlib.suppress(OSError):
            self.channel.shutdown_write()
        output = self.channel.makefile("rb").read(_MAX_RESULT_BYTES).decode(errors="replace")
        with contextlib.suppress(ValueError, IndexError):
            if isinstance(found := json.loads(output.strip().splitlines()[-1]), dict):
                return found
        raise NoAnswer(self._errors())

    def _errors(self) -> str:
        return self.channel.makefile_stderr("rb").read(_MAX_RESULT_BYTES).decode(errors="replace")


@contextlib.contextmanager
def start(
    login: logins.Login,
    command: Callable[[str], str],
    source: str,
    *,
    seconds: float,
    silence: float | None = None,
) -> Iterator[Program]:
    """`command` makes the shell's command line that runs a line of Python.

    After `seconds` the login is closed, and TimeoutError is raised. So it is if one read or write
    takes longer than `silence`.
    """
    code, expired = source.encode(), threading.Event()

    def expire() -> None:
        expired.set()
        login.transport.close()

    # An answer could drip for days, and paramiko has waits that no timeout covers.
    deadline = threading.Timer(seconds, expire)
    deadline.daemon = True
    deadline.start()
    try:
        with login.transport.open_session(_WINDOW_BYTES, timeout=logins.TIMEOUT) as channel:
            channel.settimeout(silence or seconds)
            channel.exec_command(command(f"import sys;exec(sys.stdin.buffer.read({len(code)}))"))
            program = Program(channel)
            # If the command has failed already, its own words say more.
            with contextlib.suppress(OSError):
                program.send(code)
            yield program
    except Exception as error:
        if expired.is_set():
            raise TimeoutError(f"there was no answer within {seconds:g} s") from error
        raise
    finally:
        deadline.cancel()

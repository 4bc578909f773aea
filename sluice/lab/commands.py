"""Runs programs and waits on conditions, with errors that a person can act on."""

import contextlib
import os
import pathlib
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from sluice.core.errors import SluiceError

T = TypeVar("T")
Word = str | pathlib.Path


def run(
    *argv: Word,
    stdin: str | None = None,
    env: Mapping[str, str] | None = None,
    cwd: pathlib.Path | None = None,
    timeout: float = 1800,
) -> str:
    """Return the program's output, or raise with the end of it."""
    words = [str(word) for word in argv]
    try:
        done = subprocess.run(
            words,
            input=stdin or "",
            capture_output=True,
            text=True,
            errors="replace",
            env={**os.environ, **(env or {})},
            cwd=cwd,
            timeout=timeout,
            umask=0o022,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SluiceError(f"Could not run {words[0]}: {error}") from error
    if done.returncode:
        output = tail(done.stdout + done.stderr)
        raise SluiceError(f"`{' '.join(words)[:300]}` failed:\n{output}")
    return done.stdout


def tail(text: str, lines: int = 15) -> str:
    return "\n".join(text.strip().splitlines()[-lines:])


def wait_for(
    what: str, probe: Callable[[], T | None], timeout: float = 120, *, longest_pause: float = 0.5
) -> T:
    """Poll until the probe returns something true. A SluiceError counts as not yet."""
    deadline = time.monotonic() + timeout
    pause = 0.05
    while True:
        try:
            if result := probe():
                return result
            last = ""
        except SluiceError as error:
            last = f" The last attempt said: {error}"
        if time.monotonic() > deadline:
            raise SluiceError(f"Waited {timeout:.0f} s for {what}.{last}")
        time.sleep(pause)
        pause = min(pause * 1.5, longest_pause)


@contextlib.contextmanager
def step(title: str) -> Iterator[None]:
    """Show a step while it runs, and how long it took."""
    import rich.console  # Here, so that the preflight check runs before anything is installed.

    console = rich.console.Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
    started = time.monotonic()
    if threading.current_thread() is not threading.main_thread():
        # By print, which Rich keeps apart from the spinner of the main thread's step.
        print(f"{title}, in the background ...", file=sys.stderr)
        yield
        print(f"{title}: done in {time.monotonic() - started:.0f} s", file=sys.stderr)
    elif console.is_terminal:
        with console.status(title):
            yield
        console.print(f"✓ {title} ({time.monotonic() - started:.0f} s)")
    else:
        console.print(f"{title} ...")
        yield
        console.print(f"  done in {time.monotonic() - started:.0f} s")

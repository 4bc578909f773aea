"""Runs foreign code in a process of its own, where a crash or a hang costs only its values."""

from __future__ import annotations

import contextlib
import json
import os
import pathlib
import signal
import subprocess
import sys
import time
from collections.abc import Callable

from profiler.values import Json

_POLL_SECONDS = 0.1
_START = """
import importlib, json, sys
sys.path.insert(0, sys.argv[1])
try:
    reply = {"result": importlib.import_module(sys.argv[2]).handle(json.loads(sys.argv[3]))}
except (OSError, ValueError, AttributeError) as error:
    reply = {"error": str(error)}
print("\\n" + json.dumps(reply))
"""
# Each worker is one thread, whichever BLAS it loads.
_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OPENBLAS", "MKL", "BLIS", "OMP")}


class Interrupted(OSError):
    pass


def run(module: str, request: Json, seconds: float, objection: Callable[[], str] = str) -> Json:
    """Call the module's `handle`. It is killed as soon as `objection` returns something."""
    # A folder, or the zip file that this was imported from.
    home = pathlib.Path(__file__).parents[1]
    command = [sys.executable, "-I", "-S", "-c", _START, str(home), module, json.dumps(request)]
    child = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, **_ONE_THREAD},
        start_new_session=True,
    )
    try:
        output = _await(child, seconds, objection)
    except BaseException:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        # Not for long: one that hangs in a driver cannot be killed.
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.communicate(timeout=1)
        raise
    if child.returncode:
        raise OSError(f"the process that measures it ended with status {child.returncode}")
    reply = json.loads(output.splitlines()[-1])
    if "error" in reply:
        raise OSError(reply["error"])
    result: Json = reply["result"]
    return result


def _await(child: subprocess.Popen[bytes], seconds: float, objection: Callable[[], str]) -> bytes:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return child.communicate(timeout=_POLL_SECONDS)[0]
        if reason := objection():
            raise Interrupted(reason)
    raise TimeoutError(f"there was no answer within {seconds:g} s; a device may be hung")

"""The confined process. It reads lines of JSON: the program, then one set of facts after another.

Before it works on a construct it writes a line with that one's number, so that the blame is known
even if it dies there. Then it writes the answer, as a JSON object on a line.
"""

import json
import os
import signal
import sys
from typing import Any

from balancer.rules import confinement, inference


def main() -> None:
    # The timer must kill, even inside CLIPS, whatever was inherited.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    try:
        confinement.confine()
    except OSError as error:
        _write({"unconfined": str(error)})
        return
    program = json.loads(sys.stdin.buffer.readline())
    _write({})
    for line in sys.stdin.buffer:
        signal.setitimer(signal.ITIMER_PROF, program["seconds"])
        try:
            _write(inference.infer(program, json.loads(line), _write))
        except MemoryError:
            return
        except Exception as error:
            _write({"error": f"The engine failed: {error!r}."})
        signal.setitimer(signal.ITIMER_PROF, 0)


def _write(message: Any) -> None:
    data = json.dumps(message, separators=(",", ":")).encode() + b"\n"
    while data:
        data = data[os.write(1, data) :]

"""The process in which a Reviewer simulates. It ends when its input does."""

import os
import pickle
import sys
from typing import BinaryIO

from balancer.model import Action, Decision, Group, Host, Side, Size, Snapshot, State, Verb, Work
from balancer.simulating import reviewing
from sluice.core.errors import SluiceError

_NICENESS = 5


def _send(output: BinaryIO, answer: Decision | str | None) -> None:
    data = pickle.dumps(answer)
    output.write(reviewing.HEADER.pack(len(data)) + data)
    output.flush()


def _rehearsal() -> tuple[Snapshot, Decision]:
    group = Group("g", Side.SLURM, {"h": Size(1)})
    work = Work("w", Side.SLURM, Size(1), {"g": frozenset("h")})
    move = Action(Verb.MOVE, "h", "", "", "g", work="w")
    return Snapshot(0, [group], [Host("h", State.FREE)], [work]), Decision([move])


def serve(requests: BinaryIO, output: BinaryIO) -> None:
    """First says None once it has compiled, or else why it cannot work."""
    try:
        from balancer.simulating.vetoing import Veto
    except (SluiceError, ImportError) as error:
        _send(output, str(error))
        return
    Veto().review(*_rehearsal())
    _send(output, None)
    veto = Veto()
    while header := requests.read(reviewing.HEADER.size):
        snapshot, decision, seconds = pickle.loads(requests.read(*reviewing.HEADER.unpack(header)))
        try:
            _send(output, veto.review(snapshot, decision, seconds))
        except SluiceError as error:
            _send(output, str(error))


if __name__ == "__main__":
    os.nice(_NICENESS)
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    try:
        serve(sys.stdin.buffer, answers)
    except (BrokenPipeError, KeyboardInterrupt):
        os._exit(0)

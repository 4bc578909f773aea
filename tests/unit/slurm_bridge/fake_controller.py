"""A controller's programs in memory, for the parts of the bridge that manage its daemons."""

import pathlib
import socket

from slurm_bridge.protocol import wellknown
from slurm_bridge.server.configuration import daemons, drop_ins
from slurm_bridge.slurm import processes

# The first bytes of a job_state that Slurm 24.11 wrote, up to the next job id.
JOB_STATE_HEAD = b"\0\0\0\x11PROTOCOL_VERSION\0*\0\0\0\0\0k7\x8cZ"


class FakePrograms:
    """Answers a command by the longest key of `answers` that it starts with, or with nothing."""

    def __init__(self, monkeypatch, root: pathlib.Path):
        self.calls, self.slurmdbd_listens = [], False
        self.host = socket.gethostname().split(".")[0]
        self.answers = {"findmnt": "ext4\n", "scontrol ping": f"Slurmctld at {self.host} is UP"}
        (root / "units").mkdir()
        monkeypatch.setattr(processes, "run", self._run)
        monkeypatch.setattr(drop_ins, "UNITS", root / "units")
        monkeypatch.setattr(wellknown, "UNDO_FOLDER", root / "undo.d")
        real = daemons.listens

        async def listens(unit):
            return self.slurmdbd_listens if unit == "slurmdbd" else await real(unit)

        monkeypatch.setattr(daemons, "listens", listens)

    def ran(self, start):
        return [call for call in self.calls if call.startswith(start)]

    async def _run(self, *argv, **_):
        self.calls.append(command := " ".join(argv))
        key = max(filter(command.startswith, self.answers), key=len, default=None)
        answer = self.answers.get(key, "")
        answer = answer() if callable(answer) else answer
        return answer if isinstance(answer, processes.Result) else processes.Result(0, answer, "")


def node(name="n", state="IDLE", reason="", slurmd=0, weight=1, features="a", active=None):
    """As `scontrol show nodes` prints one."""
    return (
        f"NodeName={name} CPUTot=4 RealMemory=100\n   AvailableFeatures={features}\n"
        f"   ActiveFeatures={active or features}\n   State={state} Weight={weight}\n"
        f"   SlurmdStartTime={slurmd:.0f}\n" + (f"   Reason={reason}\n" if reason else "")
    )

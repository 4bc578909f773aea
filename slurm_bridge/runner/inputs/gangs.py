"""How the ranks of a gang meet, and hear of each other's ends.

They leave marks in one shared folder: empty files, whose names say it all. So it needs no port, no
bridge and no slurmctld, and no two nodes ever write to one file.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import socket
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from slurm_bridge.runner import formats, freshness, scratch, shapes
from slurm_bridge.runner.errors import StartError
from slurm_bridge.runner.inputs import mpi

_AT, _PORT, _SUCCEEDED, _FAILED, _LEFT = "at", "port", "succeeded", "failed", "left"
_MEETING_SECONDS = 300
# What a rank may take to stop, beyond its grace period.
_STOPPING_SECONDS = 15
# Below the ports that Linux gives to outgoing connections.
_PORTS = range(20000, 30000)


class Rank(NamedTuple):
    variables: dict[str, str]
    # Lines for /etc/hosts.
    hosts: list[str]
    # Which of how many pods on the node it is, and the memory that they share, if several.
    seat: tuple[int, int]
    memory: str
    mpi: mpi.Connection


class Gang:
    def __init__(self, folder: str, job: Mapping[str, str]) -> None:
        self._plan: shapes.Gang = freshness.await_json(f"{folder}/{formats.GANG}")
        self.indivisible, self.grace = self._plan["indivisible"], self._plan["graceSeconds"]
        self._folder, self._job = folder, job
        self._rank, self._size = int(job["SLURM_PROCID"]), len(self._plan["members"])
        self._memory: tuple[str, int] | None = None
        self._gave_up = False

    def meet(self, address: str) -> Rank:
        """Wait until every rank has come."""
        neighbours = self._plan["podsPerNode"]
        if neighbours > 1:
            self._memory = scratch.share(scratch.MEMORY, os.path.basename(self._folder))
        freshness.patiently(lambda: freshness.names_in(f"{self._folder}/{formats.MARKS}"))
        if self._rank == 0:
            self._mark(_PORT, str(_free_port()))
        self._mark(_AT, address)
        if not (self._await_marks(_AT, _MEETING_SECONDS) and self._await_marks(_PORT, count=1)):
            raise StartError(f"only {len(self._marks(_AT))} of {self._size} ranks have started")
        addresses = self._marks(_AT)
        node, place = divmod(self._rank, neighbours)
        variables = {
            "RANK": self._rank,
            "WORLD_SIZE": self._size,
            "LOCAL_RANK": place,
            "LOCAL_WORLD_SIZE": neighbours,
            "NODE_RANK": node,
            "MASTER_ADDR": addresses[0],
            "MASTER_PORT": self._marks(_PORT)[0],
        }
        if neighbours > 1:
            # By their host names, NCCL would take them for several nodes, and leave NVLink unused.
            variables["NCCL_HOSTID"] = f"{os.uname().nodename}-{address}"
        hosts = [
            "\t".join([addresses[rank], *member["hostNames"]])
            for rank, member in enumerate(self._plan["members"])
        ]
        return Rank(
            {name: str(value) for name, value in variables.items()},
            hosts,
            (place, neighbours),
            self._memory[0] if self._memory else "",
            mpi.connect(self._job, neighbours=neighbours > 1),
        )

    def failure(self) -> str:
        """Why the gang is over, if another rank has given up."""
        failed = sorted(self._marks(_FAILED).keys() - {self._rank})
        if not failed:
            return ""
        name = self._plan["members"][failed[0]]["name"]
        return f"Pod {name}, rank {failed[0]} of its gang, has failed or was stopped."

    def has_succeeded(self) -> bool:
        return len(self._marks(_SUCCEEDED)) == self._size

    def succeed(self) -> None:
        self._mark(_SUCCEEDED)

    def give_up(self) -> None:
        if not self._gave_up:
            self._gave_up = True
            with contextlib.suppress(OSError):
                self._mark(_FAILED)

    def leave(self, code: int) -> int:
        """Return the code to exit with. At any but zero, srun ends all ranks that are left."""
        if self._memory:
            scratch.leave(*self._memory)
        with contextlib.suppress(OSError):
            self._mark(_LEFT)
        if not self._gave_up:
            return 0
        self._await_marks(_LEFT, self.grace + _STOPPING_SECONDS)
        return code or 1

    @staticmethod
    def pauses() -> Iterator[float]:
        """Between looks: short at first, and easy on the file server later."""
        return itertools.chain((0.02 * 1.2**n for n in range(25)), itertools.repeat(2))

    def _await_marks(
        self, word: str, seconds: float = freshness.LATE_SECONDS, count: int = 0
    ) -> bool:
        """By default, of every rank."""
        deadline, pauses = time.monotonic() + seconds, self.pauses()
        while len(self._marks(word)) < (count or self._size):
            if time.monotonic() > deadline:
                return False
            time.sleep(next(pauses))
        return True

    def _mark(self, word: str, text: str = "") -> None:
        with open(f"{self._folder}/{formats.MARKS}/{self._rank},{word},{text}", "w"):
            pass

    def _marks(self, word: str) -> dict[int, str]:
        """By rank. A file server that is away for a while has none."""
        with contextlib.suppress(OSError):
            names = freshness.names_in(f"{self._folder}/{formats.MARKS}")
            found = (name.split(",") for name in names)
            return {int(mark[0]): mark[2] for mark in found if mark[1:2] == [word]}
        return {}


def _free_port() -> int:
    """From a random start, as another gang on the node may be looking too."""
    start = int.from_bytes(os.urandom(2), "big") % len(_PORTS)
    for port in itertools.chain(_PORTS[start:], _PORTS[:start]):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("", port))
            return port
    raise StartError(f"no port from {_PORTS[0]} to {_PORTS[-1]} is free")

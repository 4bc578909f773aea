"""Runs the bridge on a login node, speaking gRPC on the standard streams of an SSH session.

It ends with that session. Its records and its pods' spools outlast it, as after any restart.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import logging
import os
import pathlib
import socket
import tempfile
from collections.abc import Callable
from typing import Any

import grpclib.server

from slurm_bridge.protocol import wellknown
from slurm_bridge.runner import threads
from slurm_bridge.server.assembly import activate, assemble
from slurm_bridge.server.jobs.listening import Listener
from slurm_bridge.server.state.leases import Lease
from slurm_bridge.slurm import processes
from slurm_bridge.slurm.backends import choosing
from slurm_bridge.slurm.budgets import Budget
from slurm_bridge.slurm.interface import Slurm

# Many centres ask for no more than one squeue a minute.
_USUAL_LIST_SECONDS = 60


def main(state: pathlib.Path, order: dict[str, Any]) -> None:
    """The order has spec.ssh's backend, and its requestsPerMinute and squeueSeconds or None."""
    logging.basicConfig(level=logging.WARNING, format="%(levelname)s %(message)s")
    processes.keep_login_variables()
    rate = (order["requestsPerMinute"] or float("inf")) / 60
    budget = Budget(rate, order["squeueSeconds"] or _USUAL_LIST_SECONDS)
    asyncio.run(_run(state, choosing.backend(budget, **order["backend"])))


async def _run(state: pathlib.Path, slurm: Slurm) -> None:
    service = assemble(slurm, state, doorbell_port=0)
    service.trusted_as = wellknown.VKUBELET
    # A Slurm that Sluice built gives no id out twice, but a site's may.
    service.monitor.on_outage = service.pods.let_slurm_recover
    server, peer = grpclib.server.Server([service]), socket.socket(socket.AF_UNIX)
    # The socket has a name only for a moment, and in a private folder.
    with tempfile.TemporaryDirectory() as folder:
        await server.start(path=f"{folder}/socket")
        peer.connect(f"{folder}/socket")

    async def greet() -> None:
        hello = {"status": "serving", "host": os.uname().nodename}
        _write_all(wellknown.SSH_MARK + json.dumps(hello).encode() + b"\n")
        threads.start(_pump, lambda: os.read(0, 1 << 18), peer.sendall)
        threads.start(_pump, lambda: peer.recv(1 << 18), _write_all)

    await asyncio.sleep(Lease(state / "lease").take())
    listener = Listener(service.records, service.pods, service.follower, service.spools)
    await activate(service, state, greet, listener.run)


def _pump(read: Callable[[], bytes], write: Callable[[bytes], None]) -> None:
    with contextlib.suppress(OSError):
        while data := read():
            write(data)
    os._exit(0)


def _write_all(data: bytes) -> None:
    while data:
        data = data[os.write(1, data) :]

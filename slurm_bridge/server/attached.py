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
import secrets
import socket
import tempfile
from collections.abc import Callable
from typing import Any

import grpclib.server

from slurm_bridge.protocol import wellknown
from slurm_bridge.runner import threads
from slurm_bridge.server.assembly import activate, assemble
from slurm_bridge.slurm.backends import choosing
from slurm_bridge.slurm.budgets import Budget
from slurm_bridge.slurm.interface import Slurm

_CHECK_SECONDS = 1


def main(state: pathlib.Path, order: dict[str, Any]) -> None:
    """The order has spec.ssh's requestsPerMinute, squeueSeconds and cluster, or None for each."""
    logging.basicConfig(level=logging.WARNING, format="%(levelname)s %(message)s")
    requests_a_minute = order["requestsPerMinute"]
    budget = Budget(requests_a_minute / 60) if requests_a_minute else Budget()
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

    claim = state / "session"
    elsewhere = claim.exists() and not claim.read_text().startswith(f"{os.uname().nodename} ")
    own = _take_claim(claim)
    if elsewhere:  # Some file systems' locks hold only within one node.
        await asyncio.sleep(3 * _CHECK_SECONDS)
    successor = _yield_to_successor(claim, own)
    listen = service.follower.listen_without_doorbell
    await asyncio.gather(successor, activate(service, state, greet, listen))


def _take_claim(claim: pathlib.Path) -> str:
    """Return this session's token. Over quota it must still run, so that pods can be deleted."""
    own = secrets.token_hex(8)
    try:
        claim.write_text(f"{os.uname().nodename} {own}")
    except OSError:
        return claim.read_text().rpartition(" ")[2] if claim.exists() else own
    return own


async def _yield_to_successor(claim: pathlib.Path, own: str) -> None:
    """A session that was cut off can linger, even on another login node, and it holds the lock."""
    while True:
        await asyncio.sleep(_CHECK_SECONDS)
        with contextlib.suppress(OSError):
            if claim.read_text().rpartition(" ")[2] not in ("", own):
                os._exit(0)


def _pump(read: Callable[[], bytes], write: Callable[[bytes], None]) -> None:
    with contextlib.suppress(OSError):
        while data := read():
            write(data)
    os._exit(0)


def _write_all(data: bytes) -> None:
    while data:
        data = data[os.write(1, data) :]

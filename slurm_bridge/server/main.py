"""Starts the bridge as a controller's service."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import logging
import os
import pathlib
import socket
import ssl
from collections.abc import AsyncIterator

import grpclib.server

from slurm_bridge.protocol import wellknown
from slurm_bridge.server.assembly import activate, assemble
from slurm_bridge.server.jobs.following import Follower
from slurm_bridge.server.nodes.recovery import Recovery
from slurm_bridge.server.service import Service
from slurm_bridge.server.state.monitor import TICK_SECONDS
from slurm_bridge.slurm.backends import choosing
from slurm_bridge.slurm.budgets import Budget
from slurm_bridge.slurm.interface import Slurm

_MAX_RINGS = 1024


class Doorbell(asyncio.DatagramProtocol):
    """Hears from runners. Past its limit it drops datagrams, which the next tick makes up for."""

    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self._rings: set[asyncio.Task[None]] = set()

    def datagram_received(self, data: bytes, addr: object) -> None:
        if len(self._rings) < _MAX_RINGS:
            ring = asyncio.create_task(self._follower.ring(data))
            self._rings.add(ring)
            ring.add_done_callback(self._rings.discard)


@contextlib.asynccontextmanager
async def serving(options: argparse.Namespace, slurm: Slurm) -> AsyncIterator[Service]:
    service = assemble(slurm, options.state, options.port, options.poll_seconds)
    server = grpclib.server.Server([service])
    await server.start(sock=_bound(options, socket.SOCK_STREAM), ssl=_context(options.tls))
    doorbell, _ = await asyncio.get_running_loop().create_datagram_endpoint(
        lambda: Doorbell(service.follower), sock=_bound(options, socket.SOCK_DGRAM)
    )
    try:
        yield service
    finally:
        doorbell.close()
        server.close()
        await service.spools.close()


def _bound(options: argparse.Namespace, kind: socket.SocketKind) -> socket.socket:
    dual = not options.address and socket.has_dualstack_ipv6()
    listener = socket.socket(socket.AF_INET6 if dual else socket.AF_INET, kind)
    if dual:
        listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    if kind is socket.SOCK_STREAM:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.bind((options.address, options.port))
    return listener


def _context(folder: pathlib.Path) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=str(folder / "ca.crt"))
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    context.set_alpn_protocols(["h2"])
    return context


async def _run(options: argparse.Namespace, slurm: Slurm) -> None:
    async with serving(options, slurm) as service:
        ask = service.membership.ask_to_register
        recovery = Recovery(slurm, service.monitor, options.state, ask, service.records.job_numbers)
        chores = (recovery.run, service.membership.restore_drains)
        await activate(service, options.state, *chores, on_controller=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="sluice-bridge")
    parser.add_argument("--address", default="", help="where to listen; by default, everywhere")
    parser.add_argument("--port", type=int, default=wellknown.PORT, help="TCP and UDP")
    parser.add_argument("--tls", type=pathlib.Path, default=wellknown.TLS_FOLDER)
    parser.add_argument("--state", type=pathlib.Path, required=True)
    # From the environment too, so that a drop-in for the unit need not repeat its command.
    parser.add_argument("--backend", default=os.environ.get("SLUICE_BACKEND", wellknown.AUTO))
    parser.add_argument("--rest-url", default=os.environ.get("SLUICE_REST_URL", ""))
    usual = os.environ.get("SLUICE_POLL_SECONDS", TICK_SECONDS)
    parser.add_argument("--poll-seconds", type=float, default=usual, help="between lists of jobs")
    options = parser.parse_args()
    if not 1 <= options.poll_seconds <= 10:
        parser.error("--poll-seconds, or SLUICE_POLL_SECONDS, must be from 1 to 10")
    try:
        slurm = choosing.backend(Budget(), options.backend, options.rest_url)
    except ValueError as error:
        parser.error(str(error))
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    logging.getLogger("grpclib").setLevel(logging.WARNING)
    asyncio.run(_run(options, slurm))

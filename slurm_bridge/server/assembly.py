"""Puts the bridge's parts together, however it is reached."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import pathlib
import time
from collections.abc import Awaitable, Callable

from slurm_bridge.protocol import wellknown
from slurm_bridge.server.configuration.configuring import Configurator
from slurm_bridge.server.jobs.charges import Books
from slurm_bridge.server.jobs.following import Follower
from slurm_bridge.server.jobs.pods import Pods
from slurm_bridge.server.jobs.pulls import Pulls
from slurm_bridge.server.jobs.relays import Relays
from slurm_bridge.server.jobs.spools import Spools
from slurm_bridge.server.nodes.gauges import Gauge
from slurm_bridge.server.nodes.membership import Membership
from slurm_bridge.server.prestart import slurmctld
from slurm_bridge.server.service import Service
from slurm_bridge.server.state.feed import Feed
from slurm_bridge.server.state.guest_monitor import GuestMonitor
from slurm_bridge.server.state.ledger import Ledger
from slurm_bridge.server.state.monitor import TICK_SECONDS, Monitor
from slurm_bridge.server.state.records import Records
from slurm_bridge.server.volumes import Volumes
from slurm_bridge.slurm.errors import Outage
from slurm_bridge.slurm.interface import Slurm


def assemble(
    slurm: Slurm, state: pathlib.Path, doorbell_port: int, tick: float = TICK_SECONDS
) -> Service:
    feed, spools, active = Feed(), Spools(), asyncio.Event()
    guest = bool(slurm.budget.list_seconds)
    monitor: Monitor
    if guest:
        monitor = GuestMonitor(slurm, feed, lambda: follower.needs_list())
    else:
        monitor = Monitor(slurm, feed, slurm.budget.rate, tick)
    records = Records(Ledger(state / "pods"), feed)
    pods = Pods(records, slurm, spools, doorbell_port, state.name if guest else "")
    follower: Follower = Follower(
        records,
        pods,
        slurm,
        spools,
        monitor,
        lambda: [*slurmctld.crashes(state), monitor.silent_at],
    )
    configurator = Configurator(pathlib.Path(wellknown.CONFIG_FOLDER), state, monitor, active)
    return Service(
        records=records,
        follower=follower,
        pods=pods,
        pulls=Pulls(slurm, spools, monitor),
        spools=spools,
        volumes=Volumes(spools),
        relays=Relays(slurm, spools),
        monitor=monitor,
        feed=feed,
        membership=Membership(slurm, monitor, state, follower.evicting, configurator.place_nodes),
        configurator=configurator,
        gauge=Gauge(slurm.budget, monitor),
        books=Books(slurm.budget),
        active=active,
    )


async def activate(
    service: Service,
    state: pathlib.Path,
    *also: Callable[[], Awaitable[None]],
    on_controller: bool = False,
) -> None:
    """Follow Slurm for ever. A controller's bridge first waits to hold the state folder.

    A login node's has a lease instead. There a lock may fail, or be kept by a bridge that is stuck.
    """
    with contextlib.ExitStack() as held:
        if on_controller:
            lock = held.enter_context((state / "lock").open("w"))
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                await asyncio.to_thread(fcntl.lockf, lock, fcntl.LOCK_EX)
                service.pods.let_slurm_recover()
                also = (*also, lambda: _await_takeover(service, state))
        service.records.load()
        service.active.set()
        following = service.monitor.run(service.follower.observe)
        await asyncio.gather(following, *(work() for work in also))


async def _await_takeover(service: Service, state: pathlib.Path) -> None:
    """A backup slurmctld skips no ids, and may take over minutes after its bridge has."""
    since = time.time()
    while True:
        try:
            await service.monitor.refresh()
            break
        except Outage:
            since = time.time()
            await asyncio.sleep(TICK_SECONDS)
        finally:
            service.pods.let_slurm_recover()
    with contextlib.suppress(OSError):  # A full disk must not end the bridge.
        slurmctld.note_start(state, since)

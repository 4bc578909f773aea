"""Puts the bridge's parts together, however it is reached."""

from __future__ import annotations

import asyncio
import fcntl
import pathlib
from collections.abc import Awaitable, Callable

from slurm_bridge import wellknown
from slurm_bridge.server.configuring import Configurator
from slurm_bridge.server.feed import Feed
from slurm_bridge.server.following import Follower
from slurm_bridge.server.gauges import Gauge
from slurm_bridge.server.ledger import Ledger
from slurm_bridge.server.membership import Membership
from slurm_bridge.server.monitor import TICK_SECONDS, Monitor
from slurm_bridge.server.pods import Pods
from slurm_bridge.server.records import Records
from slurm_bridge.server.relays import Relays
from slurm_bridge.server.service import Service
from slurm_bridge.server.slurm import Slurm
from slurm_bridge.server.spools import Spools


def assemble(
    slurm: Slurm, state: pathlib.Path, doorbell_port: int, tick: float = TICK_SECONDS
) -> Service:
    feed, spools, active = Feed(), Spools(), asyncio.Event()
    monitor = Monitor(slurm, feed, slurm.budget.rate, tick)
    records = Records(Ledger(state / "pods"), feed)
    pods = Pods(records, slurm, spools, doorbell_port)
    follower = Follower(records, pods, slurm, spools, monitor)
    configurator = Configurator(pathlib.Path(wellknown.CONFIG_FOLDER), state, monitor, active)
    return Service(
        records=records,
        follower=follower,
        pods=pods,
        spools=spools,
        relays=Relays(slurm, spools),
        monitor=monitor,
        feed=feed,
        membership=Membership(slurm, monitor, state, follower.evicting, configurator.place_nodes),
        configurator=configurator,
        gauge=Gauge(slurm.budget, monitor),
        active=active,
    )


async def activate(
    service: Service, state: pathlib.Path, *also: Callable[[], Awaitable[None]]
) -> None:
    """Wait to be the one bridge that holds the state folder, and then follow Slurm for ever."""
    with (state / "lock").open("w") as lock:
        await asyncio.to_thread(fcntl.lockf, lock, fcntl.LOCK_EX)
        service.records.load()
        service.active.set()
        following = service.monitor.run(service.follower.observe)
        await asyncio.gather(following, *(work() for work in also))

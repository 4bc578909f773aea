"""What happens while nothing changes."""

import asyncio
import time

from tests.simulated import audit


async def settle(stage):
    """Return the time of the last write. Events may follow their pods' statuses by seconds."""
    last = time.time()

    def is_quiet():
        nonlocal last
        last = max((r.at for r in audit.writes(stage.audit.since(last))), default=last)
        return time.time() - last > stage.lull_seconds

    await stage.until("the writes to end", is_quiet)
    return last


async def observe(stage, seconds):
    began, cpu = time.time(), stage.cpu_seconds()
    await asyncio.sleep(seconds)
    used, took = stage.cpu_seconds() - cpu, time.time() - began
    requests = stage.audit.since(began)
    ours = [request for request in requests if request.is_sluices]
    return {
        "rest seconds": seconds,
        "rest writes": audit.tally(audit.writes(requests)),
        "rest requests a second": {k: n / took for k, n in audit.tally(ours).items()},
        "rest cores": {name: spent / took for name, spent in used.items()},
    }

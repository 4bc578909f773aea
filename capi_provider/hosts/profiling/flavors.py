"""An instance's profile as its Site gives it, since measuring would slow every start."""

from profiler import labels, rounds, values
from profiler.models import cost
from sluice.core.resources.amounts import Amounts
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json


def price(host: Host) -> float | None:
    """What the admin says that the Host costs, if anything."""
    own = host.spec.profiling.hourly_price if host.spec.profiling else None
    record = host.record
    return record.hourly_price if own is None and record else own


def profile(host: Host) -> Json:
    """Empty for any other Host."""
    record, wishes = host.record, host.spec.profiling
    if record is None or (wishes and not wishes.enabled):
        return {}
    return described(record.size, price(host) or 0.0, host.metadata.creation_timestamp)


def described(size: Amounts, hourly: float, time: str) -> Json:
    known = {
        "cores": size.cpus,
        "threads": size.cpus,
        "memory": size.memory_mib,
        "gpus": size.gpus,
        "price": hourly,
        "costTier": cost.tier(hourly),
    }
    found = rounds.resume(None)
    for name, value in known.items():
        stamp = {"time": time, "unit": values.UNITS[name] or None}
        found["values"][name] = values.looked_up(value, "from its flavor") | stamp
    return found | {"labels": labels.words(found)}

"""Whether a BMC is that of a Host's own machine. One typo, and it is a busy neighbour's."""

from collections.abc import Iterable

from capi_provider.hosts.power.drivers import PowerError, Reading
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json

# What boards have whose maker never set one.
_PLACEHOLDERS = {
    "03000200040005000006000700080009",
    "00020003000400050006000700080009",
    "12345678123456789012123456789abc",
}
_FEWEST_DIGITS = 4


def doubt(host: Host, reading: Reading, others: Iterable[Json]) -> str | None:
    """Why the BMC may not cut this Host's power, or None if it is proven to be its own.

    Raises if it looks like another machine's, which may not even be switched on.
    """
    power, facts = host.spec.power, host.status.facts
    assert power is not None
    own = _plain(power.uuid or (facts.system_uuid if facts else None))
    spellings = set(map(_plain, reading.uuids))
    # A placeholder is one in every byte order.
    shown = set() if None in spellings else spellings
    if own and shown and own not in shown:
        raise PowerError(
            "WrongMachine",
            f"{power.address} is the BMC of the machine {reading.uuids[0][:40]}, which is not this "
            "one. Correct spec.power.address or, if you have checked that it is right, set "
            "spec.power.uuid to that UUID.",
        )
    twin = neighbour = None
    for other in others:
        theirs = other["spec"].get("power", {})
        uuids = theirs.get("uuid"), other.get("status", {}).get("facts", {}).get("systemUUID")
        if shown & set(map(_plain, uuids)):
            twin = other["metadata"]["name"]
        if theirs.get("address", "").lower() == power.address.lower():
            neighbour = other["metadata"]["name"]
    if own and shown and not twin:
        return None
    if neighbour:
        message = f"Host {neighbour} has the same spec.power.address. Correct the wrong one."
        raise PowerError("AddressShared", message)
    if reading.on is None:
        return "Wake-on-LAN can only switch on"
    if twin:
        return f"Host {twin} has the BMC's UUID too"
    return f"the {'machine' if shown else 'BMC'} shows no UUID of its own"


def _plain(uuid: str | None) -> str | None:
    digits = (uuid or "").strip().lower().replace("-", "")
    real = len(digits) == 32 and len(set(digits)) >= _FEWEST_DIGITS and digits not in _PLACEHOLDERS
    return digits if real else None

"""The only way to a BMC. Whose it is, is checked anew before each command."""

import asyncio
import dataclasses
import time
from collections.abc import Callable, Mapping

from capi_provider.hosts.power import drivers, identity, ipmi, redfish, wake_on_lan
from capi_provider.hosts.power.drivers import Command, Driver, Endpoint, Login, PowerError
from sluice.core.control.runtime import Runtime
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Key

DRIVERS: Mapping[str, Callable[[Endpoint], Driver]] = {
    "redfish": redfish.Redfish,
    "redfish+http": redfish.Redfish,
    "ipmi": ipmi.Ipmi,
    "wol": wake_on_lan.WakeOnLan,
}
_AT_ONCE = 16
# BMCs lock an account after a few failed logins, so a refused one rests, unless it changes.
_REFUSED_SECONDS = 300


@dataclasses.dataclass(frozen=True)
class BmcReading:
    """What a BMC showed, before any command."""

    # None where there is no BMC to ask.
    on: bool | None
    # Why it may not cut the power.
    doubt: str | None


class Bmcs:
    def __init__(self, runtime: Runtime) -> None:
        self._api = runtime.api
        self._hosts = runtime.store(Host.KIND)
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._refusals: dict[Key, tuple[Endpoint, float]] = {}

    async def look(self, host: Host) -> BmcReading:
        return (await self._read(host))[1]

    async def switch_on(self, host: Host) -> BmcReading:
        driver, reading = await self._read(host)
        if not reading.on:
            await driver.send(Command.ON)
        return reading

    async def force(self, host: Host, command: Command) -> BmcReading:
        """Cut or cycle the power, if there is any, and no doubt whose it is."""
        driver, reading = await self._read(host)
        if reading.on and not reading.doubt:
            await driver.send(command)
        return reading

    def forget(self, key: Key) -> None:
        self._refusals.pop(key, None)

    async def _read(self, host: Host) -> tuple[Driver, BmcReading]:
        endpoint = await self._endpoint(host)
        refused, until = self._refusals.get(host.key, (None, 0))
        if refused == endpoint and time.monotonic() < until:
            raise endpoint.refused_login()
        driver = DRIVERS[endpoint.address.partition(":")[0]](endpoint)
        try:
            async with self._slots:
                reading = await driver.read()
        except PowerError as error:
            if error.reason == drivers.LOGIN_REFUSED:
                self._refusals[host.key] = endpoint, time.monotonic() + _REFUSED_SECONDS
            raise
        others = (body for body in self._hosts.all() if Key.of(body) != host.key)
        return driver, BmcReading(reading.on, identity.doubt(host, reading, others))

    async def _endpoint(self, host: Host) -> Endpoint:
        power, login = host.spec.power, None
        assert power is not None
        if source := power.credentials_secret_ref:
            data = await self._api.read_secret(host.key.sibling(source.name))
            login = Login.read(source.name, data or {})
        return Endpoint(power.address, login, power.tls)

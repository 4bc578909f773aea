"""Wake-on-LAN, which can only switch on, and hears nothing back."""

import asyncio
import re

from capi_provider.power.drivers import Command, Endpoint, Reading

_PORT = 9
_QUERY = re.compile(r"mac=((?:[0-9a-f]{2}[-:]?){5}[0-9a-f]{2})", re.IGNORECASE)


class WakeOnLan:
    def __init__(self, endpoint: Endpoint) -> None:
        url = endpoint.parse()
        found = _QUERY.fullmatch(url.query)
        if found is None or url.path.strip("/"):
            raise endpoint.invalid("write it as wol://192.0.2.255?mac=00:00:5e:00:53:01")
        self._endpoint = endpoint
        self._destination = (url.hostname or "", url.port or _PORT)
        self._packet = b"\xff" * 6 + bytes.fromhex(re.sub("[-:]", "", found[1])) * 16

    async def read(self) -> Reading:
        return Reading(None)

    async def send(self, command: Command) -> None:
        if command is not Command.ON:
            raise self._endpoint.invalid("Wake-on-LAN cannot cut the power")
        try:
            link, _ = await asyncio.get_running_loop().create_datagram_endpoint(
                asyncio.DatagramProtocol, remote_addr=self._destination, allow_broadcast=True
            )
        except OSError as error:
            raise self._endpoint.unreachable(error.strerror or "no route") from None
        link.sendto(self._packet)
        link.close()

"""Wake-on-LAN, which can only switch on, and hears nothing back."""

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable

from capi_provider.hosts.power.drivers import Command, Endpoint, PowerError, Reading
from sluice.agent import cards
from sluice.core.remote.logins import SshError
from sluice.core.resources.kinds import Json

_PORT = 9
_RESEND_SECONDS = 0.2
_QUERY = re.compile(r"mac=((?:[0-9a-f]{2}[-:]?){5}[0-9a-f]{2})", re.IGNORECASE)


class WakeOnLan:
    def __init__(self, endpoint: Endpoint) -> None:
        url = endpoint.parse()
        found = _QUERY.fullmatch(url.query)
        if found is None or url.path.strip("/"):
            raise endpoint.invalid("write it as wol://192.0.2.255?mac=00:00:5e:00:53:01")
        self._endpoint = endpoint
        self._destination = (url.hostname or "", url.port or _PORT)
        mac = bytes.fromhex(re.sub("[-:]", "", found[1]))
        self._mac, self._packet = mac.hex(":"), b"\xff" * 6 + mac * 16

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

    async def rehearse(self, run: Callable[[str], Awaitable[Json]]) -> None:
        """Raise unless a packet would wake the machine, on which `run` runs a program."""

        async def require(step: Callable[[str], str]) -> None:
            call = f"import json; print(json.dumps(dict(obstacle={step.__name__}({self._mac!r}))))"
            try:
                obstacle = (await run(f"{inspect.getsource(cards)}\n{call}"))["obstacle"]
            except SshError as error:
                obstacle = str(error).rstrip(".")
            if obstacle:
                message = f"The Host stays on, as it might not wake: {obstacle}."
                raise PowerError("CannotWake", message)

        # First, as packets for a mistyped address would wake a neighbour.
        await require(cards.check_card)
        listening = asyncio.create_task(require(cards.await_packet))
        try:
            while not listening.done():
                await self.send(Command.ON)
                await asyncio.wait([listening], timeout=_RESEND_SECONDS)
            listening.result()
        finally:
            listening.cancel()

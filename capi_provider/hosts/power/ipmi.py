"""IPMI 2.0 over the network.

pyghmi keeps its sessions and a thread in globals, and cannot be interrupted. So each exchange has
a process of its own, which gets the login on its standard input.
"""

import asyncio
import contextlib
import json
import pathlib
import sys
import uuid

from capi_provider.hosts.power.drivers import Command, Endpoint, PowerError, Reading
from sluice.core.resources.kinds import Json

_WORKER = pathlib.Path(__file__).with_name("ipmi_worker.py")
_PORT = 623
_TIMEOUT = 30
_CHASSIS_CONTROLS = {Command.CUT: 0, Command.ON: 1, Command.CYCLE: 2}
_MAX_USERNAME, _MAX_PASSWORD = 16, 20


class Ipmi:
    def __init__(self, endpoint: Endpoint) -> None:
        url, login = endpoint.parse(), endpoint.require_login()
        if url.path.strip("/") or url.query:
            raise endpoint.invalid("IPMI takes only a host and a port")
        if (
            len(login.username.encode()) > _MAX_USERNAME
            or len(login.password.encode()) > _MAX_PASSWORD
        ):
            raise PowerError(
                "LoginMissing",
                f"IPMI's user names have at most {_MAX_USERNAME} bytes, and its passwords "
                f"{_MAX_PASSWORD}. Correct the Secret.",
            )
        self._endpoint = endpoint
        self._session = {
            "bmc": url.hostname,
            "port": url.port or _PORT,
            "userid": login.username,
            "password": login.password,
        }

    async def read(self) -> Reading:
        reply = await self._exchange(None)
        return Reading(reply["on"], spellings(bytes.fromhex(reply["guid"])))

    async def send(self, command: Command) -> None:
        await self._exchange(_CHASSIS_CONTROLS[command])

    async def _exchange(self, control: int | None) -> Json:
        request = json.dumps({"session": self._session, "control": control}).encode()
        pipe, nowhere = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
        worker = await asyncio.create_subprocess_exec(
            sys.executable, "-P", _WORKER, stdin=pipe, stdout=pipe, stderr=nowhere
        )
        try:
            output, _ = await asyncio.wait_for(worker.communicate(request), _TIMEOUT)
            reply: Json = json.loads(output)
        except TimeoutError:
            raise self._endpoint.unreachable("no answer") from None
        except ValueError:
            raise self._endpoint.failed("gave an answer that pyghmi cannot read") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                worker.kill()
            await worker.wait()
        if "error" not in reply:
            return reply
        if reply["stage"] == "command":
            raise self._endpoint.failed(f"refuses: {reply['error']}")
        if reply["stage"] == "login":
            raise self._endpoint.refused_login()
        raise self._endpoint.unreachable(reply["error"])


def spellings(guid: bytes) -> tuple[str, ...]:
    """BMCs send a UUID in the byte order of SMBIOS, of the IPMI specification, or of RFC 4122."""
    if len(guid) != 16:
        return ()
    orders = uuid.UUID(bytes_le=guid), uuid.UUID(bytes=guid[::-1]), uuid.UUID(bytes=guid)
    return tuple(map(str, orders))

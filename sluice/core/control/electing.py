"""Leader election on a Lease. No clock is ever compared with another machine's."""

import asyncio
import logging
import time
from collections.abc import Callable

from sluice.core import clock
from sluice.core.control import identities
from sluice.core.kube.client import ApiError, Client, Conflict
from sluice.core.resources import bodies, kinds
from sluice.core.resources.kinds import Json, Key

# As parts of the Lease's duration. What the term leaves over is for requests still under way.
_TERM = 0.75
_RENEW = 0.125
_POLL = 0.05
_PATIENCE = 0.25
log = logging.getLogger(__name__)


class Election:
    def __init__(self, lease: Key, me: str, seconds: int, fence: Callable[[float], None]) -> None:
        """`fence` is told for how many more seconds this process may act, and must see to it."""
        self._key, self._me, self._seconds, self._fence = lease, me, seconds, fence
        self.heard = False
        self.leading = False
        self._seen: Json = {}
        self._seen_at = 0.0
        self._last_said = ""

    async def win(self, api: Client) -> None:
        while not await self.attempt(api):  # noqa: ASYNC110
            await asyncio.sleep(self._seconds * _POLL)
        self.leading = True
        self._say(logging.INFO, f"Leading, as {self._me}")

    async def keep(self, api: Client) -> None:
        while True:
            renewed = await self.attempt(api)
            await asyncio.sleep(self._seconds * (_RENEW if renewed else _POLL))

    async def resign(self, api: Client) -> None:
        """Let a standby in at once. Call it only when all work has stopped."""
        try:
            async with asyncio.timeout(self._seconds * _PATIENCE):
                lease = await api.get(kinds.LEASE, self._key)
                if lease["spec"].get("holderIdentity") == self._me:
                    await self._write(api, lease, {"holderIdentity": None})
        except (ApiError, TimeoutError):
            log.warning("Could not give up Lease %s, so it will run out", self._key)

    async def attempt(self, api: Client) -> bool:
        """Take or renew the Lease, if that is allowed."""
        began = time.monotonic()
        try:
            async with asyncio.timeout(self._seconds * _PATIENCE):
                taken = await self._take(api)
        except Conflict:
            return False
        except (ApiError, TimeoutError) as error:
            refused = isinstance(error, ApiError) and error.status in (403, 404)
            remedy = " Apply config/, or pass --no-leader-elect." if refused else ""
            self._say(logging.WARNING, f"Lease {self._key}: {str(error) or 'timed out'}.{remedy}")
            return False
        self.heard = True
        # Counted from before the request, as a standby counts from after its answer.
        left = began + self._seconds * _TERM - time.monotonic()
        if taken and left > 0:
            self._fence(left)
        return taken and left > 0

    async def _take(self, api: Client) -> bool:
        lease = await api.find(kinds.LEASE, self._key)
        # Deleting a Lease does not stop its holder.
        spec = lease["spec"] if lease else self._seen
        if spec != self._seen:
            self._seen, self._seen_at = spec, time.monotonic()
        holder = spec.get("holderIdentity")
        if holder != self._me and self.leading and holder:
            self._fence(0)
            return False
        ends = self._seen_at + spec.get("leaseDurationSeconds", self._seconds)
        theirs = holder and holder != self._me and time.monotonic() < ends
        if theirs and not identities.has_ended(str(holder)):
            self._say(logging.INFO, f"Standing by, as {holder} leads")
            return False
        now = clock.now_micro()
        ours: Json = {
            "holderIdentity": self._me,
            "leaseDurationSeconds": self._seconds,
            "renewTime": now,
        }
        if holder != self._me:
            ours |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        if lease:
            await self._write(api, lease, ours)
        else:
            await api.create(kinds.LEASE, {"metadata": self._key._asdict(), "spec": ours})
        return True

    async def _write(self, api: Client, lease: Json, spec: Json) -> None:
        await api.patch(kinds.LEASE, self._key, bodies.if_unchanged(lease, {"spec": spec}))

    def _say(self, level: int, message: str) -> None:
        if message != self._last_said:
            self._last_said = message
            log.log(level, "%s", message)

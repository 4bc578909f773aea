"""Reads what pods refer to, and notices when it changes.

It asks for each object by name, again and again. A watch would need the right to list every Secret.
"""

import asyncio
import collections
import dataclasses
import logging
import time
from collections.abc import Callable

from sluice.core import clock
from sluice.core.control.runtime import Runtime
from sluice.core.kube.client import ApiError
from sluice.core.resources import base, kinds
from sluice.core.resources.kinds import Json, Key, Kind
from vkubelet.pods.memories import Memories, Memory, Token
from vkubelet.translation.inputs import Missing

_POLL_SECONDS = 3
_POLLS_A_SECOND = 50
_TOKEN_RETRY_SECONDS = 10
_DAY = 86400
_API_ENDPOINTS = Key("default", "kubernetes")
_ROOT_CA = "kube-root-ca.crt"
log = logging.getLogger(__name__)


@dataclasses.dataclass
class _Entry:
    body: Json | None = None
    asked_at: float = float("-inf")
    turn: asyncio.Lock = dataclasses.field(default_factory=asyncio.Lock)
    # The pods that have read it, by uid.
    readers: dict[str, Key] = dataclasses.field(default_factory=dict)


def renewal_delay(lifetime: float) -> float:
    """The kubelet's rule."""
    return min(0.8 * lifetime, _DAY)


class Sources:
    def __init__(
        self, runtime: Runtime, memories: Memories, on_change: Callable[[Key], None]
    ) -> None:
        self._api = runtime.api
        self.services = runtime.store(kinds.SERVICE)
        self._on_change = on_change
        self._entries: dict[tuple[Kind, Key], _Entry] = collections.defaultdict(_Entry)
        memories.on_release(self._release)

    async def find(
        self, memory: Memory, kind: Kind, key: Key, *, fresh: bool = True
    ) -> Json | None:
        """A pod's first read is never older than the pod. Pods that ask together share it."""
        if memory.released:
            return await self._api.find(kind, key)
        uid, entry, asked = memory.uid, self._entries[kind, key], time.monotonic()
        first = uid not in entry.readers
        entry.readers[uid] = memory.key
        memory.sources.add((kind, key))
        try:
            await self._refresh(kind, key, entry, asked if first and fresh else 0, skip=uid)
        except ApiError:
            entry.readers.pop(uid, None)
            raise
        return entry.body

    async def token(self, pod: Json, memory: Memory, audience: str, seconds: int) -> str:
        tokens, asked = memory.tokens, (audience, seconds)
        if asked not in tokens or tokens[asked].renew_at <= time.time():
            try:
                tokens[asked] = await self._request_token(pod, audience, seconds)
            except ApiError as error:
                if asked in tokens:
                    tokens[asked] = Token(tokens[asked].text, time.time() + _TOKEN_RETRY_SECONDS)
                elif 400 <= error.status < 429:
                    raise Missing(f"failed to fetch token: {error}") from None
                else:
                    raise
        return tokens[asked].text

    def _release(self, memory: Memory) -> None:
        for name in memory.sources:
            self._entries[name].readers.pop(memory.uid, None)
            if not self._entries[name].readers:
                del self._entries[name]

    async def poll(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            for (kind, key), entry in list(self._entries.items()):
                if entry.readers and not (entry.body or {}).get("immutable"):
                    try:
                        await self._refresh(kind, key, entry, time.monotonic() - _POLL_SECONDS)
                    except ApiError as error:
                        log.debug("Could not refresh %s %s: %s", kind.name, key, error)
                    await asyncio.sleep(1 / _POLLS_A_SECOND)

    async def _refresh(
        self, kind: Kind, key: Key, entry: _Entry, since: float, skip: str = ""
    ) -> None:
        async with entry.turn:
            if entry.asked_at >= since:
                return
            asked, old, known = time.monotonic(), entry.body, entry.asked_at > 0
            entry.body, entry.asked_at = await self._api.find(kind, key), asked
        if known and _content(old) != _content(entry.body):
            for uid, pod in entry.readers.items():
                if uid != skip:
                    self._on_change(pod)

    async def _request_token(self, pod: Json, audience: str, seconds: int) -> Token:
        metadata, account = pod["metadata"], pod["spec"].get("serviceAccountName", "default")
        holder = kinds.POD.reference(metadata["name"], metadata["uid"])
        audiences = [audience] if audience else []
        spec = {"audiences": audiences, "expirationSeconds": seconds, "boundObjectRef": holder}
        path = kinds.SERVICE_ACCOUNT.path(metadata["namespace"], account, "token")
        granted = await self._api.request("POST", path, {"spec": spec})
        lifetime = clock.parse_time(granted["status"]["expirationTimestamp"]) - time.time()
        delay = max(renewal_delay(lifetime), _TOKEN_RETRY_SECONDS)
        return Token(granted["status"]["token"], time.time() + delay)


@dataclasses.dataclass
class PodInputs:
    """The sources as one pod sees them."""

    sources: Sources
    pod: Json
    memory: Memory
    chosen_api_server: base.Endpoint | None
    blank_tokens: bool = False

    async def find(self, kind: Kind, name: str) -> Json | None:
        key = Key(self.pod["metadata"]["namespace"] if kind.namespaced else "", name)
        if not kinds.can_ask_for(name):
            return None
        # Every pod has this one, which no user has just written, so the poll's copy will do.
        fresh = (kind, name) != (kinds.CONFIG_MAP, _ROOT_CA)
        return await self.sources.find(self.memory, kind, key, fresh=fresh)

    async def token(self, audience: str, seconds: int) -> str:
        if self.blank_tokens:
            return ""
        return await self.sources.token(self.pod, self.memory, audience, seconds)

    async def services(self) -> list[Json]:
        return self.sources.services.all(self.pod["metadata"]["namespace"])

    async def api_server(self) -> tuple[str, int] | None:
        if self.chosen_api_server:
            return self.chosen_api_server.host, self.chosen_api_server.port
        found = await self.sources.find(
            self.memory, kinds.ENDPOINT_SLICE, _API_ENDPOINTS, fresh=False
        )
        if not found or not found.get("endpoints"):
            return None
        return found["endpoints"][0]["addresses"][0], found["ports"][0]["port"]


def _content(body: Json | None) -> object:
    return body and {name: value for name, value in body.items() if name != "metadata"}

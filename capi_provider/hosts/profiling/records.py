"""Writes profiles into Hosts' status: one writer at a time, and only what has changed."""

import asyncio
import collections
import contextlib
from collections.abc import AsyncIterator

from profiler import rounds
from sluice.core import names
from sluice.core.control.runtime import Runtime
from sluice.core.kube.client import NotFound, merge_patch
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json, Key
from sluice.core.resources.profiles import Profile


def profile_of(body: Json) -> Json:
    found: Json = body.get("status", {}).get("profile", {})
    return found


def request_of(body: Json) -> str | None:
    text = body["metadata"].get("annotations", {}).get(names.PROFILE_REQUEST_ANNOTATION)
    return None if text is None else str(text).strip().lower()


def is_reachable(host: Host) -> bool:
    """Whether it is ours to log in to now."""
    released = host.spec.claim is not None and host.spec.claim.released
    ready = host.status.is_true("Ready") and host.spec.host_key is not None and not host.down
    return ready and not (released or host.deleting or host.status.is_true("Paused"))


class Records:
    def __init__(self, runtime: Runtime) -> None:
        self._api = runtime.api
        self._hosts = runtime.store(Host.KIND)
        self._locks: dict[Key, asyncio.Lock] = collections.defaultdict(asyncio.Lock)

    @contextlib.asynccontextmanager
    async def editing(self, host: Host) -> AsyncIterator[Json]:
        """The latest profile, to change in place. If it is left empty, it is removed."""
        async with self._locks[host.key]:
            body = self._hosts.get(host.key)
            same = body is not None and body["metadata"]["uid"] == host.metadata.uid
            old = profile_of(body) if body and same else {}
            profile = old | rounds.resume(old)
            yield profile
            new = Profile.model_validate(profile).to_json() if profile else {}
            patch = merge_patch(Profile.model_validate(old).to_json() if old else {}, new)
            if same and patch:
                status = {"profile": patch if new else None}
                await self._api.patch_status(Host.KIND, host.key, status, host.metadata.uid)

    async def acknowledge(self, key: Key, request: str) -> None:
        """Removing the annotation tells whoever asked that it is done."""
        body = self._hosts.get(key)
        if body and request_of(body) == request:
            with contextlib.suppress(NotFound):
                await self._api.annotate(Host.KIND, key, {names.PROFILE_REQUEST_ANNOTATION: None})

    def pool(self, host: Host) -> list[Json]:
        """The other Hosts' profiles."""
        others = (b for b in self._hosts.all(host.key.namespace) if Key.of(b) != host.key)
        return list(filter(None, map(profile_of, others)))

    def forget(self, key: Key) -> None:
        self._locks.pop(key, None)

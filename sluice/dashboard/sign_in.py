"""The two ways in. Neither uses a cookie, so no other site can make a browser send a secret."""

import asyncio
import collections
import contextlib
import dataclasses
import hashlib
import re
import secrets
import time
from collections.abc import Callable

from aiohttp import web

from sluice.core.kube.client import ApiError
from sluice.core.kube.credentials import Given
from sluice.dashboard.guards import Refusal
from sluice.dashboard.settings import Settings
from sluice.dashboard.visitors import Visitor

MAX_VISITORS, MAX_TOKENS_EACH, MAX_TRIES_A_MINUTE = 64, 8, 30
VERIFY_SECONDS, LINGER_SECONDS = 30, 600


class LinkDoor:
    """Whoever opens the printed link acts as the person who started the dashboard."""

    def __init__(self, settings: Settings, announce: Callable[[str], None]) -> None:
        self._visitor = Visitor(settings.credentials, settings.namespace)
        self._url, self._announce = settings.url, announce
        self._link = b""
        self._sessions = collections.deque[bytes](maxlen=MAX_VISITORS)

    async def exchange(self, request: web.Request) -> str:
        """The secret for all later requests."""
        if _digest(_token(request)) != self._link:
            raise Refusal(401, "That link has been used. Open the last one that was printed.")
        secret = secrets.token_urlsafe(32)
        self._sessions.append(_digest(secret))
        self._print_link("For another browser, open")
        return secret

    async def admit(self, request: web.Request) -> Visitor:
        if _digest(_token(request)) not in self._sessions:
            raise Refusal(401, "The dashboard has been started again. Open the link it printed.")
        return self._visitor

    async def run(self) -> None:
        """Until it is cancelled."""
        await self._visitor.verify()
        self._visitor.watch()
        self._print_link(f"The dashboard acts as {self._visitor.name}. Open, once:")
        await asyncio.Event().wait()

    async def aclose(self) -> None:
        await self._visitor.close()

    def _print_link(self, lead: str) -> None:
        token = secrets.token_urlsafe(32)
        self._link = _digest(token)
        # A browser sends no fragment, so the token reaches no log.
        self._announce(f"{lead}\n  {self._url}#token={token}")


class BearerDoor:
    """Each visitor brings a token of the cluster. The dashboard has none of its own."""

    def __init__(self, settings: Settings, announce: Callable[[str], None]) -> None:
        given = settings.credentials
        self._nobody = Given(given.server, given.ca_file, given.insecure)
        self._settings, self._announce = settings, announce
        self._visitors: dict[bytes, Visitor] = {}
        self._tries = collections.Counter[str | None]()

    async def exchange(self, request: web.Request) -> str:
        (await self.admit(request)).watch()
        return _token(request)

    async def admit(self, request: web.Request) -> Visitor:
        key = _digest(token := _token(request))
        if (visitor := self._visitors.get(key)) is None:
            return await self._receive(token, request.remote)
        if time.monotonic() - visitor.verified_at > VERIFY_SECONDS:
            visitor.verified_at = time.monotonic()
            try:
                async with asyncio.timeout(3):
                    await visitor.verify()
            # In an outage, those who are in keep what they have seen.
            except (ApiError, TimeoutError) as error:
                if isinstance(error, ApiError) and error.status == 401:
                    await self._dismiss(key)
                    raise Refusal(401, "Your token has ended. Sign in with a new one.") from None
        return visitor

    async def run(self) -> None:
        self._announce(f"The dashboard takes bearer tokens at {self._settings.url}")
        while True:
            await asyncio.sleep(60)
            self._tries.clear()
            for key in self._idle(LINGER_SECONDS):
                await self._dismiss(key)

    async def aclose(self) -> None:
        for key in list(self._visitors):
            await self._dismiss(key)

    async def _receive(self, token: str, peer: str | None) -> Visitor:
        if self._tries[peer] >= MAX_TRIES_A_MINUTE:
            raise Refusal(429, "Too many wrong tokens have been tried from here. Wait a minute.")
        self._tries[peer] += 1
        credentials = dataclasses.replace(self._nobody, header=f"Bearer {token}")
        async with contextlib.AsyncExitStack() as unless_kept:
            visitor = Visitor(credentials, self._settings.namespace)
            unless_kept.push_async_callback(visitor.close)
            try:
                await visitor.verify()
            except ApiError as error:
                if error.status not in (401, 403):
                    raise
                raise Refusal(401, "The cluster does not accept that token. Get another.") from None
            self._tries[peer] = max(self._tries[peer] - 1, 0)
            await self._make_room(visitor.name)
            # Another request may have brought the same token meanwhile.
            kept = self._visitors.setdefault(_digest(token), visitor)
            if kept is visitor:
                unless_kept.pop_all()
            return kept

    async def _make_room(self, name: str) -> None:
        own = {key for key, visitor in self._visitors.items() if visitor.name == name}
        greedy = len(own) >= MAX_TOKENS_EACH
        if greedy or len(self._visitors) >= MAX_VISITORS:
            spare = next((key for key in self._idle(1) if key in own or not greedy), None)
            if spare is None:
                limit = f"{MAX_VISITORS} tokens at once, and {MAX_TOKENS_EACH} of one person"
                raise Refusal(503, f"The dashboard serves {limit}. Close a page, or try later.")
            await self._dismiss(spare)

    def _idle(self, seconds: float) -> list[bytes]:
        """The longest first."""
        before = time.monotonic() - seconds
        idle = (k for k, v in self._visitors.items() if not v.requests and v.seen_at < before)
        return sorted(idle, key=lambda key: self._visitors[key].seen_at)

    async def _dismiss(self, key: bytes) -> None:
        if visitor := self._visitors.pop(key, None):
            await asyncio.shield(visitor.close())


SignIn = LinkDoor | BearerDoor


def _token(request: web.Request) -> str:
    found = re.fullmatch(r"(?i:bearer) +([!-~]+)", request.headers.get("Authorization", ""))
    if not found:
        raise Refusal(401, "Sign in first.")
    return found[1]


def _digest(token: str) -> bytes:
    """How long two of these take to compare tells nothing of the token."""
    return hashlib.sha256(token.encode()).digest()

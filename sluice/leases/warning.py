"""Warns of a lease's end, once for each end: by an event, and by the Site's webhook."""

import collections
import contextlib
import hashlib
import logging
import time
from collections.abc import Awaitable, Callable

import aiohttp

from sluice.core import clock
from sluice.core.errors import SluiceError
from sluice.core.kube import events
from sluice.core.kube.client import ApiError, Client, Conflict
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key
from sluice.core.resources.leases import HostLease, Lending, Notice, Webhook
from sluice.core.resources.sites import Site
from sluice.leases import offers
from sluice.leases.loans import Lent

# After each call but the last.
PAUSES = (5, 15, 60, 240)
# For each namespace, as every renewal earns another warning.
CALLS_A_MINUTE = 60
_TIMEOUT = aiohttp.ClientTimeout(total=10)
log = logging.getLogger(__name__)


class Warner:
    def __init__(self, api: Client, publish: Callable[[HostLease], Awaitable[None]]) -> None:
        self._api, self._publish = api, publish
        self._calls: dict[str, collections.deque[float]] = collections.defaultdict(
            lambda: collections.deque(maxlen=CALLS_A_MINUTE)
        )

    async def warn(self, lease: HostLease, lent: Lent, site: Site | None) -> float | None:
        """Return when there is more to do."""
        lending, until = (site.spec.lending if site else None) or Lending(), lent.loan.until
        notice = lease.status.warning
        if notice is None or notice.until != until:
            if time.time() < (due := clock.parse_time(until) - lending.warning_seconds):
                return due
            await self._post(lease, _identity(lease, until), "Expiring", _text(lease, lent))
            notice = lease.status.warning = Notice(until=until, retry_at=clock.now())
        if lending.webhook is None:
            notice.retry_at = None
        elif notice.retry_at and notice.retry_at <= clock.now():
            await self._attempt(lease, lent, notice, lending.webhook)
        return clock.parse_time(notice.retry_at) if notice.retry_at else None

    async def _attempt(self, lease: HostLease, lent: Lent, notice: Notice, hook: Webhook) -> None:
        calls, now = self._calls[lease.key.namespace], time.time()
        if len(calls) == CALLS_A_MINUTE and now - calls[0] < 60:
            notice.retry_at = clock.format_time(calls[0] + 61)
            return
        calls.append(now)
        # Counted before the call, so that crashes cannot make the calls endless.
        pauses = PAUSES[max(notice.attempts, 0) :]
        notice.attempts += 1
        notice.retry_at = clock.format_time(now + pauses[0]) if pauses else None
        await self._publish(lease)
        try:
            await self._call(hook, lent.site, _body(lease, lent))
        except SluiceError as error:
            log.warning("The webhook of Site %s failed: %s", lent.site, error)
            if not pauses:
                message = f"The Site's webhook was given up: {error}. Tell its admin."
                identity = f"{_identity(lease, notice.until)}f"
                await self._post(lease, identity, "WebhookFailed", message)
        else:
            notice.retry_at = None

    async def _call(self, hook: Webhook, site: Key, body: Json) -> None:
        """Its errors never hold the address, which is often the secret."""
        entries: dict[str, str] = {}
        if hook.secret_ref:
            data = await self._api.read_secret(site.sibling(hook.secret_ref.name))
            if data is None:
                raise SluiceError("its Secret is missing")
            entries = {k: v.decode("utf-8-sig", "replace").strip() for k, v in data.items()}
        if not (url := entries.get("url") or hook.url):
            raise SluiceError("its Secret has no entry url")
        headers = {"Authorization": f"Bearer {entries['token']}"} if "token" in entries else {}
        try:
            async with (
                aiohttp.ClientSession(timeout=_TIMEOUT, headers=headers) as session,
                session.post(url, json=body, allow_redirects=False) as response,
            ):
                if not 200 <= response.status < 300:
                    raise SluiceError(f"it answers with status {response.status}")
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise SluiceError(f"it cannot be reached ({type(error).__name__})") from None

    async def _post(self, lease: HostLease, identity: str, reason: str, message: str) -> None:
        """The event's name is always the same, so a repeat after a crash is refused."""
        metadata = lease.metadata.to_json()
        event = events.describe(lease.KIND, metadata, identity, reason, message, warning=True)
        try:
            with contextlib.suppress(Conflict):
                await self._api.create(kinds.EVENT, event)
        except ApiError as error:
            # A namespace's quota of events, say, must not stop the webhook.
            if not 400 <= error.status < 500:
                raise
            log.warning("Could not post an event on HostLease %s: %s", lease.key, error)


def _identity(lease: HostLease, until: str) -> str:
    return hashlib.sha256(f"{lease.metadata.uid} {until}".encode()).hexdigest()[:20]


def _text(lease: HostLease, lent: Lent) -> str:
    grace = offers.spell(lent.loan.grace_seconds)
    vms = f"Its VMs are then suspended, and destroyed {grace} later."
    fate = vms if lent.is_vm else "The account, its files and its processes are then removed."
    namespace, name = lease.key
    return (
        f"Lease {lease.key} of {lease.spec.user} ends at {lent.loan.until}. {fate} "
        f"To keep it: `sluice lease renew {name} -n {namespace} --for DURATION`."
    )


def _body(lease: HostLease, lent: Lent) -> Json:
    return {
        "version": 1,
        "id": _identity(lease, lent.loan.until),
        "text": _text(lease, lent),
        "namespace": lease.key.namespace,
        "name": lease.key.name,
        "user": lease.spec.user,
        "contact": lease.spec.contact,
        "type": lease.spec.type,
        "site": lent.site.name,
        "until": lent.loan.until,
    }

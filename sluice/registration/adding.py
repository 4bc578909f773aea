"""Adds Hosts, all or none.

Each is created on hold, so that no machine can claim it while it may yet be taken back. The holds
are lifted once the manager has logged in to every one.
"""

import asyncio
import dataclasses
import logging
import re
import time
from collections.abc import Sequence

from sluice.core import names
from sluice.core.errors import SluiceError
from sluice.core.kube.client import ApiError, Client
from sluice.core.resources.hosts import Host, HostPhase, HostSpec
from sluice.core.resources.kinds import Json, Key
from sluice.registration import surveys
from sluice.registration.entries import Entry
from sluice.registration.pools import Pool, PoolKey
from sluice.registration.surveys import Finding, Verdict
from sluice.registration.transactions import Transaction

# For the manager to pass one more Host. A failed login takes it 10 s at most.
PATIENCE_SECONDS = 60
_HOLD = "add"
_PREFIX = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Placement:
    """What only the admin may say of a Host."""

    labels: dict[str, str] = dataclasses.field(default_factory=dict)
    site: str | None = None

    @classmethod
    def parse(cls, labels: Sequence[str], site: str | None) -> "Placement":
        for label in labels:
            key, equals, value = label.partition("=")
            prefix, slash, name = key.rpartition("/")
            good_key = names.is_label_text(name) and (not slash or _PREFIX.fullmatch(prefix))
            if not equals or not good_key or (value and not names.is_label_text(value)):
                raise SluiceError(f"{label[:80]!r} is not a label. Give KEY=VALUE, as to kubectl.")
        if site is not None and not names.is_label_text(site):
            raise SluiceError(f"{site[:80]!r} cannot be a site. Use letters, digits and hyphens.")
        return cls(dict(label.split("=") for label in labels), site)


def manifest(namespace: str, entry: Entry, host_key: str, key: PoolKey, place: Placement) -> Json:
    spec = HostSpec(
        address=entry.address,
        port=entry.port,
        user=entry.user,
        ssh_key_secret_ref=key.reference,
        host_key=host_key,
        site=place.site,
    )
    metadata = {
        "name": entry.name,
        "namespace": namespace,
        "labels": entry.labels | place.labels,
        "annotations": {names.HOLD_ANNOTATION: _HOLD},
    }
    return {"metadata": metadata, "spec": spec.to_json()}


def is_unfinished(host: Host | None) -> bool:
    """Any other hold is a removal's or the admin's, and is theirs to lift."""
    return host is not None and host.metadata.annotations.get(names.HOLD_ANNOTATION) == _HOLD


async def add(
    transaction: Transaction,
    pool: Pool,
    findings: Sequence[Finding],
    key: PoolKey,
    place: Placement,
) -> list[str]:
    """Return the names of the Hosts that are new, or that an interrupted run left on hold."""
    new = [finding for finding in findings if finding.verdict is Verdict.NEW]
    known = (pool.hosts[f.entry.title] for f in findings if f.verdict is Verdict.REGISTERED)
    held = {host.key.name for host in known if is_unfinished(host)}
    if new:
        await key.store(transaction)
    for finding in new:
        body = manifest(pool.namespace, finding.entry, finding.host_key, key, place)
        await transaction.create(Host.KIND, body)
    added = [*(finding.entry.title for finding in new), *sorted(held)]
    await verify(transaction, pool, added)
    await open_up(transaction, pool.namespace, added)
    return added


async def verify(transaction: Transaction, before: Pool, added: Sequence[str]) -> None:
    """Wait for the manager, which may not reach what this machine can."""
    namespace = before.namespace
    waiting = set() if transaction.dry_run else set(added)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while waiting:
        pool = await Pool.read(transaction.api, namespace)
        for name in sorted(waiting):
            if _has_passed(name, pool, earlier=name in before.hosts):
                log.info("The manager has checked %s", name)
                waiting.remove(name)
                deadline = time.monotonic() + PATIENCE_SECONDS
        if not waiting:
            _require_distinct(added, pool)
        elif time.monotonic() > deadline:
            raise SluiceError(
                f"The manager has not checked {min(waiting)} in {PATIENCE_SECONDS} s. See that "
                f"`sluice manager` runs, and that it watches this Host in namespace {namespace}."
            )
        else:
            await asyncio.sleep(0.1 + len(pool.hosts) / 1000)


async def open_up(transaction: Transaction, namespace: str, added: Sequence[str]) -> None:
    """A Host may be claimed as soon as its hold is lifted, so from here nothing is taken back."""
    transaction.commit()
    for name in () if transaction.dry_run else added:
        left = f"The Hosts are added, but {name} and those after it are still on hold"
        try:
            await lift_hold(transaction.api, Key(namespace, name))
        except ApiError as error:
            raise SluiceError(f"{left}: {error}\nRun the command again to finish.") from error
        except asyncio.CancelledError:
            log.warning("%s. Run the command again to finish.", left)
            raise


async def lift_hold(api: Client, key: Key) -> None:
    log.info("Lifting the hold on %s", key.name)
    await api.patch(Host.KIND, key, {"metadata": {"annotations": {names.HOLD_ANNOTATION: None}}})


def _has_passed(name: str, pool: Pool, *, earlier: bool) -> bool:
    host = pool.hosts.get(name)
    if host is None or host.deleting:
        raise SluiceError(f"Someone has deleted Host {name} meanwhile.")
    ready = host.status.condition("Ready")
    if ready is None or ready.observed_generation != host.metadata.generation:
        return False
    if ready.status == "False" and host.status.phase is HostPhase.UNAVAILABLE:
        left = f"\nAn earlier run left it on hold. Mend it, or run `sluice host remove {name}`."
        raise SluiceError(f"The manager cannot use {name}: {ready.message}{left * earlier}")
    return ready.status == "True"


def _require_distinct(added: Sequence[str], pool: Pool) -> None:
    """A request may have given another address of a machine that is a Host already."""
    new = set(added)
    seen: dict[str, str] = {}
    for name, host in sorted(pool.hosts.items(), key=lambda item: item[0] in new):
        if facts := host.status.facts:
            other = seen.setdefault(facts.hostname.lower(), name)
            if name in new and other != name:
                cause = surveys.same_hostname(facts.hostname, f"Host {other}")
                raise SluiceError(f"{name} cannot be added. {cause}")

"""The admin's answer to a machine's request. Until it is yes, there is no Host to contact."""

from collections.abc import Sequence

from sluice.core import names
from sluice.core.errors import SluiceError
from sluice.core.kube.client import Client
from sluice.core.remote import logins
from sluice.core.resources import kinds
from sluice.core.resources.hosts import Host
from sluice.core.resources.joining import APPROVED, HostRequest
from sluice.core.resources.kinds import Json, Key
from sluice.registration import adding, entries, pools
from sluice.registration.adding import Placement
from sluice.registration.entries import Entry
from sluice.registration.pools import Pool, PoolKey
from sluice.registration.transactions import Transaction

_DENIED = "Denied"


async def read(api: Client, namespace: str) -> dict[str, Json]:
    return {Key.of(body).name: body for body in await pools.items(api, HostRequest.KIND, namespace)}


def fingerprint(request: HostRequest) -> str | None:
    try:
        return logins.fingerprint(request.spec.host_key)
    except ValueError:
        return None


async def approve(
    transaction: Transaction,
    pool: Pool,
    wanted: Sequence[str],
    key_secret: str | None,
    place: Placement,
    expected_fingerprint: str | None = None,
) -> None:
    bodies = await _find(transaction.api, pool.namespace, wanted)
    requests = [HostRequest.model_validate(body) for body in bodies]
    invitations = await _key_secrets(transaction.api, pool.namespace)
    keys: dict[str | None, PoolKey] = {}
    manifests = []
    for request in requests:
        secret = key_secret or invitations.get(request.spec.invitation)
        try:
            if expected_fingerprint not in (None, fingerprint(request)):
                raise SluiceError(f"Its host key is {fingerprint(request)}. Deny it.")
            if not _has_its_host(request, pool):
                entry = _entry_of(request, pool)
                if secret not in keys:
                    keys[secret] = await pool.key(transaction.api, secret, None)
                manifests.append(
                    adding.manifest(
                        pool.namespace, entry, request.spec.host_key, keys[secret], place
                    )
                )
        except SluiceError as error:
            raise SluiceError(f"{request.key.name} cannot be approved. {error}") from None
    for manifest in manifests:
        await transaction.create(Host.KIND, manifest)
    added = [n for n in wanted if n not in pool.hosts or adding.is_unfinished(pool.hosts[n])]
    await adding.verify(transaction, pool, added)
    for body, request in zip(bodies, requests, strict=True):
        request.set_condition(APPROVED, True, APPROVED, "It is a Host now.")
        await transaction.set_status(HostRequest.KIND, body, request.status.to_json())
    await adding.open_up(transaction, pool.namespace, added)


async def deny(transaction: Transaction, namespace: str, wanted: Sequence[str]) -> set[str]:
    """The requests stay, so that their names cannot be asked for again. Return the invitations."""
    invitations, pool = set(), await Pool.read(transaction.api, namespace)
    for body in await _find(transaction.api, namespace, wanted):
        request = HostRequest.model_validate(body)
        if request.decision == APPROVED or _has_its_host(request, pool):
            name = request.key.name
            raise SluiceError(f"{name} was approved. Run `sluice host remove {name}`.")
        request.set_condition(APPROVED, False, _DENIED, "The admin has denied it.")
        await transaction.set_status(HostRequest.KIND, body, request.status.to_json())
        invitations.add(request.spec.invitation)
    return invitations


async def _find(api: Client, namespace: str, wanted: Sequence[str]) -> list[Json]:
    found = await read(api, namespace)
    if missing := [name for name in wanted if name not in found]:
        raise SluiceError(
            f"{missing[0][:80]!r} has not asked; `sluice host requests` shows who has."
        )
    return [found[name] for name in wanted]


async def _key_secrets(api: Client, namespace: str) -> dict[str, str | None]:
    """By invitation: the Secret whose key the machines were told to let in."""
    return {
        Key.of(body).name: body["metadata"]
        .get("annotations", {})
        .get(names.INVITATION_KEY_ANNOTATION)
        for body in await api.items(kinds.SERVICE_ACCOUNT, namespace)
    }


def _has_its_host(request: HostRequest, pool: Pool) -> bool:
    """From an earlier approval, which may have been cut short."""
    host, asked = pool.hosts.get(request.key.name), request.spec
    if host is None or host.deleting or request.decision == _DENIED:
        return False
    if not host.held and request.decision is None:
        return False
    spec = host.spec
    return (spec.address, spec.port, spec.host_key) == (asked.address, asked.port, asked.host_key)


def _entry_of(request: HostRequest, pool: Pool) -> Entry:
    name, spec = request.key.name, request.spec
    if request.decision:
        raise SluiceError(
            f"It was {request.decision.lower()} before. To start over, invite it again."
        )
    if fingerprint(request) is None:
        raise SluiceError("Its host key is not a key. Deny it.")
    entry = entries.entry(spec.address, spec.port, spec.user, alias=entries.host_name(name))
    if entries.is_local(entry.address):
        raise SluiceError(f"For the manager, {entry.address} is not that machine. Deny it.")
    if host := pool.hosts.get(name) or pool.at(entry.address, entry.port):
        raise SluiceError(
            f"Host {host.key.name} has that name or address. Deny it, or remove that Host first."
        )
    return entry

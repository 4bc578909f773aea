"""Invites machines to ask to join: a short-lived token that can make only the named requests.

An invitation is a ServiceAccount with a Role of its own. RBAC cannot limit a plain create to some
names, but it can limit a server-side apply, so that is how a machine asks.
"""

import dataclasses
import inspect
import os
import pathlib
import pprint
import secrets
import time
from collections.abc import Sequence

from sluice.core import clock, names
from sluice.core.errors import SluiceError
from sluice.core.kube.client import ApiError, Client
from sluice.core.resources import kinds
from sluice.core.resources.joining import HostRequest
from sluice.core.resources.kinds import Json, Key, Kind
from sluice.registration import adding, entries, join, pools
from sluice.registration.pools import Pool, PoolKey
from sluice.registration.transactions import Transaction

# The admission policy of this name, which the manager installs, knows the tokens by the prefix.
POLICY = "host-requests.sluice.dev"
ACCOUNT_PREFIX = "sluice-join-"
# The API server issues no token for less.
MIN_SECONDS = 600
MAX_SECONDS = 86400

_RBAC = "rbac.authorization.k8s.io"
ROLE = Kind(_RBAC, "v1", "Role")
ROLE_BINDING = Kind(_RBAC, "v1", "RoleBinding")


@dataclasses.dataclass(frozen=True)
class Terms:
    names: Sequence[str]
    seconds: int
    # The account that the pool's key is to be authorized for.
    user: str
    # The API server as the machines reach it, and its authority unless that is a public one.
    server: str
    authority: str | None


async def invite(
    transaction: Transaction, pool: Pool, key: PoolKey, terms: Terms, file: pathlib.Path
) -> tuple[str, str]:
    """Write the program that the machines run. Return the invitation's name, and when it ends."""
    if not MIN_SECONDS <= terms.seconds <= MAX_SECONDS:
        raise SluiceError("An invitation lasts from 10 minutes to a day. Correct --ttl.")
    # A Role with no names would allow every name.
    assert terms.names
    for name in terms.names:
        if entries.host_name(name) in pool.hosts:
            raise SluiceError(f"Host {name} exists. Remove it first, or leave it out.")
    if os.path.lexists(file):
        raise SluiceError(f"{file} exists. Delete it, or pass another --output.")
    await require_policy(transaction.api, pool.namespace)
    spent = await _spent(transaction, pool, set(terms.names))
    await key.store(transaction)
    ends = clock.format_time(time.time() + terms.seconds)
    notes = {
        names.INVITATION_ENDS_ANNOTATION: ends,
        names.INVITATION_KEY_ANNOTATION: key.reference.name,
    }
    account = await _create_account(transaction, pool.namespace, terms.names, notes)
    if not transaction.dry_run:
        path = kinds.SERVICE_ACCOUNT.path(*account, "token")
        asked = {"spec": {"expirationSeconds": terms.seconds}}
        issued = (await transaction.api.request("POST", path, asked))["status"]
        ends = issued["expirationTimestamp"]
        invitation = {
            "version": join.VERSION,
            "name": account.name,
            "namespace": pool.namespace,
            "server": terms.server,
            "authority": terms.authority,
            "token": issued["token"],
            "expires": ends,
            "user": terms.user,
            "authorizedKey": key.public,
        }
        _write(transaction, file, program(invitation))
    # Last, as these cannot be put back.
    for kind, body in spent:
        await transaction.delete(kind, body)
    return account.name, ends


def program(invitation: Json) -> str:
    # On lines of its own, as a traceback quotes the lines that it passes through.
    data = pprint.pformat(invitation, width=1 << 16)
    return f"{inspect.getsource(join)}\n\nINVITATION = {data}\nsys.exit(main(INVITATION))\n"


async def require_policy(api: Client, namespace: str) -> None:
    """It refuses this dry run. To read the policy would take a right beyond the namespace."""
    name = f"{ACCOUNT_PREFIX}probe"
    probe = {
        "apiVersion": HostRequest.KIND.api_version,
        "kind": HostRequest.KIND.name,
        "metadata": {"name": name},
        "spec": {"invitation": name, "address": "probe.invalid", "hostKey": "ssh-ed25519 AAAA"},
    }
    try:
        await api.request("POST", HostRequest.KIND.path(namespace), probe, query={"dryRun": "All"})
    except ApiError as error:
        if POLICY in str(error):
            return
        raise
    raise SluiceError(
        f"The admission policy {POLICY} is not in force, so a token could change its requests. "
        "Start or restart this release's manager, which installs it."
    )


async def _spent(
    transaction: Transaction, pool: Pool, invited: set[str]
) -> list[tuple[Kind, Json]]:
    """Decided requests, once no token could make them anew, and expired invitations."""
    api, spent, awaited = transaction.api, [], set()
    namespace, ends = pool.namespace, {}
    for body in await api.items(kinds.SERVICE_ACCOUNT, namespace):
        end = body["metadata"].get("annotations", {}).get(names.INVITATION_ENDS_ANNOTATION)
        if end and Key.of(body).name.startswith(ACCOUNT_PREFIX):
            ends[Key.of(body).name] = end, body
    any_live = any(end > clock.now() for end, _ in ends.values())
    for body in await pools.items(api, HostRequest.KIND, namespace):
        request = HostRequest.model_validate(body)
        name = request.key.name
        if request.decision is None:
            if name in invited:
                raise SluiceError(f"{name} has asked already. Run `sluice host approve` or `deny`.")
            awaited.add(request.spec.invitation)
        elif adding.is_unfinished(pool.hosts.get(name)):
            # `approve` needs the request to finish.
            continue
        elif name in invited or not any_live:
            spent.append((HostRequest.KIND, body))
    for name, (end, body) in ends.items():
        if end < clock.now() and name not in awaited:
            spent.append((kinds.SERVICE_ACCOUNT, body))
    return spent


async def _create_account(
    transaction: Transaction, namespace: str, invited: Sequence[str], notes: dict[str, str]
) -> Key:
    key = Key(namespace, ACCOUNT_PREFIX + secrets.token_hex(4))
    metadata = key._asdict() | {"annotations": notes}
    account = await transaction.create(
        kinds.SERVICE_ACCOUNT, {"metadata": metadata, "automountServiceAccountToken": False}
    )
    subject = {"kind": kinds.SERVICE_ACCOUNT.name, "name": key.name}
    owner = subject | {"apiVersion": "v1", "uid": account["metadata"]["uid"]}
    owned = {"metadata": key._asdict() | {"ownerReferences": [owner]}}
    rule = {
        "apiGroups": [HostRequest.KIND.group],
        "resources": [HostRequest.KIND.plural],
        "resourceNames": list(invited),
        "verbs": ["get", "create", "patch"],
    }
    await transaction.create(ROLE, owned | {"rules": [rule]})
    binding = {
        "roleRef": {"apiGroup": _RBAC, "kind": ROLE.name, "name": key.name},
        "subjects": [subject | {"namespace": namespace}],
    }
    # The API server checks a binding against its Role, which a dry run has not stored.
    await transaction.create(ROLE_BINDING, owned | binding, checked=False)
    return key


def _write(transaction: Transaction, file: pathlib.Path, text: str) -> None:
    async def undo() -> None:
        file.unlink(missing_ok=True)

    try:
        with open(file, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
            transaction.on_failure(str(file), undo)
            stream.write(text)
    except OSError as error:
        raise SluiceError(
            f"Cannot write {file}: {error.strerror}. Pass another --output."
        ) from None

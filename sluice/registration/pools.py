"""The pool that Hosts are added to: what is in it already, and the key that it logs in with."""

import base64
import dataclasses
import pathlib
from collections.abc import Iterable

from sluice.core.errors import SluiceError
from sluice.core.kube.client import Client, NotFound
from sluice.core.remote import logins
from sluice.core.resources import kinds
from sluice.core.resources.hosts import Host, KeySecretReference
from sluice.core.resources.kinds import Json, Key, Kind
from sluice.registration import entries
from sluice.registration.transactions import Transaction

_USUAL_SECRET = "pool-key"


@dataclasses.dataclass(frozen=True)
class PoolKey:
    reference: KeySecretReference
    private: str = dataclasses.field(repr=False)
    # The Secret to create, if there is none yet.
    secret: Json | None = dataclasses.field(repr=False)

    @property
    def public(self) -> str:
        key = logins.load_private_key(self.private)
        return f"{key.get_name()} {key.get_base64()}"

    async def store(self, transaction: Transaction) -> None:
        if not self.secret:
            return
        namespace = Key.of(self.secret).namespace

        async def require_unused() -> None:
            for name, host in (await Pool.read(transaction.api, namespace)).hosts.items():
                gone = host.deleting and not host.spec.claim
                if host.spec.ssh_key_secret_ref.name == self.reference.name and not gone:
                    raise SluiceError(f"Host {name} needs it")

        await transaction.create(kinds.SECRET, self.secret, before_undo=require_unused)


class Pool:
    def __init__(self, namespace: str, hosts: Iterable[Host]) -> None:
        self.namespace = namespace
        self.hosts = {host.key.name: host for host in hosts}
        self._by_endpoint: dict[tuple[str, int], Host] = {}
        self._by_hostname: dict[str, Host] = {}
        for host in self.hosts.values():
            # Its address, if it has had one, may be another machine's by now.
            if host.spec.instance and (host.down or not host.spec.address):
                continue
            facts = host.status.facts
            for address in (host.spec.address.lower(), *(facts.addresses if facts else ())):
                self._by_endpoint[address, host.spec.port] = host
            if facts:
                self._by_hostname[facts.hostname.lower()] = host

    @classmethod
    async def read(cls, api: Client, namespace: str) -> "Pool":
        return cls(namespace, map(Host.model_validate, await items(api, Host.KIND, namespace)))

    def at(self, address: str, port: int) -> Host | None:
        return self._by_endpoint.get((address.lower(), port))

    def called(self, hostname: str) -> Host | None:
        return self._by_hostname.get(hostname.lower())

    async def key(self, api: Client, name: str | None, identity: pathlib.Path | None) -> PoolKey:
        """An existing Secret is never changed, as other Hosts may depend on it."""
        reference = self._reference(name)
        key = Key(self.namespace, reference.name)
        data, given = await api.read_secret(key), _read_identity(identity) if identity else None
        if data is None:
            if given is None:
                raise SluiceError(
                    f"There is no Secret {key}. Name the one with the SSH key by --key-secret, or "
                    "pass --identity FILE to store a private key in it."
                )
            content = {reference.key: base64.b64encode(given.encode()).decode()}
            secret = {"metadata": key._asdict(), "type": "kubernetes.io/ssh-auth", "data": content}
            return PoolKey(reference, given, secret)
        if reference.key not in data:
            raise SluiceError(f"Secret {key} has no {reference.key}. Pass another --key-secret.")
        stored = PoolKey(reference, logins.tidy_key(data[reference.key]), None)
        if stored.public != PoolKey(reference, given or stored.private, None).public:
            raise SluiceError(
                f"Secret {key} holds another key than {identity}. Leave out --identity, or name "
                "a new Secret with --key-secret."
            )
        return stored

    def _reference(self, name: str | None) -> KeySecretReference:
        used = {
            h.spec.ssh_key_secret_ref.name: h.spec.ssh_key_secret_ref for h in self.hosts.values()
        }
        if name is None and len(used) > 1:
            raise SluiceError(
                f"The Hosts use several keys ({', '.join(sorted(used))}). Choose with --key-secret."
            )
        name = name or next(iter(used), _USUAL_SECRET)
        try:
            return used.get(name) or KeySecretReference(name=name)
        except ValueError:
            raise SluiceError(f"{name!r} cannot be a Secret's name. Use a-z, 0-9 and -.") from None


async def items(api: Client, kind: Kind, namespace: str) -> list[Json]:
    try:
        return await api.items(kind, namespace)
    except NotFound:
        raise SluiceError(
            f"The cluster has no {kind.name} kind. Run `kubectl apply -k config`."
        ) from None


def _read_identity(file: pathlib.Path) -> str:
    text = logins.tidy_key(entries.read_text(file).encode())
    try:
        logins.load_private_key(text)
    except logins.SshError:
        raise SluiceError(
            f"{file} is not a private key without a passphrase. Make one with "
            "`ssh-keygen -t ed25519 -N '' -f FILE`."
        ) from None
    return text

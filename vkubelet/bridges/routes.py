"""The ways to a bridge: a port with mutual TLS, a login by keys, or a person's login."""

import contextlib
import dataclasses
import time
from collections.abc import AsyncIterator

from sluice.core.control.reconciling import Problem
from sluice.core.errors import SluiceError
from sluice.core.kube.client import Client as Api
from sluice.core.remote import logins
from sluice.core.resources.bridges import Person, SlurmBridge, SshAccess
from sluice.core.resources.kinds import Key
from slurm_bridge.protocol.client import BridgeError, Client, Identity
from vkubelet.attaching import keys, tunnels
from vkubelet.attaching.carrying import Arrivals

_RETRY_SECONDS = 5
# Sites ban an address that keeps failing to log in.
_LONGEST_DELAY, _REFUSED_DELAY = 15, 300
_RENEWAL_SECONDS = 2


class LoginNeeded(BridgeError):
    """Only a person can mend this, and the message says how."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message.rstrip("."))
        self.reason = reason


@dataclasses.dataclass(frozen=True)
class TlsRoute:
    host: str
    port: int
    identity: Identity

    def delay(self, failures: int, error: Exception) -> float:
        return 0.5

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Client]:
        client = Client(self.host, self.identity, self.port)
        try:
            yield client
        finally:
            await client.close()


@dataclasses.dataclass
class KeyRoute:
    """It reads the Secret for each login, so a renewal is used at once, and cuts no session."""

    access: SshAccess
    folder: str
    secret: Key
    api: Api = dataclasses.field(compare=False)
    # The keys that the site has refused, until when they are not tried again, and its answer.
    _refused: tuple[list[keys.Hop], float, logins.SshError] | None = dataclasses.field(
        default=None, compare=False
    )

    @property
    def host(self) -> str:
        return (self.access.hops or [])[-1].address

    def delay(self, failures: int, error: Exception) -> float:
        waits = isinstance(error, LoginNeeded)
        return _RENEWAL_SECONDS if waits else min(2**failures, _LONGEST_DELAY)

    async def hops(self) -> list[keys.Hop]:
        places = self.access.hops or []
        data = await _secret(self.api, self.secret, [x.key_entry for x in places], "KeyMissing")
        found = []
        for place in places:
            entries = place.key_entry, place.key_entry + keys.CERTIFICATE_SUFFIX
            key = keys.Key(*(logins.tidy_key(data.get(entry, b"")) for entry in entries))
            try:
                keys.require_usable(key)
            except logins.SshError as error:
                renewal = f"Renew {' and '.join(entries)} in Secret {self.secret}"
                advice = f"{renewal}, or run `sluice attach --unattended` again."
                raise Problem(error.reason, f"{str(error).rstrip('.')}. {advice}") from None
            if not keys.is_pinned(place):
                advice = "Give it a hostKey or hostAuthorities."
                raise Problem("HostKeyMissing", f"Nothing vouches for {place.address}. {advice}")
            found.append(keys.Hop(place, (key,)))
        return found

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Client]:
        try:
            hops = await self.hops()
            if self._refused and self._refused[0] == hops and time.monotonic() < self._refused[1]:
                raise LoginNeeded(self._refused[2].reason, str(self._refused[2]))
            async with (
                keys.shell(hops) as shell,
                tunnels.to_bridge(shell, self.access, self.folder) as client,
            ):
                yield client
        except Problem as problem:
            raise LoginNeeded(problem.reason, problem.message) from None
        except logins.SshError as error:
            if error.reason not in ("AuthenticationFailed", "HostKeyChanged"):
                raise BridgeError(str(error)) from None
            self._refused = hops, time.monotonic() + _REFUSED_DELAY, error
            raise LoginNeeded(error.reason, str(error)) from None
        except SluiceError as error:
            raise BridgeError(str(error).rstrip(".")) from None


@dataclasses.dataclass
class PersonRoute:
    access: SshAccess
    folder: str
    bridge: Key
    person: Person
    arrivals: Arrivals = dataclasses.field(compare=False)
    _patience: float = dataclasses.field(default=_RETRY_SECONDS, compare=False)

    @property
    def host(self) -> str:
        return self.person.login

    def delay(self, failures: int, error: Exception) -> float:
        return 0

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Client]:
        async with self.arrivals.take(self.bridge, self._patience) as shell:
            if shell is None:
                raise login_needed(self.person)
            # The command pauses after a bridge that could not start, and the cause is to stand.
            self._patience = _LONGEST_DELAY
            try:
                async with tunnels.to_bridge(shell, self.access, self.folder) as client:
                    self._patience = _RETRY_SECONDS
                    yield client
            except SluiceError as error:
                raise BridgeError(f"{error}. `sluice attach` shows what it has said") from None


def login_needed(person: Person) -> LoginNeeded:
    remedy = f"{person.name} must run `{person.command}`"
    return LoginNeeded("LoginNeeded", f"Nobody is logged in as {person.login}. {remedy}")


Route = TlsRoute | KeyRoute | PersonRoute


async def of(api: Api, bridge: SlurmBridge, owner: str, arrivals: Arrivals) -> list[Route]:
    spec = bridge.spec
    if access := spec.ssh:
        folder = tunnels.folder_of(bridge.key, owner)
        if access.person:
            return [PersonRoute(access, folder, bridge.key, access.person, arrivals)]
        assert access.key_secret_ref, "the API server has checked this"
        return [KeyRoute(access, folder, bridge.key.sibling(access.key_secret_ref.name), api)]
    assert spec.tls_secret_ref and spec.endpoints, "the API server has checked this"
    entries = ["ca.crt", "tls.crt", "tls.key"]
    secret = bridge.key.sibling(spec.tls_secret_ref.name)
    data = await _secret(api, secret, entries, "CertificateMissing")
    return [TlsRoute(item.host, item.port, Identity.from_secret(data)) for item in spec.endpoints]


async def _secret(api: Api, secret: Key, entries: list[str], reason: str) -> dict[str, bytes]:
    data = await api.read_secret(secret) or {}
    if missing := sorted(set(entries) - data.keys()):
        message = f"There is no Secret {secret.name} with {', '.join(missing)}. Create it."
        raise Problem(reason, message, retry=_RETRY_SECONDS)
    return data

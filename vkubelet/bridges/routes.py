"""The ways to a bridge: a port with mutual TLS, or an SSH login."""

import contextlib
import dataclasses
from collections.abc import AsyncIterator

from sluice.core.control.reconciling import Problem
from sluice.core.kube.client import Client as Api
from sluice.core.remote import logins
from sluice.core.resources.bridges import SlurmBridge
from slurm_bridge.protocol.client import Client, Identity
from vkubelet.attaching.tunnels import SshRoute

_RETRY_SECONDS = 5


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


Route = TlsRoute | SshRoute


async def of(api: Api, bridge: SlurmBridge, owner: str) -> list[Route]:
    spec = bridge.spec
    if access := spec.ssh:
        entries = [hop.key_entry for hop in access.hops]
        data = await _secret(api, bridge, access.key_secret_ref.name, entries, "KeyMissing")
        hops = tuple(
            logins.Hop(
                h.address, h.port, h.user, (logins.tidy_key(data[h.key_entry]),), (h.host_key,)
            )
            for h in access.hops
        )
        # Not by the uid, so that a SlurmBridge that is made again finds its pods' records.
        name = f"{bridge.key.namespace}.{bridge.key.name}.{owner[:8]}"
        limits = (access.backend, access.squeue_seconds, access.cluster)
        return [SshRoute(hops, access.python, access.requests_per_minute, name, *limits)]
    assert spec.tls_secret_ref and spec.endpoints, "the API server has checked this"
    entries = ["ca.crt", "tls.crt", "tls.key"]
    data = await _secret(api, bridge, spec.tls_secret_ref.name, entries, "CertificateMissing")
    return [TlsRoute(item.host, item.port, Identity.from_secret(data)) for item in spec.endpoints]


async def _secret(
    api: Api, bridge: SlurmBridge, name: str, entries: list[str], reason: str
) -> dict[str, bytes]:
    data = await api.read_secret(bridge.key.sibling(name)) or {}
    if missing := sorted(set(entries) - data.keys()):
        message = f"There is no Secret {name} with {', '.join(missing)}. Create it."
        raise Problem(reason, message, retry=_RETRY_SECONDS)
    return data

"""The Secrets of a Slurm Cluster: its keys, the bridge's client certificate, and the kubeconfig."""

import base64
import dataclasses
import hashlib
import os
import pathlib
import time
from collections.abc import Mapping

from sluice.agent.slurm_setup import paths
from sluice.core import clock, names, pki
from sluice.core.control.reconciling import Problem, without_finalizer
from sluice.core.kube import kubeconfigs
from sluice.core.kube.client import Client, secret_data
from sluice.core.resources import kinds
from sluice.core.resources.controlplane import SlurmControlPlane
from sluice.core.resources.kinds import Json, Key
from slurm_bridge.protocol import wellknown
from slurm_bridge.protocol.client import Identity

_NODE_ACCESS = "sluice-node-access"
_TOKEN_SECONDS = 7 * 86400
_RENEW_AFTER = "sluice.dev/renew-after"
_ISSUED_TO = "sluice.dev/service-account-uid"
# Beside ca.crt, which never changes: a later certificate that every controller has, and one that
# only new controllers have.
_CURRENT, _NEXT = "current.crt", "next.crt"


@dataclasses.dataclass(frozen=True)
class Keys:
    munge: bytes = dataclasses.field(repr=False)
    # What clients trust. No controller's certificate ends sooner, so its end is the one to watch.
    authority: pki.KeyPair
    # The authority's first certificate, and one that is on its way to the controllers.
    first: str = ""
    upcoming: str = ""

    @classmethod
    def from_secret(cls, data: Mapping[str, bytes]) -> "Keys":
        first, upcoming = data["ca.crt"], data.get(_NEXT, b"")
        authority = pki.KeyPair(data.get(_CURRENT, first).decode(), data["ca.key"].decode())
        return cls(data["munge.key"], authority, first.decode(), upcoming.decode())

    @property
    def newest(self) -> pki.KeyPair:
        """The authority, as a new controller gets it."""
        return pki.KeyPair(self.upcoming or self.authority.certificate, self.authority.key)

    @property
    def renewal(self) -> str:
        """Changes each time that the authority is prolonged, and is empty before."""
        return "" if self.newest.certificate == self.first else _digest(self.newest.certificate)

    def state_folder(self, cluster: Key, state_dir: str | None) -> str:
        """Named after the keys, so that a new cluster of an old name gets no old queue."""
        digest = _digest(self.first or self.authority.certificate)
        return f"{state_dir}/{cluster.name}-{digest}" if state_dir else paths.LOCAL_STATE

    def identity(self, name: str) -> Identity:
        pair = pki.issue(self.authority, name)
        pems = (self.authority.certificate, pair.certificate, pair.key)
        return Identity(*(pem.encode() for pem in pems))


def keys_secret(cluster: Key) -> Key:
    return cluster.sibling(f"{cluster.name}-slurm-keys")


def bridge_secret(cluster: Key) -> Key:
    return cluster.sibling(f"{cluster.name}-slurm-bridge")


def kubeconfig_secret(cluster: Key) -> Key:
    return cluster.sibling(f"{cluster.name}-kubeconfig")


def secret_body(key: Key, cluster: Key, owner: Json, data: Mapping[str, bytes]) -> Json:
    return {
        "type": names.CLUSTER_SECRET_TYPE,
        "metadata": {
            **key._asdict(),
            "labels": {names.CLUSTER_NAME_LABEL: cluster.name},
            "ownerReferences": [owner],
        },
        "data": {name: base64.b64encode(value).decode() for name, value in data.items()},
    }


class KeyStore:
    def __init__(self, api: Client, plane: SlurmControlPlane, cluster: Key) -> None:
        self._api = api
        self._cluster = cluster
        self._owner = plane.reference(controller=True)

    async def ensure_keys(self, *, in_use: bool) -> Keys:
        key = keys_secret(self._cluster)
        data = await self._api.read_secret(key)
        if data is None and in_use:
            message = f"Secret {key.name} is gone, but Machines use its keys. Restore it."
            raise Problem("KeysLost", message, retry=10)
        if data is None:
            authority = pki.new_authority(f"sluice {self._cluster}")
            pems = {"ca.crt": authority.certificate.encode(), "ca.key": authority.key.encode()}
            data = {"munge.key": os.urandom(128), **pems}
            body = secret_body(key, self._cluster, self._owner, data)
            # Draining needs the keys, even while the garbage collector deletes the Cluster's parts.
            body["metadata"]["finalizers"] = [names.FINALIZER]
            await self._api.create(kinds.SECRET, body)
        return Keys.from_secret(data)

    async def renew_authority(self, keys: Keys, *, rolled_out: bool) -> Keys:
        """Prolong it at half of its life. Clients follow once every controller is up to date."""
        change: Json
        if keys.upcoming and rolled_out:
            change = {_CURRENT: _encoded(keys.upcoming), _NEXT: None}
        elif pki.past_half_life(keys.newest.certificate):
            change = {_NEXT: _encoded(pki.prolong(keys.authority).certificate)}
        else:
            return keys
        secret = await self._api.patch(kinds.SECRET, keys_secret(self._cluster), {"data": change})
        return Keys.from_secret(secret_data(secret))

    async def release_keys(self) -> None:
        key = keys_secret(self._cluster)
        if secret := await self._api.find(kinds.SECRET, key):
            patch = without_finalizer(secret["metadata"].get("finalizers", []))
            await self._api.patch(kinds.SECRET, key, patch)

    async def ensure_bridge_certificate(self, keys: Keys, bridge: Json | None = None) -> None:
        """It belongs to the SlurmBridge, once there is one to refer to."""
        key, owner = bridge_secret(self._cluster), bridge or self._owner
        secret = await self._api.find(kinds.SECRET, key) or {}
        data = secret_data(secret)
        trusts = data.get("ca.crt") == keys.authority.certificate.encode()
        if not trusts or pki.past_half_life(data["tls.crt"].decode()):
            new = keys.identity(wellknown.VKUBELET)
            data = {"ca.crt": new.ca, "tls.crt": new.certificate, "tls.key": new.key}
            body = secret_body(key, self._cluster, owner, data)
            secret = await self._api.apply(kinds.SECRET, body)
        if secret["metadata"].get("ownerReferences") != [owner]:
            await self._api.patch(kinds.SECRET, key, {"metadata": {"ownerReferences": [owner]}})

    async def ensure_kubeconfig(self, system_namespace: str) -> None:
        """Point Cluster API at the management cluster, where the virtual Nodes are."""
        key = kubeconfig_secret(self._cluster)
        credentials = self._api.credentials
        ca = pathlib.Path(credentials.ca_file).read_text() if credentials.ca_file else ""
        secret = await self._api.find(kinds.SECRET, key)
        account = await self._api.get(kinds.SERVICE_ACCOUNT, Key(system_namespace, _NODE_ACCESS))
        holder = account["metadata"]["uid"]
        if secret and _is_current(secret, credentials.server, ca, holder):
            return
        path = kinds.SERVICE_ACCOUNT.path(system_namespace, _NODE_ACCESS, "token")
        request = {"spec": {"expirationSeconds": _TOKEN_SECONDS}}
        issued = (await self._api.request("POST", path, request))["status"]
        text = kubeconfigs.render(self._cluster.name, credentials.server, ca, issued["token"])
        body = secret_body(key, self._cluster, self._owner, {"value": text.encode()})
        half_life = (time.time() + clock.parse_time(issued["expirationTimestamp"])) / 2
        notes = {_RENEW_AFTER: clock.format_time(half_life), _ISSUED_TO: holder}
        body["metadata"]["annotations"] = notes
        await self._api.apply(kinds.SECRET, body)


def _digest(certificate: str) -> str:
    return hashlib.sha256(certificate.encode()).hexdigest()[:8]


def _encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _is_current(secret: Json, server: str, ca: str, holder: str) -> bool:
    """A token ends with its service account, which `clusterctl upgrade` and `move` replace."""
    notes = secret["metadata"].get("annotations", {})
    text = secret_data(secret).get("value", b"")
    ours = server.encode() in text and base64.b64encode(ca.encode()) in text
    return ours and notes.get(_ISSUED_TO) == holder and clock.now() < notes.get(_RENEW_AFTER, "")

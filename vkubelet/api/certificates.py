"""The kubelet port's certificate: the admin's files, or one that the cluster signs."""

import asyncio
import base64
import dataclasses
import logging
import pathlib
import re
import ssl
import tempfile
import time

from sluice.core import pki
from sluice.core.errors import SluiceError
from sluice.core.kube.client import ApiError, Client
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key
from slurm_bridge import durable

# The signer insists on a node's name and group. The certificate cannot log in: it only serves.
# config/approval.yaml lets the virtual kubelet approve no request but one with this subject.
SUBJECT = ("system:node:sluice-vkubelet", "system:nodes")
_CLIENT_AUTHORITY = Key("kube-system", "extension-apiserver-authentication")
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----\s*")
_APPROVED = {"type": "Approved", "status": "True", "reason": "OwnAddress"}
_CHECK_SECONDS = 60
_RETRY_SECONDS = 5
# A new pod's approval is refused until its kubelet has reported its address.
_QUIET_SECONDS = 10
log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Listener:
    address: str
    port: int
    certificate: pathlib.Path | None = None
    key: pathlib.Path | None = None
    folder: pathlib.Path | None = None


class Certificates:
    def __init__(self, api: Client, listener: Listener) -> None:
        self._api, self._listener = api, listener
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # Of the certificate in use, or 0 while that is the self-signed one.
        self.ends = 0.0
        # The certificate in use, with no key.
        self.served, self.changed = "", asyncio.Event()
        self._kept = listener.folder / f"{listener.address}.pem" if listener.folder else None
        self._signed = self._kept.read_text() if self._kept and self._kept.exists() else ""

    def load(self) -> None:
        """Until the cluster has signed, the certificate is self-signed, as a kubelet's would be."""
        try:
            if self._listener.certificate:
                self._use(self._given())
            elif self._signed:
                self._use(self._signed)
            else:
                authority = pki.new_authority("vkubelet")
                pair = pki.issue(authority, "vkubelet", serves=[self._listener.address])
                self._use(pair.certificate + pair.key)
                self.ends = 0
        except (OSError, ValueError) as error:
            where = self._listener.certificate or self._kept
            raise SluiceError(
                f"{where} and its key are not a matching pair in PEM: {error}"
            ) from None

    async def keep_fresh(self) -> None:
        while True:
            try:
                if self._listener.certificate:
                    self._use(self._given())
                elif not self._signed or pki.past_half_life(self._signed):
                    await self._renew()
                await self.trust_clients()
            except (ApiError, OSError, ValueError) as error:
                log.warning("Could not refresh the kubelet port's certificates: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                await asyncio.sleep(_CHECK_SECONDS)

    def _given(self) -> str:
        files = filter(None, (self._listener.certificate, self._listener.key))
        return "\n".join(file.read_text(encoding="utf-8-sig") for file in files)

    def _use(self, pem: str) -> None:
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(pem)
            file.flush()
            # Tried first, as a pair that is half replaced would spoil the live context.
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(file.name)
            self.context.load_cert_chain(file.name)
        self.ends = pki.ends(pem.encode())
        if (served := "".join(_CERTIFICATE.findall(pem))) != self.served:
            self.served = served
            self.changed.set()

    async def trust_clients(self) -> None:
        authority = (await self._api.get(kinds.CONFIG_MAP, _CLIENT_AUTHORITY))["data"]
        if "client-ca-file" in authority:
            self.context.load_verify_locations(cadata=authority["client-ca-file"])
            self.context.verify_mode = ssl.CERT_OPTIONAL

    async def _renew(self) -> None:
        request, key = pki.request(*SUBJECT, [self._listener.address])
        spec = {
            "request": base64.b64encode(request.encode()).decode(),
            "signerName": "kubernetes.io/kubelet-serving",
            "usages": ["digital signature", "server auth"],
        }
        metadata = {"generateName": "sluice-vkubelet-"}
        body = await self._api.create(kinds.SIGNING_REQUEST, {"metadata": metadata, "spec": spec})
        name, delay, told = Key.of(body), 0.2, ""
        quiet_until = time.monotonic() + _QUIET_SECONDS
        while "certificate" not in body.get("status", {}):
            obstacle = await self._approve(body)
            if obstacle not in ("", told) and time.monotonic() > quiet_until:
                log.warning(
                    "The API server cannot verify us, as request %s %s", name.name, obstacle
                )
                told = obstacle
            await asyncio.sleep(delay := min(delay * 1.1, 10))
            body = await self._api.get(kinds.SIGNING_REQUEST, name)
        self._signed = base64.b64decode(body["status"]["certificate"]).decode() + key
        self._use(self._signed)
        if self._kept:
            durable.write(self._kept, self._signed)
        log.info("The kubelet port has its certificate")

    async def _approve(self, request: Json) -> str:
        """Return what keeps the request from being signed, if anything does."""
        conditions = request.get("status", {}).get("conditions", [])
        for item in conditions:
            if item["type"] in ("Denied", "Failed"):
                return f"is {item['type']} ({item.get('message', '')}). Delete it to ask again"
        if conditions:
            return "is approved, but the cluster does not sign kubelets' serving certificates"
        patch = {"status": {"conditions": [_APPROVED]}}
        try:
            await self._api.patch(
                kinds.SIGNING_REQUEST, Key.of(request), patch, subresource="approval"
            )
        except ApiError as error:
            return f"could not be approved ({error}). Use `kubectl certificate approve`"
        return ""

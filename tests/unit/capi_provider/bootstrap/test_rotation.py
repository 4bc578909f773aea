"""Certificates and tokens are replaced before they end."""

import asyncio
import base64
import datetime
import ssl
import types

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from capi_provider.bootstrap import keys
from sluice.core import pki
from sluice.core.resources import kinds
from sluice.core.resources.controlplane import SlurmControlPlane
from sluice.core.resources.kinds import Key
from tests.unit import builders
from tests.unit.fake_api import FakeApi
from vkubelet.api import certificates

ADDRESS = "127.0.0.1"


class FakeSigner:
    """An API server that signs each request at once, for the next of these lifetimes."""

    def __init__(self, *minutes_left):
        self.authority, self._left = pki.new_authority("cluster"), iter(minutes_left)
        self.serials = []

    async def get(self, kind, key):
        assert kind == kinds.CONFIG_MAP
        return {"data": {}}

    async def create(self, kind, body):
        request = x509.load_pem_x509_csr(base64.b64decode(body["spec"]["request"]))
        issuer = x509.load_pem_x509_certificate(self.authority.certificate.encode())
        signer = serialization.load_pem_private_key(self.authority.key.encode(), None)
        now, minute = datetime.datetime.now(datetime.UTC), datetime.timedelta(minutes=1)
        self.serials.append(len(self.serials) + 1)
        signed = x509.CertificateBuilder(
            issuer.subject,
            request.subject,
            request.public_key(),
            self.serials[-1],
            now - 60 * minute,
            now + next(self._left) * minute,
            list(request.extensions),
        ).sign(signer, hashes.SHA256())
        pem = base64.b64encode(signed.public_bytes(serialization.Encoding.PEM))
        return {"metadata": {"name": "request"}, "status": {"certificate": pem}}


async def test_the_kubelet_port_serves_a_new_certificate_with_no_restart(monkeypatch):
    monkeypatch.setattr(certificates, "_CHECK_SECONDS", 0)
    api = FakeSigner(10, 600)
    served = certificates.Certificates(api, certificates.Listener(ADDRESS, 0))
    served.load()
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trust.load_verify_locations(cadata=api.authority.certificate)
    async with await asyncio.start_server(lambda _, w: w.close(), ADDRESS, ssl=served.context) as s:
        renewing = asyncio.create_task(served.keep_fresh())
        for _ in range(10):
            await asyncio.sleep(0)
        renewing.cancel()
        _, link = await asyncio.open_connection(*s.sockets[0].getsockname(), ssl=trust)
        serial = link.get_extra_info("peercert")["serialNumber"]
        link.close()
    assert api.serials == [1, 2] and int(serial) == 2


@pytest.mark.parametrize("change", ["none", "half of its life", "upgrade", "move"])
async def test_cluster_apis_token_is_replaced_when_it_is_old_or_its_account_is_gone(change):
    api, account = FakeApi(), {"metadata": {"name": "sluice-node-access"}}
    api.credentials = types.SimpleNamespace(server="https://here", ca_file=None)
    api.put("serviceaccounts", account)
    plane = SlurmControlPlane(metadata={"name": "hpc"}, spec=builders.plane_spec())
    key_store = keys.KeyStore(api, plane, Key("default", "hpc"))
    await key_store.ensure_kubeconfig("default")
    if change == "half of its life":
        notes = api.objects["secrets", "hpc-kubeconfig"]["metadata"]["annotations"]
        notes["sluice.dev/renew-after"] = "2020-01-01T00:00:00Z"
    elif change == "upgrade":
        api.put("serviceaccounts", account)
    elif change == "move":
        api.credentials = types.SimpleNamespace(server="https://there", ca_file=None)
    await key_store.ensure_kubeconfig("default")
    assert api.tokens == (1 if change == "none" else 2)

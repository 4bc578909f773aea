import logging
import ssl

import pytest

from sluice.core import pki
from tests.unit.vkubelet.api.streaming.fakes import FakeKubelet


@pytest.fixture
async def kubelet(caplog):
    fake = FakeKubelet()
    async with fake.stack:
        await fake.listen()
        yield fake
    assert not [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]


@pytest.fixture(params=["plain", "tls"])
async def context(request, kubelet, tmp_path):
    """The client's TLS context. Pausing and closing work differently under TLS."""
    if request.param == "plain":
        return None
    authority = pki.new_authority("fake")
    pair = pki.issue(authority, "fake", serves=["127.0.0.1"])
    (tmp_path / "pair").write_text(pair.certificate + pair.key)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(tmp_path / "pair")
    await kubelet.listen(server)
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client.load_verify_locations(cadata=authority.certificate)
    return client

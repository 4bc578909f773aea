"""The drivers against fake BMCs on loopback. The end-to-end tests have independent emulators."""

import asyncio
import contextlib
import hashlib
import socket
import ssl
import uuid

import pydantic
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from capi_provider.hosts.power import bmcs, identity, ipmi
from capi_provider.hosts.power.drivers import Command, Endpoint, Login, PowerError, Reading
from sluice.core import pki
from sluice.core.resources.power import Power, Trust
from tests.unit import builders

LOGIN = Login("admin", "hunter2")
SYSTEM = "/redfish/v1/Systems/1"
AUTHORITY = pki.new_authority("bmc")
SERVER = pki.issue(AUTHORITY, "bmc", serves=["127.0.0.1"])
PIN = hashlib.sha256(ssl.PEM_cert_to_DER_cert(SERVER.certificate)).digest().hex(":").upper()


def driver(address, login=LOGIN, **tls):
    return bmcs.DRIVERS[address.partition(":")[0]](Endpoint(address, login, Trust(**tls)))


class FakeRedfish:
    def __init__(self):
        reset = {"target": "/reset", "ResetType@Redfish.AllowableValues": ["On", "PowerCycle"]}
        system = {"PowerState": "PoweringOff", "Actions": {"#ComputerSystem.Reset": reset}}
        self.pages = {"/redfish/v1/Systems": {"Members": [{"@odata.id": SYSTEM}]}, SYSTEM: system}
        self.requests, self.posts, self.redirects = 0, [], {}

    async def serve(self, request):
        self.requests += 1
        if request.headers["Authorization"] != "Basic YWRtaW46aHVudGVyMg==":
            return web.Response(status=401)
        if request.path in self.redirects:
            status, location = self.redirects[request.path]
            return web.Response(status=status, headers={"Location": location})
        if request.method == "POST":
            self.posts.append((request.path, await request.json()))
            return web.Response(status=204)
        page = self.pages.get(request.path, web.Response(status=404))
        return page if isinstance(page, web.Response) else web.json_response(page)


@pytest.fixture
async def bmc(tmp_path):
    fake, context = FakeRedfish(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    (tmp_path / "pair").write_text(SERVER.certificate + SERVER.key)
    context.load_cert_chain(tmp_path / "pair")
    runner = web.ServerRunner(web.Server(fake.serve))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    fake.address = f"redfish://127.0.0.1:{runner.addresses[0][1]}"
    yield fake
    await runner.cleanup()


@pytest.mark.parametrize(
    "tls",
    [
        {"ca": "\ufeff" + AUTHORITY.certificate.replace("\n", "\r\n")},
        {"fingerprint": PIN},
        {"insecure_skip_verify": True},
    ],
)
async def test_redfish_finds_the_only_system_and_uses_a_reset_that_it_allows(bmc, tls):
    assert await driver(bmc.address, **tls).read() == Reading(True)
    await driver(bmc.address + SYSTEM + "/", **tls).send(Command.CYCLE)
    assert bmc.posts == [("/reset", {"ResetType": "PowerCycle"})]


@pytest.mark.parametrize(
    "tls",
    [{}, {"ca": "text"}, {"ca": pki.new_authority("x").certificate}, {"fingerprint": "0" * 64}],
)
async def test_no_login_is_sent_to_a_certificate_that_is_not_trusted(bmc, tls):
    with pytest.raises(PowerError, match=r"spec\.power\.tls"):
        await driver(bmc.address, **tls).read()
    assert bmc.requests == 0


@pytest.mark.parametrize(
    ("path", "page", "cause"),
    [
        ("/redfish/v1/Systems", {"Members": [{}, {}]}, "not just one system"),
        ("/redfish/v1/Systems", {"Members": [{"@odata.id": "@127.0.0.1/"}]}, "no path"),
        (SYSTEM, {}, "no PowerState"),
        (SYSTEM, [], "no JSON object"),
        (SYSTEM, {"PowerState": "x" * (1 << 20)}, "at most 1 MiB"),
        (SYSTEM, 302, "no PowerState"),
        (SYSTEM, 404, "nothing at"),
    ],
)
async def test_an_odd_answer_is_explained_and_leads_nowhere_else(bmc, path, page, cause):
    elsewhere = {"Location": "/redfish/v1/Systems"}
    bmc.pages[path] = web.Response(status=page, headers=elsewhere) if page in (302, 404) else page
    with pytest.raises(PowerError, match=cause):
        await driver(bmc.address, fingerprint=PIN).read()


async def test_redirects_to_a_trailing_slash_are_followed_as_ilo_needs(bmc):
    origin = bmc.address.replace("redfish", "https")
    bmc.redirects = {path: (308, f"{origin}{path}/") for path in (*bmc.pages, "/reset")}
    bmc.pages = {f"{path}/": page for path, page in bmc.pages.items()}
    await driver(bmc.address, fingerprint=PIN).send(Command.ON)
    assert bmc.posts == [("/reset/", {"ResetType": "On"})]


@pytest.mark.parametrize("origin", ["https://localhost:{}", "http://127.0.0.1:{}", "https://[:{}"])
async def test_no_login_follows_a_redirect_to_another_origin(bmc, origin):
    bmc.redirects[SYSTEM] = 307, origin.format(bmc.address.rpartition(":")[2]) + SYSTEM + "/"
    with pytest.raises(PowerError, match="another address"):
        await driver(bmc.address + SYSTEM, fingerprint=PIN).read()
    assert bmc.requests == 1


async def test_redirects_end_and_never_repeat_a_reset_that_may_have_happened(bmc):
    bmc.redirects["/reset"] = 303, "/again"
    with pytest.raises(PowerError, match="status 303"):
        await driver(bmc.address, fingerprint=PIN).send(Command.CYCLE)
    bmc.redirects[SYSTEM] = 308, SYSTEM
    with pytest.raises(PowerError, match="status 308"):
        await driver(bmc.address, fingerprint=PIN).read()
    assert bmc.posts == []


async def test_a_uuid_in_supermicros_byte_order_is_the_machines_own(bmc):
    bmc.pages[SYSTEM]["UUID"] = "33221100-5544-7766-8899-AABBCCDDEEFF"
    host = builders.host("a", power={"address": bmc.address})
    host.status.facts.system_uuid = "00112233-4455-6677-8899-aabbccddeeff"
    assert identity.doubt(host, await driver(bmc.address, fingerprint=PIN).read(), []) is None


async def test_a_wrong_password_is_reported_and_not_shown(bmc):
    login = Login("admin", "s3cret")
    with pytest.raises(PowerError, match="refuses the login") as caught:
        await driver(bmc.address, login, fingerprint=PIN).read()
    assert "s3cret" not in f"{caught.value} {Endpoint(bmc.address, login)}"


def test_a_login_as_people_save_it_reads_like_a_clean_one():
    data = {"username": b"\xef\xbb\xbfadmin\r\n", "password": b"hunter2\n"}
    assert Login.read("bmc", data) == LOGIN
    with pytest.raises(PowerError, match="no Secret bmc"):
        Login.read("bmc", {"username": b"admin"})


async def test_a_magic_packet_is_six_marks_and_the_address_sixteen_times():
    with socket.socket(type=socket.SOCK_DGRAM) as card:
        card.bind(("127.0.0.1", 0))
        card.setblocking(False)
        address = f"wol://127.0.0.1:{card.getsockname()[1]}?mac=00-00-5E-00-53-01"
        await driver(address).send(Command.ON)
        packet = await asyncio.get_running_loop().sock_recv(card, 200)
    assert packet.hex() == "ff" * 6 + "00005e005301" * 16


@given(st.uuids())
def test_an_ipmi_guid_is_recognised_in_each_byte_order(known):
    for raw in (known.bytes, known.bytes_le, known.bytes[::-1]):
        assert known in map(uuid.UUID, ipmi.spellings(raw))


@given(st.sampled_from(sorted(bmcs.DRIVERS)), st.text("a0.:/[]?=mac-@", max_size=20))
def test_any_address_makes_a_driver_or_a_clear_error(scheme, rest):
    try:
        address = Power(address=f"{scheme}://{rest}").address
    except pydantic.ValidationError:
        return
    assert "@" not in address
    with contextlib.suppress(PowerError):
        driver(address)

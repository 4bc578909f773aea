"""The OpenStack driver against a fake. No test here reaches a real cloud."""

import base64
import ssl
import traceback

import pydantic
import pytest
from werkzeug.wrappers import Response

from sluice.core import pki
from sluice.core.resources.clouds import OpenStack
from sluice.sites.drivers import clouds, interface
from tests.unit.sluice.sites.clouds import fake_openstack, serving
from tests.unit.sluice.sites.clouds.serving import BOOT_DATA, OWNER, order

ONE, TWO, IMAGE = "aaaa1111", "bbbb2222", "debian-13"
CREATE, LIST = "POST /compute/v2.1/servers", "GET /compute/v2.1/servers/detail"
NETWORK = "11111111-2222-3333-4444-555555555555"


@pytest.fixture
def cloud():
    fake = fake_openstack.FakeOpenStack()
    fake.proxy = serving.FaultyProxy(fake.application)
    with serving.served(fake.proxy) as fake.url:
        yield fake


def connect(cloud, credentials=fake_openstack.APPLICATION, **settings):
    settings = OpenStack(auth_url=f"{cloud.url}/identity/v3/", **settings)
    return clouds.connect(settings, OWNER, credentials)


def tags(guest, owner=OWNER):
    return {"sluice:owner": owner, "sluice:instance": guest}


async def states(driver):
    return {guest.id: guest.state for guest in await driver.guests()}


async def failure(call):
    with pytest.raises(interface.DriverError) as caught:
        await call
    assert "s3cret" not in "".join(traceback.format_exception(caught.value))
    return caught.value


@pytest.mark.parametrize(
    ("way", "status"),
    [("Suspend", "SUSPENDED"), ("Stop", "SHUTOFF"), ("Shelve", "SHELVED_OFFLOADED")],
)
async def test_a_machine_is_made_once_sleeps_wakes_and_goes(cloud, way, status):
    driver = connect(cloud, suspend_by=way, network=NETWORK, security_groups=["ssh"])
    await driver.create(order(ONE, IMAGE))
    await driver.create(order(ONE, IMAGE))
    [server] = cloud.servers.values()
    request = server["request"]
    assert request["metadata"].items() >= tags(ONE).items()
    assert (request["flavorRef"], request["imageRef"]) == ("id-small", *cloud.images)
    assert request["networks"] == [{"uuid": NETWORK}]
    assert request["security_groups"] == [{"name": "ssh"}]
    assert base64.b64decode(request["user_data"]).decode() == BOOT_DATA
    await driver.suspend(ONE)
    await driver.suspend(ONE)
    assert (await states(driver), server["status"]) == ({ONE: "Suspended"}, status)
    await driver.resume(ONE)
    await driver.resume(ONE)
    assert await states(driver) == {ONE: "Running"}
    await driver.destroy(ONE)
    await driver.destroy(ONE)
    assert (cloud.servers, len(cloud.tokens)) == ({}, 1)


@pytest.mark.parametrize(
    ("status", "task", "state"),
    [
        ("BUILD", "scheduling", "Starting"),
        ("ACTIVE", "image_uploading", "Running"),
        ("MIGRATING", "migrating", "Running"),
        ("ACTIVE", "shelving_image_uploading", "Suspending"),
        ("SHELVED_OFFLOADED", "spawning", "Starting"),
        ("ERROR", None, "Failed"),
        ("ERROR", "deleting", "Destroying"),
    ],
)
async def test_a_task_counts_before_the_status(cloud, status, task, state):
    cloud.add_server(tags(ONE), status=status, **{"OS-EXT-STS:task_state": task})
    assert await states(connect(cloud)) == {ONE: state}


async def test_the_address_is_of_the_wanted_kind(cloud):
    cloud.add_server(tags(ONE))
    kinds = {"IPv4": "192.0.2.1", "IPv6": "2001:db8::1", "Floating": "198.51.100.1"}
    for kind, address in kinds.items():
        assert [guest.address for guest in await connect(cloud, address=kind).guests()] == [address]


async def test_only_its_own_machines_are_seen_or_touched_on_any_page(cloud):
    cloud.add_server(tags(TWO))
    for foreign in ({}, tags(ONE, "ffff9999"), {"sluice:instance": ONE}, {"sluice:owner": OWNER}):
        cloud.add_server(foreign)
    driver = connect(cloud)
    assert await states(driver) == {TWO: "Running"}
    await driver.destroy(ONE)
    await failure(driver.suspend(ONE))
    assert [server["status"] for server in cloud.servers.values()] == ["ACTIVE"] * 5


async def test_a_server_with_a_copy_of_a_machines_metadata_is_left_alone(cloud):
    driver = connect(cloud)
    await driver.create(order(ONE, IMAGE))
    [own] = cloud.servers.values()
    copy = cloud.add_server(dict(own["metadata"]))
    await driver.destroy(ONE)
    assert await states(driver) == {} and list(cloud.servers.values()) == [copy]


async def test_a_cell_that_is_down_is_not_taken_for_machines_that_are_gone(cloud):
    cloud.servers["x"] = {"id": "x", "status": "UNKNOWN"}
    assert "cannot tell the state" in str(await failure(connect(cloud).guests()))
    [request] = cloud.proxy.sent(LIST)
    assert (request.headers["OpenStack-API-Version"], request.query_string) == ("compute 2.69", b"")


async def test_a_lost_answer_and_a_late_request_leave_the_first_machine_alone(cloud):
    cloud.proxy.lost.add(CREATE)
    error = await failure(connect(cloud).create(order(ONE, IMAGE)))
    assert error.reason == interface.UNREACHABLE
    await connect(cloud).create(order(ONE, IMAGE))
    [first] = cloud.servers
    cloud.add_server(tags(ONE))
    assert [guest.address for guest in await connect(cloud).guests()] == ["192.0.2.1"]
    assert list(cloud.servers) == [first]


async def test_a_password_works_with_its_project_and_a_revoked_token_is_renewed(cloud):
    driver = connect(cloud, fake_openstack.PASSWORD, project="physics")
    await driver.create(order(ONE, IMAGE))
    cloud.tokens.clear()
    assert await states(driver) == {ONE: "Running"}
    wrong = connect(cloud, fake_openstack.PASSWORD, project="biology")
    assert (await failure(wrong.guests())).reason == interface.LOGIN_REFUSED
    with pytest.raises(interface.DriverError, match="needs a project"):
        connect(cloud, fake_openstack.PASSWORD)
    with pytest.raises(interface.DriverError, match="OS_APPLICATION_CREDENTIAL_ID"):
        connect(cloud, {})


@pytest.mark.parametrize(
    ("request_name", "status", "reason"),
    [
        ("POST /identity/v3/auth/tokens", 500, interface.FAILED),
        ("POST /identity/v3/auth/tokens", 200, interface.FAILED),
        (LIST, 200, interface.FAILED),
        (LIST, 406, interface.INVALID),
        (CREATE, 401, interface.LOGIN_REFUSED),
        (CREATE, 403, interface.LOGIN_REFUSED),
        (CREATE, 429, interface.FAILED),
        (CREATE, 500, interface.FAILED),
        (CREATE, 307, interface.FAILED),
    ],
)
async def test_a_refusal_has_a_reason(cloud, request_name, status, reason):
    headers = {"Location": f"{cloud.url}/elsewhere"}
    cloud.proxy.answers[request_name] = Response('{"s3cret": 1}', status, headers)
    assert (await failure(connect(cloud).create(order(ONE, IMAGE)))).reason == reason
    assert not cloud.servers and not cloud.proxy.sent("POST /elsewhere")


async def test_what_cannot_be_ordered_says_why(cloud):
    async def why(wanted, **settings):
        error = await failure(connect(cloud, **settings).create(wanted))
        return f"{error.reason}: {error}"

    assert "0 images called arch" in await why(order(ONE, "arch"))
    assert "no flavor huge" in await why(order(ONE, IMAGE, size="huge"))
    assert "security group" in await why(order(ONE, IMAGE), security_groups=["missing"])
    cloud.quota = 0
    full = await why(order(ONE, IMAGE))
    assert full.startswith(interface.NO_CAPACITY) and full == await why(order(ONE, IMAGE))
    cloud.regions.append("south")
    assert "Set the driver's region" in await why(order(ONE, IMAGE))
    assert await why(order(ONE, IMAGE), region="north") == full


@pytest.mark.parametrize("disk", [None, 40])
async def test_an_image_goes_with_its_snapshots_once_no_machine_comes_from_it(cloud, disk):
    driver = connect(cloud)
    cloud.add_image("by hand", **{"sluice:owner": OWNER, "sluice:label": "golden"})
    others = set(cloud.images)
    await driver.create(order(ONE, IMAGE, disk_gib=disk))
    await driver.capture(ONE, "golden")
    await driver.capture(ONE, "golden")
    [image] = await driver.images()
    assert (image.label, image.ready, len(cloud.snapshots)) == ("golden", True, bool(disk))
    await driver.create(order(TWO, image.reference, disk_gib=disk))
    first, second = (server["request"] for server in cloud.servers.values())
    volumes = first.get("block_device_mapping_v2", [])
    sizes = [it["volume_size"] for it in volumes if it["delete_on_termination"]]
    assert (sizes, second["imageRef"]) == ([disk] if disk else [], image.reference)
    assert not await driver.delete_image("golden")
    await driver.destroy(TWO)
    assert await driver.delete_image("golden") and await driver.delete_image("golden")
    assert (set(cloud.images), cloud.snapshots) == (others, set())


async def test_only_the_site_s_authority_is_trusted_and_no_login_goes_in_the_clear(tmp_path):
    fake, authority = fake_openstack.FakeOpenStack(), pki.new_authority("cloud")
    server = pki.issue(authority, "keystone", serves=["127.0.0.1"])
    (tmp_path / "tls.pem").write_text(server.certificate + server.key)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "tls.pem")
    with serving.served(fake.application, tls) as fake.url:
        for wrong in (None, pki.new_authority("other").certificate):
            error = await failure(connect(fake, certificate_authority=wrong).guests())
            assert "no trusted TLS" in str(error) and not fake.tokens
        pem = authority.certificate.replace("\n", "\r\n")
        assert await connect(fake, certificate_authority=f"\ufeff{pem}").guests() == []
        fake.origin = "http://127.0.0.2:1/"
        assert "no https" in str(await failure(connect(fake, certificate_authority=pem).guests()))
    with pytest.raises(interface.DriverError, match="as PEM"):
        connect(fake, certificate_authority="-----BEGIN CERTIFICATE-----")
    with pytest.raises(pydantic.ValidationError):
        OpenStack(auth_url="http://keystone.example")

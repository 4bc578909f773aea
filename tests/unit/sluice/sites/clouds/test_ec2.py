"""The EC2 driver against moto. No test here reaches a real cloud."""

import base64
import gzip
import os
import socket
import subprocess
import sys
import traceback

import pytest
from werkzeug.wrappers import Response

from sluice.core.resources.clouds import Ec2
from sluice.core.resources.instances import InstanceState
from sluice.sites.drivers import clouds, interface
from sluice.sites.drivers.clouds import ec2_api, transport
from tests.unit.sluice.sites.clouds import moto_cloud
from tests.unit.sluice.sites.clouds.serving import BOOT_DATA, OWNER, order

ONE, TWO = "aaaa1111", "bbbb2222"
NOTHING = "<DescribeInstancesResponse><reservationSet/></DescribeInstancesResponse>"


@pytest.fixture(scope="module")
def server():
    with moto_cloud.running() as found:
        yield found


@pytest.fixture
def cloud(server):
    server.clear()
    return server


def connect(cloud, owner=OWNER, credentials=None, **settings):
    return clouds.connect(cloud.settings(**settings), owner, credentials or cloud.credentials)


async def states(driver):
    return {guest.id: guest.state for guest in await driver.guests()}


async def failure(call):
    with pytest.raises(interface.DriverError) as caught:
        await call
    assert "s3cret" not in "".join(traceback.format_exception(caught.value))
    return caught.value


async def test_a_machine_is_made_once_sleeps_wakes_and_goes_with_its_disk(cloud):
    driver, volumes = connect(cloud), set(cloud.backend.volumes)
    for _ in range(2):
        await driver.create(order(ONE, cloud.image, size="m5.large", disk_gib=40))
    [instance], [guest] = cloud.alive(), await driver.guests()
    assert guest == interface.Guest(ONE, InstanceState.RUNNING, instance.private_ip)
    assert instance.instance_type == "m5.large"
    assert [cloud.backend.volumes[it].size for it in cloud.backend.volumes.keys() - volumes] == [40]
    for act, state in ((driver.suspend, "Suspended"), (driver.resume, "Running")):
        await act(ONE)
        await act(ONE)
        assert await states(driver) == {ONE: state}
    await driver.destroy(ONE)
    await driver.destroy(ONE)
    assert (await driver.guests(), cloud.alive(), set(cloud.backend.volumes)) == ([], [], volumes)
    assert (await failure(driver.resume(ONE))).reason == interface.INVALID


async def test_the_tags_and_a_steady_token_are_in_the_request_and_nothing_in_its_url(cloud):
    cloud.proxy.answers["RunInstances"] = moto_cloud.error(500, "InternalError")
    for identifier in (ONE, ONE, TWO):
        await failure(connect(cloud).create(order(identifier, cloud.image)))
    first, again, other = cloud.proxy.sent("RunInstances")
    assert first.form["ClientToken"] == again.form["ClientToken"] != other.form["ClientToken"]
    for kind in (1, 2):
        tags = {v for k, v in first.form.items() if k.startswith(f"TagSpecification.{kind}.Tag")}
        assert {"sluice:owner", OWNER, "sluice:instance", ONE} <= tags
    assert base64.b64decode(first.form["UserData"]).decode() == BOOT_DATA
    assert not first.query_string


@pytest.mark.parametrize("address", ["Private", "Public"])
async def test_a_machine_gets_the_subnet_the_groups_and_the_address(cloud, address):
    vpc = cloud.backend.create_vpc("10.9.0.0/16")
    subnet = cloud.backend.create_subnet(vpc.id, "10.9.1.0/24")
    group = cloud.backend.create_security_group("ssh", "ssh", vpc.id)
    driver = connect(cloud, subnet=subnet.id, security_groups=[group.id], address=address)
    await driver.create(order(ONE, cloud.image))
    [instance], [guest] = cloud.alive(), await driver.guests()
    assert instance.private_ip.startswith("10.9.1.")
    assert group in instance.nics[0].group_set
    assert guest.address and guest.address == getattr(instance, f"{address.lower()}_ip")


async def test_a_private_machine_refuses_the_public_address_that_its_subnet_gives(cloud):
    await connect(cloud).create(order(ONE, cloud.image))
    [instance] = cloud.alive()
    assert instance.private_ip and not instance.public_ip


async def test_only_its_own_machines_are_seen_or_touched(cloud):
    mine, theirs = connect(cloud), connect(cloud, owner="ffff9999")
    await theirs.create(order(ONE, cloud.image))
    copied = {"instance": {"sluice:owner": OWNER, "sluice:instance": ONE}}
    for tags in ({}, {"instance": {"sluice:instance": ONE}}, copied):
        kind = {"instance_type": "m5.large", "is_instance_type_default": False}
        cloud.backend.run_instances(cloud.image, 1, None, [], tags=tags, **kind)
    assert await mine.guests() == []
    await mine.destroy(ONE)
    await failure(mine.suspend(ONE))
    await failure(mine.capture(ONE, "golden"))
    assert [instance.state for instance in cloud.alive()] == ["running"] * 4


async def test_every_page_is_read(cloud, monkeypatch):
    monkeypatch.setattr(ec2_api, "PAGE_SIZE", 2)
    wanted = {f"cccc000{number}" for number in range(5)}
    for identifier in wanted:
        await connect(cloud).create(order(identifier, cloud.image))
    assert set(await states(connect(cloud))) == wanted
    monkeypatch.setattr(transport, "MAX_PAGES", 2)
    assert "over 2 pages" in str(await failure(connect(cloud).guests()))


async def test_a_lost_answer_leaves_one_machine_that_a_new_manager_finds(cloud):
    cloud.proxy.lost.add("RunInstances")
    error = await failure(connect(cloud).create(order(ONE, cloud.image)))
    assert error.reason == interface.UNREACHABLE
    await connect(cloud).create(order(ONE, cloud.image))
    assert (len(cloud.alive()), await states(connect(cloud))) == (1, {ONE: "Running"})


async def test_a_machine_that_is_not_listed_yet_is_neither_made_again_nor_leaked(cloud):
    driver = connect(cloud)
    cloud.proxy.answers["DescribeInstances"] = Response(NOTHING)
    await driver.create(order(ONE, cloud.image))
    await driver.create(order(ONE, cloud.image))
    assert (len(cloud.alive()), await states(driver)) == (1, {ONE: "Starting"})
    cloud.proxy.answers["TerminateInstances"] = moto_cloud.error(400, "InvalidInstanceID.NotFound")
    assert (await failure(driver.destroy(ONE))).reason == interface.FAILED
    del cloud.proxy.answers["TerminateInstances"]
    await driver.destroy(ONE)
    assert cloud.alive() == []


async def test_a_machine_whose_token_was_not_kept_is_destroyed_at_once(cloud, monkeypatch):
    def forget(*arguments, **settings):
        return run(*arguments, **settings | {"client_token": None})

    run = cloud.backend.run_instances
    monkeypatch.setattr(cloud.backend, "run_instances", forget)
    assert "no client tokens" in str(await failure(connect(cloud).create(order(ONE, cloud.image))))
    assert [instance.state for instance in cloud.backend.all_instances()] == ["terminated"]


async def test_a_token_that_was_used_with_other_boot_data_is_no_error(cloud):
    cloud.proxy.answers["RunInstances"] = moto_cloud.error(400, "IdempotentParameterMismatch")
    await connect(cloud).create(order(ONE, cloud.image))
    assert len(cloud.proxy.sent("RunInstances")) == 1


@pytest.mark.parametrize(
    ("status", "code", "reason"),
    [
        (400, "VcpuLimitExceeded", interface.NO_CAPACITY),
        (500, "InsufficientInstanceCapacity", interface.NO_CAPACITY),
        (503, "RequestLimitExceeded", interface.FAILED),
        (500, "InternalError", interface.FAILED),
        (502, "<html>", interface.FAILED),
        (200, "NotAnAnswer", interface.FAILED),
        (400, "RequestExpired", interface.LOGIN_REFUSED),
        (400, "InvalidSubnetID.NotFound", interface.INVALID),
    ],
)
async def test_a_refusal_has_a_reason_and_a_steady_message(cloud, status, code, reason):
    driver, messages = connect(cloud), set()
    for _ in range(2):
        cloud.proxy.answers["RunInstances"] = moto_cloud.error(status, code)
        error = await failure(driver.create(order(ONE, cloud.image)))
        messages.add((error.reason, str(error)))
    assert [found for found, _ in messages] == [reason]
    assert await driver.guests() == []


@pytest.mark.parametrize("page", ["", "<html>Please log in</html>", "<Describe"])
async def test_a_strange_page_is_not_an_empty_list(cloud, page):
    cloud.proxy.answers["DescribeInstances"] = Response(page)
    assert (await failure(connect(cloud).guests())).reason == interface.FAILED


@pytest.mark.parametrize("entry", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
async def test_a_wrong_or_missing_key_is_refused(cloud, entry):
    driver = connect(cloud, credentials=cloud.credentials | {entry: b"AKIAs3cret"})
    error = await failure(driver.create(order(ONE, cloud.image)))
    assert (error.reason, cloud.alive()) == (interface.LOGIN_REFUSED, [])
    for unusable in (b"", b"two\nlines", b"\xff"):
        with pytest.raises(interface.DriverError, match=entry):
            connect(cloud, credentials=cloud.credentials | {entry: unusable})


async def test_a_key_from_a_windows_file_works_and_a_missing_right_is_named(cloud):
    key = cloud.key_for(["DescribeInstances", "DescribeImages"])
    driver = connect(cloud, credentials={k: b"\xef\xbb\xbf" + v + b"\r\n" for k, v in key.items()})
    error = await failure(driver.create(order(ONE, cloud.image)))
    assert error.reason == interface.LOGIN_REFUSED and "ec2:RunInstances" in str(error)


async def test_an_endpoint_that_never_answers_times_out(cloud, monkeypatch):
    monkeypatch.setattr(transport, "TIMEOUT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        driver = clouds.connect(Ec2(region="eu-west-1", endpoint=url), OWNER, cloud.credentials)
        assert (await failure(driver.guests())).reason == interface.UNREACHABLE


async def test_what_cannot_be_ordered_says_why(cloud):
    driver = connect(cloud)
    assert "no image ami-0000" in str(await failure(driver.create(order(ONE, "ami-0000"))))
    noise = os.urandom(20000).hex()
    assert "16384 bytes" in str(await failure(driver.create(order(ONE, cloud.image, noise))))
    assert (await failure(driver.migrate(ONE, "b", live=True))).reason == interface.INVALID
    await driver.create(order(ONE, cloud.image, BOOT_DATA * 1000))
    [request] = cloud.proxy.sent("RunInstances")
    assert gzip.decompress(base64.b64decode(request.form["UserData"])).decode() == BOOT_DATA * 1000


@pytest.mark.parametrize("interrupted", [None, "CreateTags", "DeregisterImage", "DeleteSnapshot"])
async def test_an_image_is_taken_once_and_goes_with_its_snapshots(cloud, interrupted):
    driver, snapshots = connect(cloud), set(cloud.backend.snapshots)
    await driver.create(order(ONE, cloud.image))
    await driver.capture(ONE, "golden")
    await driver.capture(ONE, "golden")
    [image] = await driver.images()
    assert (image.label, image.ready) == ("golden", True)
    assert cloud.proxy.sent("CreateImage")[0].form["NoReboot"] == "true"
    assert await connect(cloud, owner="ffff9999").images() == []
    await driver.create(order(TWO, image.reference))
    assert set(cloud.backend.snapshots) > snapshots
    if interrupted:
        cloud.proxy.lost.add(interrupted)
        await failure(driver.delete_image("golden"))
        cloud.proxy.lost.clear()
    for left in await driver.images():
        assert await driver.delete_image(left.label)
    assert (set(cloud.backend.amis), set(cloud.backend.snapshots)) == ({cloud.image}, snapshots)


async def test_a_pending_image_is_kept_and_a_failed_one_is_cleared_away(cloud):
    driver = connect(cloud)
    await driver.create(order(ONE, cloud.image))
    await driver.capture(ONE, "golden")
    taken = cloud.backend.amis[(await driver.images())[0].reference]
    taken.state = "pending"
    assert not await driver.delete_image("golden")
    taken.state = "failed"
    assert (await driver.images(), set(cloud.backend.amis)) == ([], {cloud.image})


def test_without_the_extra_the_driver_says_how_to_install_it():
    program = """
import sys
sys.modules["libcloud"] = None
from sluice.sites.drivers import clouds, interface
try:
    clouds.connect(clouds.Ec2(region="eu-west-1", endpoint="http://127.0.0.1:1"), "owner", {})
except interface.DriverError as error:
    print(error)
"""
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert "pip install 'cluster-api-provider-sluice[clouds]'" in said

import contextlib
import dataclasses
import io
import json
import os
import pathlib
import shlex
from xml.etree import ElementTree

import pycdlib
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sluice.core.resources.hypervisors import Hypervisor, Libvirt
from sluice.core.resources.instances import InstanceState
from sluice.core.resources.sites import Flavor
from sluice.sites.drivers import interface, libvirt, libvirt_domains, libvirt_seed, libvirt_virsh
from sluice.sites.drivers.interface import DriverError, Order
from sluice.sites.drivers.libvirt_virsh import Answer, Virsh
from tests.unit.sluice.sites.fake_libvirt import IMAGE, Died, FakeDomain, FakeLibvirt

LOGIN = {"ca.crt": b"ca", "tls.crt": b"certificate", "tls.key": b"secret-key"}
SMALL = Flavor(name="small", cpus=1, memory_mib=512)
DISK = "sluice-owner-one.qcow2"


def hypervisor(name, uri=None):
    return Hypervisor(name=name, uri=uri or f"qemu+tls://{name}/system", cpus=2, memory_mib=1024)


def connect(owner="owner", dark=(), **more):
    settings = Libvirt(hypervisors=list(map(hypervisor, "ab")), **more)
    return libvirt.connect(settings, owner, LOGIN, dark)


def order(guest="one", **changes):
    return dataclasses.replace(Order(guest, "vm", SMALL, IMAGE, "#cloud-config\n"), **changes)


async def places(driver):
    return {guest.id: guest.hypervisor for guest in await driver.guests()}


async def reason_of(call):
    with pytest.raises(DriverError) as caught:
        await call
    return caught.value.reason


def is_empty(fake):
    return not any(fake.domains.values()) and all(set(p) == {IMAGE} for p in fake.pools.values())


@pytest.fixture
def fake(monkeypatch):
    return FakeLibvirt("ab").install(monkeypatch)


async def test_guests_fill_one_hypervisor_first_and_one_that_sleeps_takes_no_room(fake):
    driver = connect()
    for guest in ("one", "two", "three", "four"):
        await driver.create(order(guest))
    assert await places(driver) == {"one": "a", "two": "a", "three": "b", "four": "b"}
    assert await reason_of(driver.create(order("five"))) == interface.NO_CAPACITY
    assert await reason_of(driver.migrate("one", "b", live=True)) == interface.NO_CAPACITY

    await driver.suspend("one")
    await driver.create(order("five"))
    assert await reason_of(driver.resume("one")) == interface.NO_CAPACITY


async def test_a_guest_has_a_video_device(fake):
    await connect().create(order())
    (domain,) = fake.domains["a"].values()
    assert ElementTree.fromstring(domain.xml).find("devices/video/model").get("type") == "vga"


async def test_a_guest_is_emulated_only_where_the_site_allows_that(fake):
    fake.kvm = {"b"}
    assert await reason_of(connect().create(order(hypervisor="a"))) == interface.INVALID
    await connect().create(order("two"))
    await connect(allow_emulation=True).create(order(hypervisor="a"))
    documents = [domain.xml for host in "ab" for domain in fake.domains[host].values()]
    assert [ElementTree.fromstring(xml).get("type") for xml in documents] == ["qemu", "kvm"]


async def test_what_is_not_the_sites_own_is_left_alone(fake):
    await connect("other").create(order())
    theirs = fake.domains["a"]["sluice-other-one"]
    # A person's clone keeps the tag, and a namesake has none.
    fake.domains["a"]["sluice-other-copy"] = FakeDomain(theirs.xml.replace("-one<", "-copy<"))
    fake.domains["a"]["sluice-owner-one"] = FakeDomain("<d><name>sluice-owner-one</name></d>")
    assert await places(connect()) == {}
    await connect().destroy("one")
    await connect("other").destroy("copy")
    assert len(fake.domains["a"]) == 3 and theirs.active


async def test_a_hypervisor_that_is_down_is_an_error_unless_it_is_known_to_be_off(fake):
    fake.down = {"a"}
    assert await reason_of(connect().guests()) == interface.UNREACHABLE
    await connect(dark=["a"]).create(order())
    assert await places(connect(dark=["a"])) == {"one": "b"}


@pytest.mark.parametrize(
    ("changes", "failing", "reason"),
    [
        ({"image": "nope"}, {}, interface.INVALID),
        ({"image": "sluice-owner-image-gone.qcow2"}, {}, interface.INVALID),
        ({"hypervisor": "c"}, {}, interface.INVALID),
        ({"flavor": SMALL.model_copy(update={"gpus": 1})}, {}, interface.INVALID),
        ({}, {"vol-upload": "No space left on device"}, interface.NO_CAPACITY),
        ({}, {"start": "no such bridge"}, interface.FAILED),
    ],
)
async def test_a_failed_create_leaves_nothing(fake, changes, failing, reason):
    fake.failing = failing
    assert await reason_of(connect().create(order(**changes))) == reason
    assert is_empty(fake)


async def test_a_failed_migration_leaves_the_guest_where_it_was_and_as_it_was(fake):
    driver = connect()
    await driver.create(order())
    await driver.suspend("one")
    fake.failing = {"migrate": "connection lost"}
    assert await reason_of(driver.migrate("one", "b", live=True)) == interface.FAILED
    (guest,) = await driver.guests()
    assert (guest.hypervisor, guest.state) == ("a", InstanceState.SUSPENDED)
    assert set(fake.pools["b"]) == {IMAGE}


async def test_no_guest_is_migrated_onto_another_image_of_the_same_name(fake):
    driver = connect()
    await driver.create(order())
    for target in "ba":
        await driver.migrate("one", target, live=True)
    vars(fake.pools["b"][IMAGE]).update(data="of the same size", written=1)
    assert await reason_of(driver.migrate("one", "b", live=True)) == interface.INVALID
    assert await places(driver) == {"one": "a"} and fake.downloads == 3


async def test_a_golden_image_follows_its_guests_and_outlasts_them(fake):
    driver = connect()
    await driver.create(order())
    await driver.capture("one", "gold")
    (image,) = await driver.images()
    await driver.create(order("two", image=image.reference, hypervisor="b"))
    assert image.ready and not await driver.delete_image("gold")
    for guest in ("one", "two"):
        await driver.destroy(guest)
    assert await driver.delete_image("gold")
    assert is_empty(fake)


STEPS = {
    "suspend": lambda driver: driver.suspend("one"),
    "resume": lambda driver: driver.resume("one"),
    "create": lambda driver: driver.create(order()),
    "capture": lambda driver: driver.capture("one", "gold"),
    "to a": lambda driver: driver.migrate("one", "a", live=False),
    "to b": lambda driver: driver.migrate("one", "b", live=True),
}
DEATHS = st.integers(0, 40)


async def until_death(fake, calls, step):
    fake.calls_left = calls
    with contextlib.suppress(Died):
        await step(connect())
    fake.calls_left = None


@settings(max_examples=40)
@given(st.booleans(), DEATHS, st.lists(st.tuples(st.sampled_from(list(STEPS)), DEATHS)), DEATHS)
async def test_wherever_the_manager_dies_there_is_one_guest_with_its_disk(
    shared, first, steps, last
):
    with pytest.MonkeyPatch.context() as monkeypatch:
        fake, driver = FakeLibvirt("ab", shared=shared).install(monkeypatch), connect()
        await until_death(fake, first // 2, STEPS["create"])
        assert is_empty(fake) or await driver.guests()
        await driver.create(order())
        data = fake.pools["a"][DISK].data
        for name, calls in steps[:6]:
            await until_death(fake, calls, STEPS[name])
            (guest,) = await driver.guests()
            assert not guest.unfinished and fake.pools[guest.hypervisor][DISK].data == data
        assert await driver.delete_image("gold")
        await until_death(fake, last // 4, lambda dying: dying.destroy("one"))
        assert is_empty(fake) or await driver.guests()
        await driver.destroy("one")
        assert is_empty(fake)


@settings(max_examples=8)
@given(st.text(max_size=200))
def test_the_seed_holds_the_user_data_as_it_is(text):
    image, found = pycdlib.PyCdlib(), {}
    image.open_fp(io.BytesIO(libvirt_seed.build(order(user_data=text, name=text), "52:00")))
    for name in ("user-data", "meta-data"):
        image.get_file_from_iso_fp(found.setdefault(name, io.BytesIO()), rr_path=f"/{name}")
    assert image.pvd.volume_identifier.strip() == b"cidata"
    assert found["user-data"].getvalue().decode() == text
    assert json.loads(found["meta-data"].getvalue())["local-hostname"] == text


@pytest.mark.parametrize(
    "uri",
    [
        "qemu:///system",
        "qemu+tcp://a/system",
        "qemu+ext:///system?command=sh",
        "qemu+tls://a/system?no_verify=1",
        "qemu+ssh://-oProxyCommand=x@a/system",
        "qemu+ssh://root@-a/system",
        "qemu+tls://a/system\n",
    ],
)
def test_a_uri_can_neither_run_a_program_nor_skip_a_check(uri):
    with pytest.raises(pydantic.ValidationError):
        hypervisor("a", uri)


def test_only_a_usable_address_of_the_guests_own_card_is_believed():
    rows = [("52:01", "10.1.0.9"), ("52:00", "127.0.0.1"), ("52:00", "169.254.7.7")]
    rows += [("52:00", "999.1.1.1"), ("52:00", "10.2.0.5"), ("52:00", "10.1.0.5")]
    table = "".join(f" eth0  {mac}  ipv4  {address}/24\n" for mac, address in rows)
    assert libvirt_domains.pick(table, "52:00", None) == "10.2.0.5"
    assert libvirt_domains.pick(table, "52:00", "10.1.0.0/16") == "10.1.0.5"
    assert libvirt_domains.pick(table, "52:00", "10.3.0.0/16") is None


@given(st.text(), st.text(), st.integers(0, 2))
def test_any_output_is_read_without_a_crash(text, error, count):
    parts = libvirt_virsh.split(Answer(text, error), count)
    assert parts is None or len(parts) == count
    assert len(libvirt_virsh.errors(error)) <= 600
    assert libvirt_domains.pick(text, "52:00", None) in (None, *text.split())


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Puts a script in place of virsh."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")

    def install(script):
        (tmp_path / "virsh").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "virsh").chmod(0o755)

    return install


async def test_the_login_is_in_private_files_only_while_virsh_runs(program):
    program('echo "$@"; cd "${2#*pkipath=}"; stat -c %a . clientkey.pem; cat clientkey.pem')
    windows = LOGIN | {"tls.key": b"\xef\xbb\xbf\r\nsecret-key\r\nend"}
    words, *rest = (await Virsh(hypervisor("a"), windows).run("list")).split("\n")
    assert rest == ["700", "600", "secret-key", "end", ""] and "secret-key" not in words
    assert not pathlib.Path(shlex.split(words)[1].partition("pkipath=")[2]).exists()
    assert await reason_of(Virsh(hypervisor("a"), {}).run("list")) == interface.LOGIN_REFUSED


async def test_a_refused_login_reads_the_same_each_time(program):
    first = 'echo "error: failed to connect to the hypervisor"'
    program(f'exec >&2; {first}; echo "error: Bad certificate ${{2#*pkipath=}}/ca"; exit 1')
    caught = []
    for _ in range(2):
        with pytest.raises(DriverError) as error:
            await Virsh(hypervisor("a"), LOGIN).ask([("list",)])
        caught.append((error.value.reason, str(error.value)))
    assert caught[0] == caught[1] and caught[0][0] == interface.LOGIN_REFUSED


async def test_a_virsh_that_hangs_or_crashes_is_an_error(program):
    virsh = Virsh(hypervisor("a"), LOGIN)
    program("sleep 60")
    assert await reason_of(virsh.run("list", timeout=0.05)) == interface.UNREACHABLE
    program("kill -KILL $$")
    assert await reason_of(virsh.run("list")) == interface.FAILED

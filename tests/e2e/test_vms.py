"""Real guests on the lab's two hypervisors."""

import shlex
import subprocess

import pytest

from sluice.core import clock, shipped
from sluice.lab import commands, hypervisors, layout, network, services, vms
from tests.e2e import guests
from tests.e2e import harness as h

slow = pytest.mark.slow
pytestmark = pytest.mark.timeout(900)
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


@pytest.fixture(scope="module", autouse=True)
def site():
    with guests.site():
        yield


@pytest.fixture(autouse=True)
def leaves_nothing():
    guests.machines(packages=None)
    yield
    guests.delete_all()
    guests.until_nothing_is_left()


def other_than(hypervisor):
    return next(name for name in hypervisors.ADDRESSES if name != hypervisor)


def test_a_host_becomes_a_real_guest_and_goes_with_its_disks():
    name = guests.order()
    host = guests.until_phase(name, "Available")

    ((hypervisor, (domain,)),) = guests.domains().items()
    assert host["status"]["instance"]["hypervisor"] == hypervisor
    assert h.get("site", vms.SITE)["spec"]["ownerID"] in hypervisors.virsh(
        hypervisor, "metadata", domain, "https://sluice.dev/xmlns/guest/1"
    )
    # Only what differs from the image is on its disk.
    assert (hypervisors.pool(hypervisor) / f"{domain}.qcow2").stat().st_size < 50 << 20
    seen = guests.on(name, "hostname; cat /run/cloud-init/cloud-id /sys/class/dmi/id/sys_vendor")
    assert seen.split() == [name, "nocloud", "QEMU"]


@slow
def test_killing_the_manager_during_a_create_leaves_exactly_one_machine():
    name = guests.order()
    defined = commands.wait_for(
        "a definition",
        lambda: next(hypervisors.FOLDER.glob("*/upper/etc/libvirt/qemu/sluice-*.xml"), None),
        longest_pause=0.01,
    )
    services.kill("manager")
    assert 'finished="no"' in defined.read_text()
    services.resume("manager")

    guests.until_phase(name, "Available")
    ((hypervisor, (domain,)),) = guests.domains("--all").items()
    assert domain == defined.stem
    assert guests.files() == {hypervisor: [f"{domain}.qcow2", f"{domain}.seed"]}
    assert len(guests.hosts()) == 1


@slow
def test_a_guest_is_migrated_offline_and_asleep_and_keeps_its_memory():
    name = guests.order()
    first = guests.until_phase(name, "Available")["status"]["instance"]["hypervisor"]
    before = guests.on(name, f"echo kept >/root/note; {BOOT_ID}")

    guests.change(name, hypervisor=other_than(first), migration="Offline")
    guests.until_on(name, other_than(first))
    guests.until_phase(name, "Available")
    assert guests.on(name, BOOT_ID) == before
    assert list(guests.files()) == [other_than(first)]

    guests.change(name, suspended=True)
    guests.until_phase(name, "Off")
    guests.change(name, hypervisor=first)
    h.until("the move", lambda: len(h.event_messages(name, "Migrated")) == 2, 120)
    assert (guests.domains(), list(guests.domains("--all"))) == ({}, [first])

    guests.change(name, suspended=False)
    guests.until_phase(name, "Available")
    assert guests.on(name, f"cat /root/note; {BOOT_ID}").split() == ["kept", before]


@slow
def test_a_lease_is_migrated_live_renewed_suspended_and_reclaimed():
    terms = {"namespaces": [{"name": "default", "quota": {"instances": 1}}], "graceSeconds": 30}
    h.patch("site", vms.SITE, {"spec": {"lending": terms}})
    try:
        key = f"--key={layout.SSH_KEY}.pub"
        words = ("lease", "create", "box", "--for=20m", "--user=alice", key, f"--site={vms.SITE}")
        login = shlex.split(h.sluice(*words, timeout=guests.PATIENCE).stdout)[1:]
        name = h.get("hostlease", "box")["status"]["machines"][0]["host"]
        target = other_than(h.get("host", name)["status"]["instance"]["hypervisor"])

        # One login, which counts in its memory all through the migration.
        counter = 'n=0; while read -r _; do n=$((n + 1)); echo "$n"; done'
        argv = [*network.enter(), "ssh", "-F/dev/null", "-i", layout.SSH_KEY, *login, counter]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        with subprocess.Popen(argv, **pipes) as session:
            counts = []

            def count():
                print(file=session.stdin)
                counts.append(int(session.stdout.readline()))
                return list(guests.domains("--all")) == [target]

            count()
            guests.change(name, hypervisor=target)
            h.until("the migration", count, 120)
            count()
        assert counts == list(range(1, len(counts) + 1))
        guests.until_on(name, target)

        until = h.get("hostlease", "box")["status"]["until"]
        h.sluice("lease", "renew", "box", "--for=30m")
        assert h.get("hostlease", "box")["status"]["until"] > until

        h.patch("hostlease", "box", {"spec": {"until": clock.now()}})
        guests.until_phase(name, "Off")
        assert guests.domains() == {}
        assert list(guests.domains("--all", "--with-managed-save")) == [target]
        assert h.event_messages("box", "Expired")
        destroy_at = h.get("hostlease", "box")["status"]["destroyAt"]
        h.until("the grace to end", lambda: not guests.domains("--all"))
        assert clock.now() >= destroy_at
        h.until("the Host to go", lambda: not guests.hosts())
    finally:
        h.run("delete", "hostlease", "box", "--ignore-not-found")
        h.patch("site", vms.SITE, {"spec": {"lending": None}})


@slow
def test_a_waiting_job_makes_a_guest_that_runs_it_and_then_goes():
    guests.machines()
    h.run("apply", "--filename", shipped.EXAMPLES / "vms")
    try:
        submit = f"sbatch --parsable -C sluice.site-{vms.SITE} --mem=50 --chdir=/tmp -o /dev/null"
        # The guest has no shared folder, so the job leaves its word with Slurm.
        report = "scontrol update job=$SLURM_JOB_ID comment=$(hostname),$(systemd-detect-virt)"
        job = h.until(
            "Slurm to know the Site", lambda: h.slurm(f"{submit} --wrap '{report}'", "lab1")
        )
        (host,) = h.until("a machine to be ordered", guests.hosts)
        name = host["metadata"]["name"]
        h.until("the job", lambda: h.job_state(job) == "COMPLETED", 2 * guests.PATIENCE)
        assert h.slurm(f"squeue -h -t all -j {job} -o %k") in (f"{name},qemu", f"{name},kvm")

        h.until("the machine to go", lambda: not guests.hosts(), guests.PATIENCE)
        assert guests.domains("--all") == {}
        h.until("Slurm to forget it", lambda: name not in h.slurm_nodes())
    finally:
        h.slurm("scancel --user=lab1")
        h.run("delete", "--filename", shipped.EXAMPLES / "vms")


@slow
def test_a_guest_that_never_boots_is_destroyed_and_says_why():
    blank = hypervisors.pool("hv-0") / "blank.img"
    blank.write_bytes(bytes(1 << 20))
    try:
        guests.machines(image=blank.name, bootTimeoutSeconds=10)
        name = guests.order()
        h.until("the guest to run", guests.domains)
        host = guests.until_phase(name, "SetAside")
        assert h.condition(host, "Ready")["reason"] == "BootTimedOut"
        h.until("the guest to go", lambda: not guests.domains("--all"))
        assert guests.files() == {"hv-0": [blank.name]}
        assert h.get("site", vms.SITE)["status"]["restingUntil"]
    finally:
        blank.unlink()

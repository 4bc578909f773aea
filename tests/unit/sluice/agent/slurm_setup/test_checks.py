"""Folders, accounts and user namespaces that a machine is refused for."""

import pathlib
import pwd

import pytest

from sluice.agent import system
from sluice.agent.slurm_setup import accounts, folders, main, nodes, packages
from sluice.agent.slurm_setup.installations import Installation
from sluice.agent.slurm_setup.orders import Order, Refusal

STATE = "/fake-shared/state/hpc-1"


@pytest.fixture
def fake_mounts(monkeypatch):
    found = [system.Mount("/", "ext4")]
    monkeypatch.setattr(system, "mounts", lambda: found)
    return lambda path, kind: found.append(system.Mount(str(path), kind))


@pytest.fixture
def fake_accounts(monkeypatch):
    known = {}

    def find(key):
        name = next((name for name, uid in known.items() if key in (name, uid)), key)
        return pwd.struct_passwd((name, "x", known[name], 5000, "", "/", ""))

    monkeypatch.setattr(pwd, "getpwnam", find)
    monkeypatch.setattr(pwd, "getpwuid", find)
    return known


@pytest.mark.parametrize(
    ("mount", "in_a_container", "passes"),
    [
        (("/fake-shared", "nfs4"), False, True),
        (("/fake-shared", "ext4"), True, True),
        (("/fake-shared", "ext4"), False, False),
        (("/fake-shared", "tmpfs"), True, False),
        (("/fake-shraed", "nfs4"), False, False),
        (("/fake-shraed", "ext4"), True, False),
    ],
)
def test_a_first_state_dir_must_not_be_on_the_machines_own_disk(
    machine, fake_mounts, mount, in_a_container, passes
):
    fake_mounts(*mount)
    machine.says("systemd-detect-virt", "", int(not in_a_container))
    order = Order("Controller", state=STATE)
    if passes:
        folders.check_state(order)
    else:
        with pytest.raises(Refusal, match="stateDir /fake-shared/state is on this machine's own"):
            folders.check_state(order)


def test_a_later_controller_must_see_the_folder_of_the_first(fake_mounts):
    fake_mounts("/fake-shared", "nfs4")
    with pytest.raises(Refusal, match=f"does not see {STATE}"):
        folders.check_state(Order("Controller", state=STATE, version="24.11.5"))


@pytest.mark.parametrize("role", ["Controller", "Compute"])
@pytest.mark.parametrize("shared", ["munge", "configuration"])
def test_shared_configuration_is_refused_and_left_alone(machine, fake_mounts, role, shared):
    production = machine.write("opt/slurm/etc/slurm.conf", "ClusterName=production\n")
    folder = production.parent if shared == "configuration" else pathlib.Path("/etc/munge")
    fake_mounts(folder, "nfs")
    with pytest.raises(Refusal, match=f"{folder} is not on a known local file system"):
        main.check(Installation(machine.slurm("opt/slurm")), Order(role))
    assert list(production.parent.iterdir()) == [production]


def test_an_account_from_a_directory_is_used_as_it_is(machine, fake_accounts):
    fake_accounts.update(slurm=5002, munge=5001, ceph=64030)
    accounts.check()
    accounts.create()
    assert (accounts.slurm_uid(), machine.calls()) == (5002, [])


def test_a_clash_of_slurms_uid_is_refused(machine, fake_accounts):
    fake_accounts.update(alice=64030)
    with pytest.raises(Refusal, match="uid 64030 belongs to alice"):
        accounts.check()


def test_no_account_is_created_while_sssd_is_down(machine, fake_accounts, monkeypatch):
    monkeypatch.setattr(accounts, "_SSSD", machine.write("sssd.conf"))
    with pytest.raises(Refusal, match="SSSD does not run"):
        accounts.check()


def test_apparmor_must_allow_apptainer_user_namespaces(machine):
    machine.write("proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n")
    with pytest.raises(Refusal, match="AppArmor profile that allows Apptainer"):
        nodes.check_user_namespaces(machine.root)
    machine.write("sys/kernel/security/apparmor/profiles", "apptainer (unconfined)\n")
    nodes.check_user_namespaces(machine.root)
    machine.write("proc/sys/user/max_user_namespaces", "0\n")
    with pytest.raises(Refusal, match=r"sysctl user\.max_user_namespaces"):
        nodes.check_user_namespaces(machine.root)


def test_dnf_may_not_upgrade_a_sites_slurm():
    plan = "Installing:\n slurm-slurmd x86_64\nUpgrading:\n hwloc x86_64\n slurm-libs x86_64\n"
    assert ["".join(found) for found in packages._DNF_LOSSES.findall(plan)] == ["slurm-libs"]
    assert not packages._DNF_LOSSES.search("Upgrading:\n hwloc x\nInstalling:\n slurm x\n")

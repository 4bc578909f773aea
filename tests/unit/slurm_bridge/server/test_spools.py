"""Spools on a site's file systems, and accounts from its directory."""

import os
import pathlib
import pwd
import stat
import struct
import subprocess

import pytest

from slurm_bridge.server.jobs import spool_worker, spools
from slurm_bridge.slurm import accounts
from slurm_bridge.slurm.errors import Busy, Refusal

# As `setfacl -d -m u::rwx,g::rwx,o::-` stores it.
GROUP_ACL = struct.pack("<I" + "HHi" * 3, 2, 0x01, 7, -1, 0x04, 7, -1, 0x20, 0, -1)
ADA = pwd.struct_passwd(("ada.king@uni.example", "*", 3_000_000_001, 3_000_000_002, "", "/", ""))


@pytest.fixture
def project(tmp_path):
    tmp_path.chmod(0o2770)
    os.setxattr(tmp_path, "system.posix_acl_default", GROUP_ACL)
    return tmp_path


def test_a_runner_that_a_purge_has_thinned_out_is_made_whole(tmp_path):
    start = pathlib.Path(spool_worker.runner(f"{tmp_path}/pods/1"))
    for source in start.parent.glob("slurm_bridge/**/*.py"):
        source.unlink()
    spool_worker.runner(f"{tmp_path}/pods/2")
    argv = [*spools.PYTHON, "-c", "import slurm_bridge.runner.main"]
    assert subprocess.run(argv, cwd=start.parent, check=False).returncode == 0


@pytest.mark.parametrize(("uid", "mode"), [(1000, 0o2700), (0, 0o3777)])
def test_a_spool_dir_keeps_setgid_and_is_open_only_under_roots_bridge(
    project, monkeypatch, uid, mode
):
    monkeypatch.setattr(os, "geteuid", lambda: uid)
    spools.make_shared_folder(f"{project}/spool")
    assert stat.S_IMODE((project / "spool").stat().st_mode) == mode


@pytest.mark.parametrize("made_before", [False, True])
def test_under_a_default_acl_the_accounts_folder_is_private(project, made_before):
    if made_before:
        (project / "ada").mkdir()
    spool_worker.create(f"{project}/ada/pods/1", {})
    assert stat.S_IMODE((project / "ada").stat().st_mode) == 0o2700


def test_a_folder_that_others_could_have_filled_is_refused(project):
    (project / "ada/runners").mkdir(parents=True)
    with pytest.raises(PermissionError, match="writable by it alone"):
        spool_worker.create(f"{project}/ada/pods/1", {})


@pytest.fixture
def fake_directory(tmp_path, monkeypatch):
    entries = {"Ada.King@UNI": ADA}
    (tmp_path / "nsswitch.conf").write_text("passwd: files [SUCCESS=merge] sss # and no ldap\n")
    (tmp_path / "sssd").mkdir()
    (tmp_path / "sssd/sssd.conf").touch()
    monkeypatch.setattr(accounts, "_SSSD", tmp_path / "sssd", raising=False)
    monkeypatch.setattr(accounts, "_NSSWITCH", tmp_path / "nsswitch.conf", raising=False)
    monkeypatch.setattr(accounts, "_missing_since", {}, raising=False)
    monkeypatch.setattr(pwd, "getpwnam", entries.__getitem__)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    return entries


def test_an_account_gets_the_name_under_which_slurm_lists_its_jobs(fake_directory):
    account = accounts.look_up("Ada.King@UNI")
    assert (account.name, account.uid, account.groups) == (ADA.pw_name, ADA.pw_uid, (ADA.pw_gid,))


def test_an_sssd_that_is_not_set_up_is_not_waited_for(fake_directory, tmp_path):
    (tmp_path / "sssd/sssd.conf").unlink()
    with pytest.raises(Refusal, match="has no account"):
        accounts.look_up("nobody.known")


def test_a_directory_that_is_down_is_waited_for_but_not_for_ever(fake_directory, monkeypatch):
    fake_directory.clear()
    with pytest.raises(Busy, match="directory server is down"):
        accounts.look_up("Ada.King@UNI")
    monkeypatch.setattr(accounts, "_DIRECTORY_SECONDS", 0)
    with pytest.raises(Refusal, match="has no account"):
        accounts.look_up("Ada.King@UNI")

"""What a controller's bridge refuses to configure, and its care for the accounts, on fakes."""

import asyncio
import pathlib
import re
import shlex
import shutil
import struct
import subprocess
import types

import pytest

import slurm_bridge
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.server.configuration import daemons, drop_ins
from slurm_bridge.server.configuration.configuring import Configurator
from slurm_bridge.server.prestart import slurmdbd
from slurm_bridge.slurm import processes
from slurm_bridge.slurm.errors import Busy, Outage, Refusal
from tests.unit.slurm_bridge.fake_controller import JOB_STATE_HEAD, FakePrograms

EXTERNAL = 'StorageHost=db\nStoragePort=3306\nStorageLoc=a\nStorageUser=u\nStoragePass="p\\#s w"\n'


@pytest.fixture
def programs(monkeypatch, tmp_path):
    for name in ("etc", "bridge", "slurmctld", "bin"):
        (tmp_path / name).mkdir()
    monkeypatch.setattr(shutil, "chown", lambda *_: None)
    return FakePrograms(monkeypatch, tmp_path)


@pytest.fixture
def configure(programs, tmp_path):
    (active := asyncio.Event()).set()
    fake_monitor = types.SimpleNamespace(cluster=pb.Cluster(), refresh=lambda: asyncio.sleep(0))
    configurator = Configurator(tmp_path / "etc", tmp_path / "bridge", fake_monitor, active)
    text = f"SlurmctldHost={programs.host}\nStateSaveLocation={tmp_path}/slurmctld\n"
    return lambda files={}, **more: configurator.apply(
        pb.ConfigureRequest(files={"slurm.conf": text, **files}, **more)
    )


async def test_a_new_controller_does_not_start_without_the_queue(programs, configure, tmp_path):
    with pytest.raises(Outage, match=r"lacks the queue.*start-empty"):
        await configure(has_state=True)
    assert not programs.ran("systemctl restart") and not list((tmp_path / "etc").iterdir())
    (tmp_path / "slurmctld/job_state").touch()
    await configure(has_state=True)
    assert programs.ran("systemctl restart") == ["systemctl restart slurmctld"]


@pytest.mark.parametrize("kind", ["nfs4\n", "virtiofs\n", "ext4\ngfs2\n", ""])
async def test_nothing_is_written_to_a_folder_that_may_be_shared(
    programs, configure, tmp_path, kind
):
    programs.answers["findmnt"] = kind
    (tmp_path / "etc/slurm.conf").write_text("production")
    with pytest.raises(Refusal, match="another cluster may use it"):
        await configure()
    assert [file.read_text() for file in (tmp_path / "etc").iterdir()] == ["production"]


async def test_a_controller_that_is_configured_already_gets_the_restart(configure, tmp_path):
    await configure()
    drop_in = tmp_path / "units/slurmctld.service.d/sluice-bridge.conf"
    drop_in.unlink()
    await configure()
    assert "Restart=on-failure" in drop_in.read_text()
    assert str(drop_in) in (tmp_path / "undo.d/bridge-drop-ins").read_text()


async def test_what_systemd_runs_before_slurmctld_skips_job_ids(configure, tmp_path, monkeypatch):
    monkeypatch.setattr(drop_ins, "_BUNDLE", pathlib.Path(slurm_bridge.__file__).parents[1])
    queue = tmp_path / "slurmctld/job_state"
    queue.write_bytes(JOB_STATE_HEAD + struct.pack(">I", 7))
    await configure()
    for drop_in in tmp_path.glob("units/slurmctld.service.d/*.conf"):
        for command in re.findall(r"^ExecStartPre=[-+]*(.*)", drop_in.read_text(), re.MULTILINE):
            await asyncio.to_thread(subprocess.run, shlex.split(command), cwd="/", check=True)
    (next_id,) = struct.unpack(">I", queue.read_bytes().removeprefix(JOB_STATE_HEAD))
    assert next_id > 7


async def test_slurmdbd_is_not_stopped_while_it_converts(programs, configure, tmp_path):
    def slow_start():
        slurmdbd.Books(tmp_path, {}).note("24.11", converting=True)
        raise Outage("systemctl gave no answer")

    programs.answers |= {"systemctl restart slurmdbd": slow_start, "systemctl show": "running\n"}
    for files in ({"slurmdbd.conf": ""}, {"slurmdbd.conf": ""}, {}):
        with pytest.raises(Busy, match="converted"):
            await configure(files, local_database=True)
    assert programs.ran("systemctl stop") == ["systemctl stop slurmdbd"]
    programs.answers["systemctl restart slurmdbd"], programs.slurmdbd_listens = "", True
    await configure({"slurmdbd.conf": ""}, local_database=True)
    assert not slurmdbd.Books(tmp_path, {}).converting


async def test_a_slurmdbd_that_has_started_may_convert_for_longer_than_a_start_may_take(
    programs, configure, tmp_path, monkeypatch
):
    def start():
        slurmdbd.Books(tmp_path, {}).note("24.11", converting=True)
        programs.calls.clear()
        return ""

    monkeypatch.setattr(daemons, "_START_SECONDS", 0)
    programs.answers |= {"systemctl restart slurmdbd": start, "systemctl show": "running\n"}
    with pytest.raises(Busy, match="converted"):
        await configure({"slurmdbd.conf": ""}, local_database=True)
    assert not programs.ran("systemctl stop")


async def test_a_slurmdbd_that_fails_for_another_cause_is_rolled_back(
    programs, configure, tmp_path
):
    programs.answers["systemctl restart slurmdbd"] = processes.Result(1, "", "")
    with pytest.raises(Refusal, match="slurmdbd did not start"):
        await configure({"slurmdbd.conf": EXTERNAL})
    assert not (tmp_path / "etc/slurmdbd.conf").exists()


@pytest.fixture
def fake_program(programs, tmp_path, monkeypatch):
    (tmp_path / "bin/cp").symlink_to(shutil.which("cp"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr("os.sync", lambda: None)

    def install(name, script):
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    install("systemctl", f'echo "$1" >>{tmp_path}/systemctl')
    return install


@pytest.mark.parametrize(
    ("old", "new", "refusal"),
    [
        ("", "24.11", None),
        ("23.02", "24.11", None),
        ("22.05", "23.11", None),
        ("22.05", "24.05", "Slurm 23.11 first"),
        ("22.05", "24.11", "Slurm 23.11 first"),
        ("25.05", "24.11", "Install Slurm 25.05 or later"),
    ],
)
def test_another_release_gets_the_database_only_after_a_backup(
    fake_program, tmp_path, old, new, refusal
):
    (tmp_path / "mariadb/slurm_acct_db").mkdir(parents=True)
    (tmp_path / "mariadb/slurm_acct_db/jobs.frm").write_text("rows")
    (books := slurmdbd.Books(tmp_path, {})).note(old)
    if refusal:
        with pytest.raises(Refusal, match=refusal):
            books.prepare_for(new)
        assert (books.release, books.converting) == (old, False) and refusal in books.obstacle
        return
    for _ in range(2):
        books.prepare_for(new)
    assert [x.read_text() for x in tmp_path.glob(f"backups/*-before-{new}/*/*.frm")] == ["rows"]
    assert (tmp_path / "systemctl").read_text() == "stop\nstart\n"
    assert (books.release, books.converting) == (new, True)


def test_an_external_database_is_dumped_or_needs_the_admins_word(fake_program, tmp_path):
    (tmp_path / "etc/slurmdbd.conf").write_text(EXTERNAL)
    books = slurmdbd.Books.named_in(tmp_path / "etc", tmp_path / "bridge")
    fake_program("mariadb", "")
    books.prepare_for("23.11")
    fake_program("mariadb", "echo jobs")
    with pytest.raises(Refusal, match=r"without mariadb-dump.*made-for-24\.05"):
        books.prepare_for("24.05")
    (tmp_path / "backups/made-for-24.05").touch()
    books.prepare_for("24.05")
    dump = 'for a; do case $a in --result-file=*) echo "$MYSQL_PWD" >"${a#*=}"; esac; done'
    fake_program("mariadb-dump", dump)
    books.prepare_for("24.11")
    assert [file.read_text() for file in tmp_path.glob("backups/*.sql")] == ["p#s w\n"]

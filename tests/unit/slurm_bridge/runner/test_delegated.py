"""Containers that a runtime starts. The real runtimes are in tests/e2e/strict."""

import contextlib
import os
import pathlib
import pwd
import random
import stat
import subprocess
import types

import pytest

from slurm_bridge.runner.errors import Blocked, StartError
from slurm_bridge.runner.images import layers, merging, unpacking
from slurm_bridge.runner.sandbox import engines
from slurm_bridge.runner.sandbox.delegated import commands, shortfalls
from slurm_bridge.runner.sandbox.delegated.roots import Root
from slurm_bridge.runner.sandbox.mounts import Mount


@pytest.fixture
def root(tmp_path):
    for name in ("root/etc", "volume", "node"):
        (tmp_path / name).mkdir(parents=True)
    with contextlib.closing(Root(f"{tmp_path}/root", str(tmp_path))) as made:
        yield made


def request(name, folder, *mounts):
    engine = engines.Engine(name, name.lower(), {})
    return commands.Request(engine, str(folder), mounts, engines.Devices(), "pod", False, [])


@pytest.mark.parametrize("seed", range(40))
def test_no_symlink_leads_a_mount_point_out_of_the_container(seed, root, tmp_path):
    draw = random.Random(seed)

    def path(*names):
        return "/".join(draw.choices(names, k=draw.randint(1, 3)))

    for top in ("root", "volume"):
        for name in "abc":
            ways = [f"{tmp_path}/node", "../node", "../../node", path(*"abc", ".."), "/v/a", "/"]
            ways.append(f"/proc/../{path(*'abc')}")
            (tmp_path / top / name).symlink_to(draw.choice(ways))
    root.bind(f"{tmp_path}/volume", "/v", read_only=False)
    for _ in range(10):
        try:
            made = root.make(f"/{path(*'abcv')}/point")
        except OSError as error:
            assert "symbolic links" in error.strerror
            continue
        outside = tmp_path / (f"volume{made[2:]}" if made[:3] == "/v/" else f"root{made}")
        assert outside.is_dir() and outside.resolve() == outside
    assert not any((tmp_path / "node").iterdir())


def test_a_source_that_has_become_a_symlink_is_not_mounted(root, tmp_path):
    (tmp_path / "volume/sub").symlink_to(tmp_path / "node")
    with pytest.raises(StartError, match="changed while"):
        root.mount([Mount(f"{tmp_path}/volume", "sub", "/data")])


def test_a_shared_path_keeps_its_hidden_and_read_only_parts(root, tmp_path):
    for name in ("spool", "reference"):
        (tmp_path / "volume" / name).mkdir()
    mount = Mount(f"{tmp_path}/volume", ".", "/data", False, True, ["spool"], ["reference"])
    root.mount([mount])
    assert [(os.path.realpath(source), *rest) for source, *rest in root.binds] == [
        (f"{tmp_path}/volume", "/data", False),
        (f"{tmp_path}/volume/reference", "/data/reference", True),
        (f"{tmp_path}/empty", "/data/spool", True),
    ]


def test_enroot_sees_nothing_of_an_image_that_it_would_act_on(root, tmp_path):
    (tmp_path / "root/etc/fstab").write_text("/home /home none bind\n")
    (tmp_path / "root/etc/rc").write_text("exit 3\n")
    (tmp_path / "root/.lock").symlink_to(tmp_path / "node/thesis")
    target = "/it's a $(date)\nname"
    mount = Mount(str(tmp_path), "volume", target, read_only=True)
    commands.prepare(request(engines.ENROOT, tmp_path, mount), root)
    assert {file.read_text() for file in (tmp_path / "root/etc").iterdir()} == {""}
    assert not os.path.lexists(tmp_path / "root/.lock")
    table = subprocess.check_output(
        ["bash", "-c", ". ./enroot.sh; mounts"], cwd=tmp_path, text=True
    )
    rows = {row[1]: row for row in map(str.split, table.splitlines())}
    assert rows[r"/it's\040a\040$(date)\012name"][3].endswith(",ro")
    assert pathlib.Path(rows["/etc"][0], "rc").exists()


def test_an_images_etc_cannot_be_a_folder_of_the_node(root, tmp_path):
    (tmp_path / "node/thesis").mkdir()
    (tmp_path / "root/etc").rmdir()
    (tmp_path / "root/etc").symlink_to("/proc/../out/thesis")
    (tmp_path / "root/out").symlink_to(tmp_path / "node")
    commands.prepare(request(engines.ENROOT, tmp_path), root)
    assert (tmp_path / "node/thesis").is_dir()


def test_enroot_cannot_be_led_to_make_a_home_on_the_node(root, tmp_path):
    home = pwd.getpwuid(os.getuid()).pw_dir
    (tmp_path / "root" / home.split("/")[1]).symlink_to(tmp_path / "node")
    commands.prepare(request(engines.ENROOT, tmp_path), root)
    assert pathlib.Path(root.path + home).resolve().is_relative_to(root.path)


@pytest.mark.parametrize("link", ["etc", "etc/passwd"])
@pytest.mark.parametrize(
    "way", ["{}/node", "../../../../../../../..{}/node", "/proc/1/root{}/node"]
)
def test_apptainer_finds_no_file_of_the_node_as_an_images_passwd(link, way, root, tmp_path):
    (tmp_path / "node/passwd").write_text("a secret")
    if link == "etc":
        (tmp_path / "root/etc").rmdir()
    (tmp_path / "root" / link).symlink_to(way.format(tmp_path) + link.removeprefix("etc"))
    commands.prepare(request(engines.APPTAINER, tmp_path), root)
    assert (tmp_path / "root/etc/passwd").read_text() == ""


def test_an_image_keeps_a_passwd_that_is_a_symlink(root, tmp_path):
    (tmp_path / "root/users").write_text("ada")
    (tmp_path / "root/etc/passwd").symlink_to("/users")
    commands.prepare(request(engines.APPTAINER, tmp_path), root)
    assert (tmp_path / "root/etc/passwd").read_text() == "ada"


@pytest.mark.parametrize(("read_only", "frozen"), [(True, []), (False, ["reference"])])
def test_no_mount_point_is_made_in_a_read_only_shared_path(read_only, frozen, root, tmp_path):
    (tmp_path / "volume/reference/there").mkdir(parents=True)
    shared = Mount(f"{tmp_path}/volume", ".", "/data", read_only, True, [], frozen)
    inner = Mount(str(tmp_path), "node", "/data/reference/there")
    root.mount([shared, inner, inner._replace(target="/data/reference/there/own")])
    with pytest.raises(StartError, match="Read-only"):
        root.mount([inner._replace(target="/data/reference/new")])
    assert not (tmp_path / "volume/reference/new").exists()


def test_the_account_may_write_to_every_folder_of_its_copy(tmp_path):
    merger = merging.Merger()
    merger.apply(1, [layers.Entry("usr/bin", stat.S_IFDIR | 0o555, 0, 0, 0, "")])
    with (tmp_path / "tree").open("wb") as file:
        merger.write(file)
    unpacking.unpack([file.name], f"{tmp_path}/copy", open_folders=True)
    assert stat.S_IMODE((tmp_path / "copy/usr/bin").stat().st_mode) == 0o755


def test_a_pod_is_refused_before_its_init_container_runs():
    def container(role, user=None):
        security = {"user": user, "group": None, "groups": [], "capabilities": []}
        return {"role": role, "image": "busybox", "security": security}

    def check(*containers):
        workload = {"containers": containers, "shareProcesses": False}
        shortfalls.require_none(engine, workload, containers[0], fake_network)

    engine, other = engines.Engine(engines.SINGULARITY, "", {}), os.getuid() + 1
    ports = types.SimpleNamespace(privileged=list)
    fake_network = types.SimpleNamespace(ignored_sysctls=[], ports=ports)
    check(container("main"), container("ephemeral", other))
    with pytest.raises(Blocked, match=rf"cannot have runAsUser {other}\."):
        check(container("init"), container("main", other), container("main", other))


def test_the_runtime_that_is_asked_for_must_be_there(tmp_path, monkeypatch):
    (tmp_path / "singularity").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SINGULARITY_BIND", "/home")
    monkeypatch.setenv("SINGULARITY_WRITABLE_TMPFS", "1")
    found = engines.find({})
    assert found.name == "Singularity"
    assert not {"SINGULARITY_BIND", "SINGULARITY_WRITABLE_TMPFS"} & found.env.keys()
    with pytest.raises(Blocked, match="has no Enroot"):
        engines.find({"name": "Enroot"})
    with pytest.raises(Blocked, match="`module load absent/1` fails"):
        engines.find({"modules": ["absent/1"]})


def test_a_file_is_found_in_the_image_or_in_a_mount_and_is_not_made(root, tmp_path):
    (tmp_path / "volume/ld.so.preload").touch()
    assert not root.has("/etc/ld.so.preload") and not any((tmp_path / "root/etc").iterdir())
    root.mount([Mount(str(tmp_path), "volume", "/etc")])
    assert root.has("/etc/ld.so.preload")


def test_the_runtime_gets_no_proxy_to_pass_into_a_container(tmp_path, monkeypatch):
    (tmp_path / "apptainer").touch(0o755)
    monkeypatch.setattr(os, "environ", {"PATH": str(tmp_path), "HTTPS_PROXY": "http://a:b@c"})
    assert engines.find({}).env == {"PATH": str(tmp_path)}

"""Containers that a runtime starts. The real runtimes are in tests/e2e/strict."""

import contextlib
import os
import pathlib
import random
import subprocess

import pytest

from slurm_bridge.runner.errors import Blocked, StartError
from slurm_bridge.runner.sandbox import engines
from slurm_bridge.runner.sandbox.delegated import commands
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


def test_the_runtime_that_is_asked_for_must_be_there(tmp_path, monkeypatch):
    (tmp_path / "singularity").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SINGULARITY_BIND", "/home")
    found = engines.find({})
    assert found.name == "Singularity" and "SINGULARITY_BIND" not in found.env
    with pytest.raises(Blocked, match="has no Enroot"):
        engines.find({"name": "Enroot"})
    with pytest.raises(Blocked, match="`module load absent/1` fails"):
        engines.find({"modules": ["absent/1"]})

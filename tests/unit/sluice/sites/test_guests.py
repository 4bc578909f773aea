"""What is sent to a Site's machine, and what is done there, on a temporary tree."""

import base64
import subprocess

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from capi_provider.infrastructure import cloud_config
from sluice.agent import guest
from sluice.sites import user_data

LOGIN = user_data.Login("private", "ssh-ed25519 AAAA")
FILES = {
    "etc/ssh/ssh_host_ecdsa_key": "s3cret first key",
    "etc/ssh/ssh_host_ed25519_key": "s3cret key of the distribution's",
    "etc/ssh/sshd_config": "kept",
    "etc/machine-id": "s3cret id",
    "etc/munge/munge.key": "s3cret munge key",
    "var/lib/cloud/instances/i/user-data.txt": "s3cret user data",
}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr(guest.Guest, "reload_sshd", lambda self, port: None)
    monkeypatch.setattr(guest.os, "sync", lambda: None)
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "etc/munge/munge.key").chmod(0o400)
    (tmp_path / "var/lib/cloud/instance").symlink_to("instances/i")
    return guest.Guest(str(tmp_path))


def _disk(root):
    files = (path for path in root.rglob("*") if path.is_file() and not path.is_symlink())
    texts = {str(path.relative_to(root)): path.read_text() for path in files}
    return {name: text for name, text in texts.items() if not name.startswith("run/")}


def test_a_sealed_disk_has_no_identity_and_gets_it_back_with_a_new_key(machine, tmp_path):
    machine.seal()
    machine.seal()
    assert _disk(tmp_path) == {"etc/ssh/sshd_config": "kept", "etc/machine-id": ""}
    assert (tmp_path / "etc/ssh/ssh_host_ecdsa_key").read_text() == "s3cret first key"

    machine.make_key(22)
    public = machine.make_key(22)["hostKey"]
    assert (tmp_path / "etc/ssh/ssh_host_ecdsa_key").exists()
    machine.retire_keys(22)
    disk = _disk(tmp_path)
    assert disk.pop("etc/ssh/ssh_host_ed25519_key.pub") == public
    assert "PRIVATE KEY" in disk.pop("etc/ssh/ssh_host_ed25519_key")
    assert disk == {name: text for name, text in FILES.items() if "ssh_host" not in name}
    assert (tmp_path / "etc/munge/munge.key").stat().st_mode & 0o777 == 0o400
    assert (tmp_path / "var/lib/cloud/instance").is_symlink()
    assert not list((tmp_path / "run/sluice").iterdir())


def test_no_key_is_made_before_cloud_init_has_finished(machine, tmp_path):
    assert machine.finish_boot(0, 22) == {"done": False}
    (tmp_path / "run/cloud-init").mkdir(parents=True)
    (tmp_path / "run/cloud-init/result.json").write_text('{"v1": {"errors": ["oh"]}}')
    reply = machine.finish_boot(0, 22)
    assert reply["errors"] == ["oh"] and reply["hostKey"].startswith("ssh-ed25519 ")


def test_an_order_is_the_same_each_time_and_openssh_reads_its_key(tmp_path):
    text = user_data.render("a.b", "0123abcd", LOGIN, ["on", "1.10"])
    assert text == user_data.render("a.b", "0123abcd", LOGIN, ["on", "1.10"])
    document = yaml.safe_load(text)
    assert (document["hostname"], document["packages"]) == ("a-b", ["on", "1.10"])
    (tmp_path / "key").touch(0o600)
    (tmp_path / "key").write_text(document["ssh_keys"]["ecdsa_private"])
    public = subprocess.check_output(["ssh-keygen", "-y", "-f", tmp_path / "key"], text=True)
    assert public.strip() == LOGIN.first_host_key("0123abcd")[1]
    assert public.strip() != LOGIN.first_host_key("0123abce")[1]


def _handed_over(text, **meta_data):
    plan = cloud_config.read({"value": text.encode()}, meta_data, cloud_init=True)
    return yaml.safe_load(plan.steps["cloudConfig"])


def test_cloud_init_gets_the_rendered_data_and_runs_only_the_modules_that_it_needs():
    text = "\ufeff## template: jinja\r\n#cloud-config\r\nruncmd: ['echo {{ ds.meta_data.name }}']"
    config = _handed_over(text, name="m")
    assert config["runcmd"] == ["echo m"]
    assert config["cloud_config_modules"] == [["runcmd", "always"], ["scripts_user", "always"]]


@given(st.text(st.characters(codec="utf-8")))
def test_users_text_reaches_cloud_init_as_it_stands(text):
    document = {"write_files": [{"path": "/f", "content": text}], "runcmd": [["echo", text]]}
    config = _handed_over(f"#cloud-config\n{yaml.safe_dump(document)}")
    [file] = config["write_files"]
    assert base64.b64decode(file["content"]).decode() == text
    assert (file["permissions"], config["runcmd"]) == ("0644", [["echo", text]])

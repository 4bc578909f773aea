"""The real ssh, against a fake server."""

import asyncio
import dataclasses
import os
import sys
import types

import paramiko
import pytest

from sluice.cli.attaching import steps
from sluice.core import names
from sluice.core.errors import SluiceError
from sluice.core.remote import logins
from sluice.core.resources.bridges import SshAccess, SshHop
from sluice.core.resources.kinds import Key
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol.client import BridgeError, Refused
from tests.unit import fake_ssh
from vkubelet.attaching import carrying, keys, people, programs, shells, sites
from vkubelet.attaching.destinations import Destination
from vkubelet.bridges.routes import KeyRoute, LoginNeeded
from vkubelet.nodes import virtual

FAKE_SCONTROL = """#!/bin/sh
case $* in
  *nodes) echo NodeName=n1 CPUTot=1 RealMemory=1 State=IDLE;;
  --version) echo slurm 24.11;;
esac
"""


def public(key):
    return f"{key.get_name()} {key.get_base64()}"


@pytest.fixture
def secret():
    return {"ssh-privatekey": fake_ssh.new_private_key().encode()}


@pytest.fixture
def route(ssh_server, secret, tmp_path):
    """To a Slurm with one node and no jobs, which only a module puts on the PATH."""
    (folder := tmp_path / "slurm").mkdir()
    (folder / "scontrol").write_text(FAKE_SCONTROL)
    (folder / "scontrol").chmod(0o755)
    (folder / "squeue").symlink_to("/bin/true")
    module = f"module() {{ [ $2 = slurm ] && PATH={folder}:$PATH || ! echo No $2 >&2; }}"
    (tmp_path / ".bash_profile").write_text(f"echo '{{Welcome}}'; read -r answer; {module}\n")
    address, port = ssh_server.listener.getsockname()
    pins = {"host_key": public(paramiko.ECDSAKey.generate())}
    pins["other_host_keys"] = [public(ssh_server.key)]
    hop = SshHop(address=address, port=port, user="ada", **pins)
    access = SshAccess(hops=[hop], python=sys.executable, modules=["slurm"])

    async def read_secret(key):
        return secret

    fake_api = types.SimpleNamespace(read_secret=read_secret)
    return KeyRoute(access, "name", Key("team", "keys"), fake_api)


def changed(route, **fields):
    return dataclasses.replace(route, access=route.access.model_copy(update=fields))


async def failure(route, kind=LoginNeeded):
    with pytest.raises(kind) as caught:
        async with route.open():
            pass
    return str(caught.value)


async def test_a_bridge_starts_in_a_session_and_gives_way_to_the_next(route, ssh_server):
    async with route.open() as first, route.open() as second:
        async for update in second.watch("us"):
            if update.cluster.known:
                break
        assert [node.name for node in update.cluster.nodes] == ["n1"]
        with pytest.raises(Refused, match="named manager"):
            await second.configure(pb.ConfigureRequest())
        with pytest.raises(BridgeError):
            await first.forget("0123-4567")
    assert ssh_server.commands == ["sh", "sh"]
    assert [await asyncio.to_thread(p.wait, 30) for p in ssh_server.processes] == [0, 0]


async def test_a_module_that_is_missing_is_named_in_the_sites_words(route):
    assert "No python/9" in await failure(changed(route, modules=["python/9"]), BridgeError)


async def test_a_host_key_that_is_not_pinned_is_refused(route, ssh_server):
    hop = route.access.hops[0].model_copy(update={"other_host_keys": None})
    assert "127.0.0.1]" in (said := await failure(changed(route, hops=[hop])))
    assert "offers the host key SHA256:" in said and not ssh_server.commands
    hop.host_key = None
    assert "Nothing vouches" in await failure(changed(route, hops=[hop]))


async def test_a_refused_key_is_not_tried_again_but_a_new_one_is(route, ssh_server, secret):
    ssh_server.accepts_keys = False
    assert "authorized_keys" in await failure(route)
    ssh_server.accepts_keys = True
    assert "authorized_keys" in await failure(route)
    secret["ssh-privatekey"] = fake_ssh.new_private_key().encode()
    async with route.open():
        assert len(ssh_server.commands) == 1


async def test_a_server_that_wants_a_code_gets_the_advice_to_log_in(route, ssh_server):
    ssh_server.get_allowed_auths = lambda user: "keyboard-interactive"
    said = await failure(route)
    assert "attach --foreground" in said and "authorized_keys" not in said


async def test_a_useless_certificate_is_named_and_never_tried(route, ssh_server, secret, tmp_path):
    for name in ("authority", "key"):
        logins.run_openssh("ssh-keygen", "-qted25519", "-N", "", f"-f{tmp_path}/{name}")
    terms = ("-Iada", "-V20200101Z:20200102Z")
    logins.run_openssh("ssh-keygen", f"-s{tmp_path}/authority", *terms, f"{tmp_path}/key.pub")
    secret["ssh-privatekey-cert.pub"] = (tmp_path / "key-cert.pub").read_bytes()
    assert "is for another key" in await failure(route)
    secret["ssh-privatekey"] = (tmp_path / "key").read_bytes()
    said = await failure(route)
    assert "expired at 2020-01-02T00:00:00Z" in said and "in Secret team/keys" in said
    secret["ssh-privatekey-cert.pub"] = (tmp_path / "key.pub").read_bytes()
    assert "not an SSH certificate" in await failure(route)
    assert not ssh_server.commands


@pytest.fixture
def config(ssh_server, tmp_path):
    paramiko.ECDSAKey.generate().write_private_key_file(tmp_path / "key")
    address, port = ssh_server.listener.getsockname()
    lines = ["Host login", f"HostName {address}", f"Port {port}", "User ada"]
    lines += [f"IdentityFile {tmp_path}/key", f"UserKnownHostsFile {tmp_path}/known", ""]
    (tmp_path / "known").write_text(f"[{address}]:{port} {public(ssh_server.key)}\n")
    (tmp_path / "config").write_text("\n".join(lines))
    return tmp_path / "config"


async def test_a_person_logs_in_once_for_all_shells(config, ssh_server):
    async with people.log_in(Destination("login", config), in_lab=False) as connection:
        ssh_server.accepts_keys = False
        for _ in range(2):
            async with connection.shell() as shell:
                await programs.greet(shell)
    with pytest.raises(people.Lapsed):
        async with connection.shell():
            pass


async def test_a_connection_that_the_person_shares_is_used_and_left(config, ssh_server):
    with config.open("a") as file:
        file.write(f"ControlMaster auto\nControlPath /tmp/sluice-test-{os.getpid()}-%r\n")
    for _ in range(2):
        async with people.log_in(Destination("login", config), in_lab=False) as connection:
            ssh_server.accepts_keys = False
    assert await connection.control("exit")


async def test_a_connection_of_our_own_does_not_persist_for_ever(config, monkeypatch):
    config.write_text(f"ControlPersist yes\n{config.read_text()}")
    asked, by_ssh = [], shells.by_ssh
    monkeypatch.setattr(shells, "by_ssh", lambda argv: asked.extend(argv) or by_ssh(argv))
    async with people.log_in(Destination("login", config), in_lab=False):
        assert "-oControlPersist=60" in asked


def test_all_that_known_hosts_has_for_a_name_is_pinned(config, ssh_server):
    other, authority = (public(paramiko.ECDSAKey.generate()) for _ in range(2))
    with config.with_name("known").open("a") as file:
        file.write(f"* {other}\n@cert-authority * {authority}\nelsewhere {authority}\n")
    (hop,) = Destination("login", config).hops(with_certificates=False)
    assert (hop.place.host_key, hop.place.other_host_keys) == (public(ssh_server.key), [other])
    assert hop.place.host_authorities == [authority]


def test_a_jump_host_is_offered_the_default_keys_after_the_given_one(config, monkeypatch):
    monkeypatch.setenv("HOME", str(config.parent))
    (usual := config.parent / ".ssh/id_ecdsa").parent.mkdir()
    usual.write_text(fake_ssh.new_private_key())
    config.write_text("UserKnownHostsFile /dev/null\n")
    given = config.with_name("key")
    jump, login = Destination("ada@login", config, given, "ada@door").hops(with_certificates=False)
    assert [key.private for key in jump.keys] == [given.read_text(), usual.read_text()]
    assert [key.private for key in login.keys] == [given.read_text()]


@pytest.mark.parametrize(("before", "kept"), [(sys.executable, True), ("/gone/python", False)])
async def test_a_python_that_was_chosen_by_its_path_is_kept(route, before, kept):
    async with keys.shell(await route.hops()) as shell:
        rest = {"modules": ["slurm"], "cluster": None, "backend": None, "spool_dir": ""}
        site = await sites.visit(shell, python=before, may_write=False, **rest)
    assert (site.facts["python"] == before) is kept


async def attach_to_one_that_the_site_names(config, ssh, monkeypatch):
    """Return the hops whose keys would be stored."""
    site = sites.Site({"account": "ada", "mark": "m", "config": [True, "ClusterName = hpc"]})
    old = {"metadata": {"name": "hpc"}, "spec": {"ssh": ssh | {"identity": site.identity}}}
    stored = []

    async def fake_answer(*_):
        return old

    async def fake_register(api, key, old, changes, hops):
        stored.extend(hops)
        raise InterruptedError

    monkeypatch.setattr(steps.registering, "register", fake_register)
    monkeypatch.setattr(steps, "_who", fake_answer)
    destination = Destination("login", config)
    wish = steps.Wish(destination, False, [], None, "default", None, [], {}, None, 0, False)
    visit = steps._Visit(wish, types.SimpleNamespace(find=fake_answer), None, site, guest=False)
    hops = await keys.try_out(destination.hops(with_certificates=False), in_lab=False)
    with pytest.raises(InterruptedError):
        await visit.attach(None, {"ssh": {}, "pods": {}}, hops)
    return stored


async def test_a_persons_slurm_bridge_gets_no_key_from_another_login_node(config, monkeypatch):
    ssh = {"person": {"login": "ada@another"}}
    assert await attach_to_one_that_the_site_names(config, ssh, monkeypatch) == []


async def test_a_pin_holds_where_only_the_site_gives_the_name(config, ssh_server, monkeypatch):
    config.with_name("known").unlink()
    address, port = ssh_server.listener.getsockname()
    hop = {"address": address, "port": port, "user": "ada", "keyEntry": "key-0"}
    ssh = {"hops": [hop | {"hostKey": public(ssh_server.key)}]}
    assert len(await attach_to_one_that_the_site_names(config, ssh, monkeypatch)) == 1
    ssh = {"hops": [hop | {"hostKey": public(paramiko.ECDSAKey.generate())}]}
    with pytest.raises(SluiceError, match="offers the host key"):
        await attach_to_one_that_the_site_names(config, ssh, monkeypatch)


@pytest.mark.parametrize("namespace", ["default", "team"])
async def test_a_shell_goes_to_no_real_node_that_has_the_labels(namespace):
    bridge = Key(namespace, "hpc")
    roles = [(names.PARTITION_ROLE, "Big_GPU"), (names.PARTITION_ROLE, "")]
    ours = [virtual.node_name(bridge, *x) for x in [*roles, (names.MACHINE_ROLE, "login")]]

    async def items(kind, **query):
        return [{"metadata": {"name": name}} for name in ("a-worker", "hpc-node-1", *ours)]

    found = await carrying.nodes_of(types.SimpleNamespace(items=items), bridge)
    assert [node.name for node in found] == ours


def test_a_configuration_that_ssh_would_take_for_one_line_is_named(config):
    text = config.read_text()
    config.write_text(text, newline="\r\n")
    assert Destination("login", config).login == "ada@127.0.0.1"
    config.write_text(text, newline="\r")
    with pytest.raises(SluiceError, match="end in CR alone"):
        Destination("login", config).hops(with_certificates=False)


def test_only_the_token_on_a_persons_slurm_bridge_is_admitted():
    notes = {names.SESSION_ANNOTATION: carrying.digest("right")}
    bridge = {"metadata": {"annotations": notes}, "spec": {"ssh": {"person": {}}}}
    assert carrying.admits(bridge, "right")
    assert not any(carrying.admits(bridge, x) for x in ("", "é", carrying.digest("right")))
    assert not carrying.admits(bridge | {"metadata": {}}, "")
    assert not carrying.admits(bridge | {"spec": {"ssh": {"hops": []}}}, "right")


async def test_bridges_share_a_bundle_and_one_that_none_names_goes(route, tmp_path):
    (stale := tmp_path / ".sluice/bundles/old").mkdir(parents=True)
    async with route.open(), dataclasses.replace(route, folder="other").open():
        assert len(list(stale.parent.iterdir())) == 1 and not stale.exists()


async def test_a_home_that_cannot_be_written_is_named(route, tmp_path):
    (tmp_path / ".sluice").touch()
    assert ".sluice cannot be written: Not a directory" in await failure(route, BridgeError)

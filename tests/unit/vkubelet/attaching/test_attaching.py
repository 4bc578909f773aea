import asyncio
import contextlib
import dataclasses
import io
import os
import socket
import subprocess
import sys
import threading

import paramiko
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sluice.core.errors import SluiceError
from sluice.core.remote import logins
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol.client import BridgeError, Refused
from slurm_bridge.runner import threads
from slurm_bridge.slurm.budgets import Budget
from vkubelet.attaching import destinations, registering, sites
from vkubelet.attaching.tunnels import SshRoute

FAKE_SCONTROL = """#!/bin/sh
case $* in
  *nodes) echo NodeName=n1 CPUTot=1 RealMemory=1 State=IDLE;;
  --version) echo slurm 24.11;;
esac
"""
NODE = "has:node\nhas:python\n/bin/apptainer\nhas:apptainer\nhas:namespaces\nhas:home\n"


def site(parameters="(null)", version="24.11.5", **facts):
    config = f"SLURM_VERSION           = {version}\nSlurmctldParameters     = {parameters}\n"
    usual = {"uid": 5, "python": "python3", "missing": [], "homeError": "", "node": NODE}
    return sites.Site([], {**usual, "config": [True, config], "trial": [True, ""], **facts})


@pytest.mark.parametrize(
    ("found", "level", "words"),
    [
        (site(uid=0), "lacking", "never run as root"),
        (site(python=""), "lacking", "no Python 3.9"),
        (site(missing=["srun"]), "lacking", "does not find srun"),
        (site(version="21.08.8"), "lacking", "too old"),
        (site(node=NODE.replace("has:home", "")), "lacking", "--spool-dir"),
        (site(node=NODE.replace("has:apptainer", "")), "note", "lacks Apptainer"),
        (site(node="srun: error: \x1b[2Jbusy"), "note", "checked: srun: error: [2Jbusy"),
        (site(trial=[False, "Invalid account"]), "note", "Invalid account"),
    ],
)
def test_each_lack_is_named_once(found, level, words):
    (finding,) = [f for f in sites.findings(found, spool_at_home=True) if f.level != "ok"]
    assert finding.level == level and words in finding.text


@pytest.mark.parametrize(
    ("flags", "found", "words"),
    [
        (("pyslurm", None), site(pyslurm=[True, "25.11.2\n"]), "No pyslurm matches"),
        (("pyslurm", None), site(version="23.02.7"), "needs Slurm 24.05"),
        ((None, "unix:/run/rest"), site(restError=""), "AuthAltTypes=auth/jwt"),
        ((None, "unix:/run/rest"), site(restError="Denied"), "cannot reach unix:/run/rest: Denied"),
    ],
)
def test_what_a_back_end_lacks_is_named(flags, found, words):
    found = dataclasses.replace(found, backend=registering.backend(*flags, None))
    findings = sites.findings(found, spool_at_home=True)
    assert any(words in text for level, text in findings if level == "lacking")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("grpc", None, None), "must be auto"),
        (("REST", None, None), "with --rest-url"),
        (("auto", "https://rest", None), "only for --backend rest"),
        ((None, "https://ada:secret@rest", None), "must be https"),
        ((None, "https://rest", "a.b.secret"), "must be a path"),
    ],
)
def test_a_mistake_in_the_back_ends_flags_is_named_and_not_quoted(flags, words):
    with pytest.raises(SluiceError, match=words) as caught:
        registering.backend(*flags)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("parameters", "limit"),
    [
        ("(null)", None),
        ("rl_refill_rate=9", None),
        ("enable_configless,RL_enable", 90),
        ("rl_enable,rl_refill_rate=10,rl_refill_period=5", 90),
        ("rl_enable,rl_refill_period=0,rl_refill_rate=x", 90),
    ],
)
def test_the_sites_rate_limit_is_read_from_its_settings(parameters, limit):
    assert site(parameters).requests_per_minute == limit


@given(st.lists(st.tuples(st.floats(0, 5), st.integers(1, 4))))
def test_a_budget_never_empties_slurms_default_bucket(asks):
    budget, now, sent = Budget(1.5), 0, []
    for gap, requests in asks:
        now += gap
        sent.append((now + budget.reserve(requests, now), requests))
    tokens, then = 30, 0
    for at, requests in sorted(sent):
        tokens, then = min(30, tokens + 2 * (at - then)) - requests, at
        assert tokens >= 0


def test_with_no_limit_nothing_waits():
    budget = Budget()
    assert {budget.reserve(4, 0) for _ in range(1000)} == {0}


def test_a_configuration_that_ssh_would_take_for_one_line_is_named(tmp_path):
    paramiko.ECDSAKey.generate().write_private_key_file(tmp_path / "key")
    text = f"Host login\n User ada\n IdentityFile {tmp_path}/key\n"
    (tmp_path / "config").write_text(text, newline="\r\n")
    assert destinations.resolve("login", config=tmp_path / "config")[0].user == "ada"
    (tmp_path / "config").write_text(text, newline="\r")
    with pytest.raises(SluiceError, match="end in CR alone"):
        destinations.resolve("login", config=tmp_path / "config")


class FakeSshServer(paramiko.ServerInterface):
    """Lets any key in, and runs commands here, with a Slurm that has one node and no jobs."""

    def __init__(self, home):
        self.processes, self._home = [], home
        self.key = paramiko.ECDSAKey.generate()
        self.listener = socket.create_server(("127.0.0.1", 0))
        (home / "scontrol").write_text(FAKE_SCONTROL)
        (home / "scontrol").chmod(0o755)
        (home / "squeue").symlink_to("/bin/true")
        (home / ".bash_profile").write_text(
            f"echo '{{Welcome}}'; read -r answer; PATH={home}:$PATH\n"
        )
        threads.start(self._accept)

    def check_auth_publickey(self, username, key):
        return paramiko.AUTH_SUCCESSFUL

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED

    def check_channel_exec_request(self, channel, command):
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        env = {"HOME": self._home, "PATH": os.defpath}
        process = subprocess.Popen(command, shell=True, env=env, bufsize=0, **pipes)
        self.processes.append(process)
        threads.start(self._pump, channel.recv, process.stdin.write, process.stdin)
        threads.start(self._pump, process.stdout.read, channel.sendall, channel)
        return True

    def _pump(self, read, write, target):
        with contextlib.suppress(OSError, EOFError), contextlib.closing(target):
            while data := read(4096):
                write(data)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                transport = paramiko.Transport(self.listener.accept()[0])
                transport.add_server_key(self.key)
                transport.start_server(threading.Event(), self)


async def test_a_bridge_starts_in_a_session_and_gives_way_to_the_next(tmp_path):
    server, key = FakeSshServer(tmp_path), io.StringIO()
    paramiko.ECDSAKey.generate().write_private_key(key)
    hop = logins.Hop(*server.listener.getsockname(), "ada", (key.getvalue(),), ())
    route = SshRoute((hop,), sys.executable, 90, "name")
    with server.listener:
        async with route.open() as first, route.open() as second:
            async for update in second.watch("us"):
                if update.cluster.known:
                    break
            assert [node.name for node in update.cluster.nodes] == ["n1"]
            with pytest.raises(Refused, match="named manager"):
                await second.configure(pb.ConfigureRequest())
            with pytest.raises(BridgeError):
                await first.forget("0123-4567")
        assert [await asyncio.to_thread(process.wait, 30) for process in server.processes] == [0, 0]
        wrong = dataclasses.replace(hop, host_keys=("ecdsa-sha2-nistp256 AAAA",))
        with pytest.raises(Refused, match="offers the host key"):
            async with dataclasses.replace(route, hops=(wrong,)).open():
                pass

import asyncio
import dataclasses
import sys

import paramiko
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sluice.core.errors import SluiceError
from sluice.core.remote import logins
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol.client import BridgeError, Refused
from slurm_bridge.slurm.budgets import Budget
from tests.unit import fake_ssh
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


async def test_a_bridge_starts_in_a_session_and_gives_way_to_the_next(ssh_server, tmp_path):
    # A Slurm that has one node and no jobs.
    (tmp_path / "scontrol").write_text(FAKE_SCONTROL)
    (tmp_path / "scontrol").chmod(0o755)
    (tmp_path / "squeue").symlink_to("/bin/true")
    profile = f"echo '{{Welcome}}'; read -r answer; PATH={tmp_path}:$PATH\n"
    (tmp_path / ".bash_profile").write_text(profile)
    hop = logins.Hop(*ssh_server.listener.getsockname(), "ada", (fake_ssh.new_private_key(),), ())
    route = SshRoute((hop,), sys.executable, 90, "name")
    with ssh_server.listener:
        async with route.open() as first, route.open() as second:
            async for update in second.watch("us"):
                if update.cluster.known:
                    break
            assert [node.name for node in update.cluster.nodes] == ["n1"]
            with pytest.raises(Refused, match="named manager"):
                await second.configure(pb.ConfigureRequest())
            with pytest.raises(BridgeError):
                await first.forget("0123-4567")
        assert [await asyncio.to_thread(p.wait, 30) for p in ssh_server.processes] == [0, 0]
        wrong = dataclasses.replace(hop, host_keys=("ecdsa-sha2-nistp256 AAAA",))
        with pytest.raises(Refused, match="offers the host key"):
            async with dataclasses.replace(route, hops=(wrong,)).open():
                pass

"""Logins, and programs with deadlines, against an SSH server on loopback."""

import dataclasses
import io
import json
import os
import subprocess
import sys
import types
import zipfile

import hypothesis
import paramiko
import pytest
from hypothesis import strategies as st

from capi_provider.hosts.profiling import sessions
from profiler import loader
from sluice.core.remote import agents, programs, ssh
from sluice.core.remote.logins import SshError
from slurm_bridge.protocol import wellknown

DRIP = "import time\nwhile True: print(end='.', flush=True); time.sleep(0.01)"


def failure(target, source="print('{}')"):
    with pytest.raises(SshError) as caught:
        ssh.run(target, source)
    return caught.value.reason, str(caught.value)


def test_a_check_gives_the_key_and_the_facts_whatever_the_login_prints(ssh_server):
    ssh_server.login_script = "echo '{Welcome}'"
    target = ssh_server.target()
    found = ssh.check(dataclasses.replace(target, host_key=None))
    assert found.host_key == target.host_key
    assert (found.facts["cpus"], found.facts["addresses"]) == (os.cpu_count(), ["127.0.0.1"])


@pytest.mark.parametrize(
    ("change", "reason", "words"),
    [
        ({"host_key": "ecdsa-sha2-nistp256 AAAA"}, "HostKeyChanged", "offers the host key SHA256"),
        ({"host_key": "ssh-ed25519 AAAA"}, "HostKeyChanged", "no host key of the pinned type"),
        ({"private_key": "nonsense"}, "InvalidKey", "holds no private key"),
        ({"interpreter": "/missing/python"}, "PythonMissing", "/missing/python"),
    ],
)
def test_a_wrong_field_is_named(ssh_server, change, reason, words):
    found, message = failure(dataclasses.replace(ssh_server.target(), **change))
    assert found == reason and words in message


def test_a_refused_key_is_told_from_a_machine_that_is_off(ssh_server):
    target, ssh_server.accepts_keys = ssh_server.target(), False
    reason, message = failure(target)
    assert reason == "AuthenticationFailed" and message.endswith("or correct the Secret.")
    ssh_server.close()
    reason, message = failure(target)
    assert reason == "Unreachable" and "Connection refused. Check that the machine" in message


def test_a_machine_whose_login_hangs_is_not_taken_to_be_off(ssh_server, monkeypatch):
    def time_out(*_):
        raise paramiko.AuthenticationException("Authentication timeout.")

    monkeypatch.setattr(paramiko.Transport, "auth_publickey", time_out)
    assert failure(ssh_server.target())[0] == "AuthenticationFailed"


def test_another_account_goes_through_sudo_to_the_chosen_python(ssh_server):
    ssh_server.login_script = "echo 'sudo: a password is required' >&2; exit 1"
    target = dataclasses.replace(ssh_server.target(), user="admin", interpreter="/opt/python")
    assert failure(target)[0] == "SudoRefused"
    assert ssh_server.commands[0].startswith("sudo -n /opt/python -I ")


def test_an_answer_that_drips_ends_at_the_deadline(ssh_server, monkeypatch):
    monkeypatch.setattr(ssh, "_LONGEST_SECONDS", 0.5)
    reason, message = failure(ssh_server.target(), DRIP)
    assert reason == "Unreachable" and "no answer within 0.5 s" in message


def test_output_without_end_is_not_read_for_ever(ssh_server):
    target, flood = ssh_server.target(), "while True: print('x' * 65536)"
    with (
        ssh.log_in(target) as login,
        programs.start(login, target.command, flood, seconds=60) as program,
        pytest.raises(programs.NoAnswer),
    ):
        program.answer(wellknown.SSH_MARK)


@hypothesis.given(st.binary(max_size=40), st.binary(max_size=40), st.integers(1, 50))
def test_answers_survive_any_cut(banner, rest, size):
    answers = [{"a": "}\n"}, {"b": 2}]
    lines = b"".join(wellknown.SSH_MARK + json.dumps(a).encode() + b"\n" for a in answers)
    stream = io.BytesIO(banner.replace(b"sluice", b"") + lines + rest)
    fake_channel = types.SimpleNamespace(recv=lambda most: stream.read(min(most, size)))
    program = programs.Program(fake_channel)
    assert [program.answer(wellknown.SSH_MARK) for _ in answers] == answers


def test_the_profiler_is_brought_and_answers_in_turn(ssh_server, tmp_path, monkeypatch):
    source = sessions.inspect.getsource(loader).replace(str(loader.FOLDER), str(tmp_path / "cache"))
    monkeypatch.setattr(sessions.inspect, "getsource", lambda _: source)
    request = {"action": "survey", "benchmark": "never", "blas": [], "packages": False}
    with sessions.connect(ssh_server.target(), seconds=60) as session:
        assert session.ask(request)["survey"]["threads"]["value"] == os.cpu_count()
        with pytest.raises(SshError, match="profiler failed on the host: KeyError: 'action'"):
            session.ask({})
    assert [path.name for path in (tmp_path / "cache").iterdir()] == [sessions.program().name]


def test_the_agent_gets_its_request_and_can_read_its_own_archive(ssh_server, fake_agent):
    request = {"action": "anything", "text": "'\"\n{{ é }}"}
    reply = agents.ask(ssh_server.target(), request)
    assert reply == {"request": request, "archiveBytes": len(agents.archive())}


def test_the_archive_has_every_action_and_loads_none_unasked(tmp_path):
    (tmp_path / "agent.pyz").write_bytes(agents.archive())
    script = (
        "import sys; sys.path.insert(0, 'agent.pyz'); from sluice.agent import main\n"
        "assert not {'sluice.agent.' + f.split('.')[0] for f in main.ACTIONS.values()} & "
        "set(sys.modules)\n"
        "print(all(callable(main.find(function)) for function in main.ACTIONS.values()))"
    )
    command = [sys.executable, "-I", "-S", "-c", script]
    assert subprocess.check_output(command, cwd=tmp_path) == b"True\n"
    assert not any("slurm_setup" in n for n in zipfile.ZipFile(tmp_path / "agent.pyz").namelist())


def test_a_copy_of_the_agent_knows_the_words_in_installed_units(tmp_path):
    (tmp_path / "agent.pyz").write_bytes(agents.archive())
    done = subprocess.run([sys.executable, "-I", tmp_path / "agent.pyz"], capture_output=True)
    assert done.stderr == b"Give one of: guard, serve, connect, admit, leave.\n"

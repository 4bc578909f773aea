"""Harmless roles, run by the real ansible-runner against a server on loopback."""

import contextlib
import sys

import pydantic
import pytest
import yaml

from capi_provider.hosts import roles
from capi_provider.hosts.playbooks import Agents
from sluice.core.remote.logins import SshError
from sluice.core.resources.infrastructure import MachineSettings

SECRET = "hunter2"


class FakeHost:
    """Answers for the agent. Its log has the requests, and what the roles wrote between them."""

    def __init__(self, folder, target, agents):
        self.state, self.target = "rolesDue", target
        self._folder, self._agents = folder, agents
        self.log = folder / "log"
        self.log.touch()

    def add_role(self, name, *tasks):
        note = {"shell": f"echo {name} {{{{ sluice_stage }}}} >>{self.log}"}
        (self._folder / name / "tasks").mkdir(parents=True)
        (self._folder / name / "tasks/main.yaml").write_text(yaml.safe_dump([note, *tasks]))

    def play(self, target, request):
        stage = request.get("roles", "none")
        with self.log.open("a") as log:
            print("agent", stage, file=log)
        state = self.state if stage == "due" else "finished"
        return {"state": state, "removed": [], "python": sys.executable}

    async def ask(self, action, *names, **fields):
        return await self._agents.ask(self.target, {"action": action, "roles": names, **fields})

    def history(self):
        return self.log.read_text().splitlines()


@pytest.fixture
def host(ssh_server, tmp_path, monkeypatch):
    # Gathering takes seconds, and looks at the whole machine.
    monkeypatch.setenv("ANSIBLE_GATHERING", "explicit")
    monkeypatch.setenv("ANSIBLE_REMOTE_TMP", str(tmp_path / "remote"))
    with contextlib.closing(Agents(tmp_path / "work", 1, tmp_path)) as agents:
        fake = FakeHost(tmp_path, ssh_server.target(), agents)
        monkeypatch.setattr(agents, "_play", fake.play)
        yield fake
    assert list((tmp_path / "work").iterdir()) == []


async def test_roles_run_in_order_between_the_agents_two_checks(host):
    host.add_role("b", {"fail": None, "ignore_errors": True})
    host.add_role("a", {"block": [{"fail": None}], "rescue": [{"debug": None}]})
    assert (await host.ask("bootstrap", "b", "a"))["state"] == "finished"
    assert host.history() == ["agent due", "b bootstrap", "a bootstrap", "agent done"]


@pytest.mark.parametrize("state", ["refused", "running", "busy", "inUse", "dirty", "clean"])
async def test_no_role_runs_unless_the_agent_says_so(host, state):
    host.add_role("a")
    host.state = state
    assert (await host.ask("clean", "a"))["state"] == state
    assert host.history() == ["agent due"]


async def test_with_no_roles_or_by_force_the_agent_is_asked_once(host):
    await host.ask("bootstrap")
    await host.ask("clean", "missing", force=True)
    assert host.history() == ["agent none", "agent none"]


async def test_a_failed_cleaning_role_leaves_the_host_dirty_and_is_named(host):
    script = "echo {{ item }} is busy >&2; exit 3"
    host.add_role("a", {"name": "Wipe", "shell": script, "loop": ["sdb"]})
    host.add_role("b")
    reply = await host.ask("clean", "a", "b")
    assert (reply["state"], reply["removed"]) == ("dirty", [])
    [residue] = reply["residue"]
    assert 'task "Wipe" of the role a failed: ' in residue and residue.endswith("sdb is busy")
    assert host.history() == ["agent due", "a cleaning"]


@pytest.mark.parametrize(
    "task",
    [
        {"shell": f"echo {SECRET} >&2; exit 1"},
        {"fail": {"msg": "{{ item }}"}, "loop": [SECRET]},
    ],
)
async def test_no_log_hides_a_tasks_message(host, task):
    host.add_role("a", {"name": "Log in", "no_log": True, **task})
    cause = 'the task "Log in" of the role a failed: no_log hides its message'
    assert await host.ask("bootstrap", "a") == {"state": "rolesFailed", "cause": cause}


async def test_a_role_that_cannot_be_loaded_is_not_quoted(host):
    host.add_role("a", {"no_such_module": {"password": SECRET}})
    cause = (await host.ask("bootstrap", "a"))["cause"]
    assert "cannot load" in cause and "no_such_module" in cause and SECRET not in cause


async def test_roles_are_stopped_at_the_deadline(host, monkeypatch):
    monkeypatch.setattr(roles, "SECONDS", 3)
    host.add_role("a", {"command": "sleep 20"})
    assert "ran for over 3 s" in (await host.ask("bootstrap", "a"))["cause"]
    assert "agent done" not in host.history()


async def test_a_lost_host_is_worth_another_try(host, ssh_server):
    host.add_role("a")
    ssh_server.close()
    with pytest.raises(SshError, match="of the role a") as caught:
        await host.ask("bootstrap", "a")
    assert caught.value.reason == "Unreachable"


def test_a_manager_that_stops_is_no_failure_of_the_role():
    progress = roles.Progress(failure="one that was rescued")
    with pytest.raises(SshError, match="interrupted"):
        progress.cause("canceled", "")


@pytest.mark.parametrize("name", ["..", "/etc", "a/b", "{{ 7 }}", "a.b.c", "a\n", ""])
def test_a_name_is_never_a_path_or_a_template(name, tmp_path):
    with pytest.raises(pydantic.ValidationError):
        MachineSettings(bootstrap_roles=[name])
    with pytest.raises(SshError, match="There is no role"):
        roles.require(tmp_path, [name])


def test_a_hosts_words_are_never_a_template():
    assert roles.interpreter("/usr/bin/python3.9") == "/usr/bin/python3.9"
    assert roles.interpreter("/{{ 7 }}") == "auto_silent"


async def test_a_role_that_the_manager_lacks_is_named(host):
    with pytest.raises(SshError, match="no role absent in the manager's --roles-dir"):
        await host.ask("clean", "absent")
    with pytest.raises(SshError, match="has no --roles-dir"):
        roles.require(None, ["absent"])


def test_a_folder_with_no_tasks_is_no_role(tmp_path):
    (tmp_path / "wipe/defaults").mkdir(parents=True)
    with pytest.raises(SshError, match=r"wipe/tasks/main\.yaml"):
        roles.require(tmp_path, ["wipe"])

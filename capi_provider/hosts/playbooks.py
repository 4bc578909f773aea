"""Sends requests to the agent on a host, and runs the admin's roles, through ansible-runner."""

import asyncio
import base64
import concurrent.futures
import contextlib
import json
import os
import pathlib
import shlex
import shutil
import sysconfig
import tempfile
import threading
from collections.abc import Callable, Sequence

import ansible_runner

from capi_provider.hosts import roles
from sluice.core.errors import SluiceError
from sluice.core.kube.client import Client
from sluice.core.remote import agents
from sluice.core.remote.logins import SshError
from sluice.core.remote.ssh import Target
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json, Key

_PLAYBOOK = pathlib.Path(__file__).parents[1] / "ansible/host.yaml"
_TIMEOUT = 900
_PREFIX = "run-"
_LONGEST_ITEM = 300


class Agents:
    def __init__(
        self, work_dir: pathlib.Path, parallel: int, roles_dir: pathlib.Path | None = None
    ) -> None:
        self._work_dir, self._roles_dir = work_dir, roles_dir
        # Not `Workers`, as closing must wait until each run has removed its keys.
        self._pool = concurrent.futures.ThreadPoolExecutor(parallel, "ansible")
        # Apart, as a role may take an hour.
        self._role_pool = concurrent.futures.ThreadPoolExecutor(parallel, "roles")
        self._closing = threading.Event()
        work_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A manager that was killed leaves keys here.
        for stale in work_dir.glob(f"{_PREFIX}*"):
            shutil.rmtree(stale, ignore_errors=True)

    def close(self) -> None:
        """End the playbooks. What they started on the hosts goes on."""
        self._closing.set()
        self._pool.shutdown(cancel_futures=True)
        self._role_pool.shutdown(cancel_futures=True)

    def require_roles(self, names: Sequence[str]) -> None:
        roles.require(self._roles_dir, names)

    async def ask(self, target: Target, request: Json) -> Json:
        """A bootstrap or a cleaning may have the names of the admin's roles, as `roles`."""
        loop, request = asyncio.get_running_loop(), dict(request)
        if (names := request.pop("roles", None)) and not request.get("force"):
            return await loop.run_in_executor(
                self._role_pool, self._play_with_roles, target, request, names
            )
        return await loop.run_in_executor(self._pool, self._play, target, request)

    def _play(self, target: Target, request: Json) -> Json:
        results: list[Json] = []

        def collect(event: Json) -> None:
            if event.get("event", "").startswith("runner_on_") and "res" in event["event_data"]:
                results.append(event["event_data"]["res"])

        variables = _for_agent(target, request)
        status, output = self._run(target, str(_PLAYBOOK), variables, collect, _TIMEOUT)
        if results and "reply" in results[-1]:
            reply: Json = json.loads(base64.b64decode(results[-1]["reply"]))
            return reply
        cause = results[-1].get("msg") if results else output[-300:]
        reason = "Unreachable" if results and results[-1].get("unreachable") else "AgentFailed"
        raise SshError(reason, f"Ansible failed on {target.address}: {cause or status}".strip())

    def _play_with_roles(self, target: Target, request: Json, names: Sequence[str]) -> Json:
        """In one turn of the pool, so that no wait comes between the agent's check and a role."""
        reply = self._play(target, {**request, "roles": "due"})
        if reply["state"] != "rolesDue":
            return reply
        self.require_roles(names)
        playbook = roles.playbook(names, request["action"], become=target.user != "root")
        variables = {"ansible_python_interpreter": roles.interpreter(reply["python"])}
        progress = roles.Progress()
        status, output = self._run(target, playbook, variables, progress.note, roles.SECONDS)
        if cause := progress.cause(status, output):
            return roles.failed_reply(request["action"], reply, cause)
        return self._play(target, {**request, "roles": "done"})

    def _run(
        self,
        target: Target,
        playbook: str | list[Json],
        variables: Json,
        note: Callable[[Json], None],
        seconds: int,
    ) -> tuple[str, str]:
        """Return ansible-runner's status, and what Ansible printed."""

        def handle(event: Json) -> bool:
            note(event)
            return False  # Keeps the event off the disk.

        with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=self._work_dir) as name:
            folder = pathlib.Path(name)
            (folder / "inventory.json").write_text(json.dumps(_inventory(target, variables)))
            run = ansible_runner.run(
                private_data_dir=name,
                playbook=playbook,
                inventory=str(folder / "inventory.json"),
                roles_path=self._roles_dir and str(self._roles_dir),
                envvars=_environment(target, folder),
                settings={"pexpect_timeout": 1},
                event_handler=handle,
                cancel_callback=self._closing.is_set,
                timeout=seconds,
                quiet=True,
                suppress_env_files=True,
            )
            with run.stdout as output:
                return run.status, output.read()


async def ask_once(api: Client, key: Key, request: Json) -> Json:
    """For a command, which has no manager's Agents."""
    body = await api.find(Host.KIND, key)
    if body is None:
        raise SluiceError(f"There is no Host {key.name!r}; `sluice host list` shows them.")
    target = await Target.of(api, Host.model_validate(body))
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Agents(pathlib.Path(folder), 1)) as own,
    ):
        return await own.ask(target, request)


def printable(item: str) -> str:
    """One item of an agent's list. Users name their files and processes as they please."""
    shown = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in item)
    return shown if len(shown) <= _LONGEST_ITEM else f"{shown[:_LONGEST_ITEM]}..."


def _inventory(target: Target, variables: Json) -> Json:
    login = {
        "ansible_host": target.address,
        "ansible_port": target.port,
        "ansible_user": target.user,
    }
    return {"all": {"hosts": {"host": login | variables}}}


def _for_agent(target: Target, request: Json) -> Json:
    return {
        "ansible_become": target.user != "root",
        "sluice_python": base64.b64encode(shlex.join(target.python).encode()).decode(),
        "sluice_program": base64.b64encode(agents.source(request).encode()).decode(),
    }


def _environment(target: Target, folder: pathlib.Path) -> dict[str, str]:
    (folder / "ansible.cfg").touch()
    return {
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]),
        "LC_ALL": "C.UTF-8",
        "ANSIBLE_CONFIG": str(folder / "ansible.cfg"),
        "ANSIBLE_HOME": str(folder),
        "ANSIBLE_SSH_ARGS": shlex.join(target.openssh_options(folder)),
        "ANSIBLE_HOST_KEY_CHECKING": "True",
        # One connection, and no secret in a file on the host.
        "ANSIBLE_PIPELINING": "True",
        "ANSIBLE_NOCOLOR": "True",
        "ANSIBLE_INVENTORY_ENABLED": "yaml",
        "ANSIBLE_TIMEOUT": "30",
    }

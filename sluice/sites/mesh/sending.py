"""Runs the on-host program over SSH. Ansible would take a second for each of many small changes."""

import asyncio
import base64
import concurrent.futures
import functools
import json

from sluice import agent
from sluice.core.kube.client import Client
from sluice.core.remote import ssh
from sluice.core.remote.logins import SshError
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json
from slurm_bridge import archives

_THREADS = 64
_PACKAGE = "sluice.agent.mesh"
_FROM_AGENT = ("claims", "facts", "firewalld", "system", "undo_scripts")
# Imports the program from memory, so that a refused request leaves no file.
_LOADER = f"""\
import base64, json, os, sys
program = base64.b64decode(PROGRAM)
memory = open(os.memfd_create("program"), "wb")
memory.write(program)
memory.flush()
sys.path.insert(0, "/proc/self/fd/%d" % memory.fileno())
from {_PACKAGE} import main
main.answer(json.loads(base64.b64decode(REQUEST)), program)
"""


class Sender:
    def __init__(self, api: Client) -> None:
        self._api = api
        self._threads = concurrent.futures.ThreadPoolExecutor(_THREADS, "mesh")

    async def ask(self, host: Host, request: Json) -> Json:
        """A reply with `reason` and `message` tells of a failure."""
        try:
            target = await ssh.Target.of(self._api, host)
            if target.host_key is None:
                raise SshError("Connecting", "The Host's key is not pinned yet.")
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._threads, _send, target, request)
        except SshError as error:
            return {"reason": error.reason, "message": str(error)}


@functools.cache
def program() -> bytes:
    modules = [_PACKAGE, *agent.NEEDS, *(f"sluice.agent.{name}" for name in _FROM_AGENT)]
    return archives.pack(modules, f"{_PACKAGE}.main")


def source(request: Json) -> str:
    data = {"PROGRAM": program(), "REQUEST": json.dumps(request).encode()}
    return "".join(f"{name} = {base64.b64encode(data[name])!r}\n" for name in data) + _LOADER


def _send(target: ssh.Target, request: Json) -> Json:
    with ssh.log_in(target) as transport:
        return ssh.run_python(transport, target, source(request))

"""Makes the program that brings the agent to a host, and hands it one request."""

import base64
import functools
import json
import pkgutil

from sluice import agent
from sluice.core.remote import ssh
from sluice.core.resources.kinds import Json
from slurm_bridge import archives

# The file has no name, so a request leaves nothing on the host unless its action does.
_LOADER = """\
import base64, json, os, sys, tempfile
archive = tempfile.TemporaryFile(dir="/run" if os.geteuid() == 0 else None)
archive.write(base64.b64decode(ARCHIVE))
archive.flush()
sys.argv = ["/proc/self/fd/%d" % archive.fileno()]
sys.path.insert(0, sys.argv[0])
from sluice.agent import main
main.answer(json.loads(base64.b64decode(REQUEST)))
"""


def ask(target: ssh.Target, request: Json) -> Json:
    """By plain SSH, for the actions that are quick. This blocks."""
    return ssh.run(target, source(request))


@functools.cache
def archive() -> bytes:
    parts = {part.name for part in pkgutil.iter_modules(agent.__path__)}
    # That one travels in bootstrap data.
    modules = [f"{agent.__name__}.{name}" for name in parts - {"slurm_setup"}]
    return archives.pack([*modules, *agent.NEEDS], "sluice.agent.main")


def source(request: Json) -> str:
    data = {"ARCHIVE": archive(), "REQUEST": json.dumps(request).encode()}
    return "".join(f"{name} = {base64.b64encode(data[name])!r}\n" for name in data) + _LOADER

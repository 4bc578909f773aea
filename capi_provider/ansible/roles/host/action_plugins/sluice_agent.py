"""An Ansible action that puts Sluice's agent on the host and hands it one request.

A module would cost half a second more for each run, to be packed here and unpacked there.
"""

from __future__ import annotations

import base64
import shlex
from typing import Any

from ansible.plugins.action import ActionBase

# Standard input has the agent on its first line, and the request on its second. The file is named
# by content, so that a bootstrap under way keeps the version that it started with.
_LOADER = """
import base64, hashlib, io, os, runpy, sys
program, request = map(base64.b64decode, sys.stdin.read().split())
os.makedirs('/run/sluice', 0o700, exist_ok=True)
path = '/run/sluice/agent-%s.pyz' % hashlib.sha256(program).hexdigest()[:16]
draft = '%s.%d' % (path, os.getpid())
with open(draft, 'wb') as file:
    file.write(program)
os.replace(draft, path)
sys.stdin, sys.argv = io.StringIO(request.decode()), [path]
runpy.run_path(path, run_name='__main__')
"""


class ActionModule(ActionBase):  # type: ignore[misc]
    def run(self, tmp: object = None, task_vars: object = None) -> dict[str, Any]:
        lines = f"{self._task.args['program']}\n{self._task.args['request']}\n"
        python = base64.b64decode(self._task.args["python"]).decode()
        command = f"{python} -I -S -c {shlex.quote(_LOADER)}"
        done = self._low_level_execute_command(command, in_data=lines.encode())
        if done["rc"]:
            return {"failed": True, "msg": done["stderr"].strip()[-800:]}
        # A login script may print before the agent does.
        reply = done["stdout_lines"][-1]
        return {"changed": True, "reply": base64.b64encode(reply.encode()).decode()}

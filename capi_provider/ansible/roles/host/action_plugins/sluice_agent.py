"""An Ansible action that runs a Python program on the host, and returns its last line.

A module would cost half a second more for each run, to be packed here and unpacked there.
"""

from __future__ import annotations

import base64
from typing import Any

from ansible.plugins.action import ActionBase


class ActionModule(ActionBase):  # type: ignore[misc]
    def run(self, tmp: object = None, task_vars: object = None) -> dict[str, Any]:
        python, program = (base64.b64decode(self._task.args[key]) for key in ("python", "program"))
        done = self._low_level_execute_command(f"{python.decode()} -I -S -", in_data=program)
        if done["rc"]:
            return {"failed": True, "msg": done["stderr"].strip()[-800:]}
        # A login script may print before the agent does.
        reply = done["stdout_lines"][-1]
        return {"changed": True, "reply": base64.b64encode(reply.encode()).decode()}

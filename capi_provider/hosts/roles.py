"""The admin's own Ansible roles: which there are, their playbook, and why a run of it failed."""

import dataclasses
import pathlib
import re
from collections.abc import Sequence

from sluice.core.remote.logins import SshError
from sluice.core.resources import base
from sluice.core.resources.kinds import Json

SECONDS = 3600
_STAGES = {"bootstrap": "bootstrap", "clean": "cleaning"}
_FAILURES = ("runner_on_failed", "runner_on_unreachable")
_LONGEST_TASK, _LONGEST_MESSAGE = 60, 150


def require(folder: pathlib.Path | None, names: Sequence[str]) -> None:
    """A name can only choose among the roles of whoever installed the manager."""
    for name in names:
        if folder is None:
            message = f"The role {name} is asked for, but the manager has no --roles-dir."
            raise SshError("RoleMissing", message)
        # Ansible takes an empty folder for a role that succeeds.
        mains = (
            main for part in ("tasks", "meta") for main in (folder / name / part).glob("main*")
        )
        if not (re.fullmatch(base.ROLE_NAME, name) and any(mains)):
            remedy = f"Add {name}/tasks/main.yaml there."
            message = f"There is no role {name} in the manager's --roles-dir, {folder}. {remedy}"
            raise SshError("RoleMissing", message)


def playbook(names: Sequence[str], action: str, *, become: bool) -> list[Json]:
    variables = {"sluice_stage": _STAGES[action]}
    return [{"hosts": "all", "become": become, "vars": variables, "roles": list(names)}]


def interpreter(path: str) -> str:
    """The agent's Python. A host says which that is, and its words must not become a template."""
    return path if re.fullmatch(r"/[-\w./+]+", path) else "auto_silent"


def failed_reply(action: str, reply: Json, cause: str) -> Json:
    """What stands for the agent's last answer, which is never asked for after a failure."""
    if action == "clean":
        return {**reply, "state": "dirty", "residue": [f"work undone: {cause}"]}
    return {"state": "rolesFailed", "cause": cause}


@dataclasses.dataclass
class Progress:
    """Follows Ansible's events. Those are censored where a task has no_log."""

    task: str = "the start"
    failure: str = ""
    unreachable: bool = False

    def note(self, event: Json) -> None:
        kind, data = event.get("event"), event.get("event_data", {})
        if kind in ("playbook_on_task_start", "playbook_on_handler_task_start"):
            self.task = _name_of(data)
        elif kind in _FAILURES and not data.get("ignore_errors"):
            self.failure = f"{_name_of(data)} failed: {_message(data['res'])}"
            self.unreachable = kind == "runner_on_unreachable"

    def cause(self, status: str, output: str) -> str:
        """Empty if the roles succeeded. Raises SshError where a new try may go better."""
        if status == "successful":
            return ""
        if status == "timeout":
            return f"the roles ran for over {SECONDS} s, and were stopped at {self.task}"
        if self.unreachable:
            raise SshError("Unreachable", f"The host was lost, so {self.failure}.")
        if status == "failed" and self.failure:
            return self.failure
        # Only this line, as Ansible goes on to quote the file, which may hold secrets.
        if status == "failed" and (found := re.search(r"(?m)^(?:\[ERROR\]:|ERROR!) (.*)", output)):
            return f"Ansible cannot load the roles: {_brief(found[1], _LONGEST_MESSAGE)}"
        raise SshError("AgentFailed", f"Ansible was interrupted at {self.task}.")


def _name_of(data: Json) -> str:
    role = f" of the role {data['role']}" if data.get("role") else ""
    return f'the task "{_brief(data["task"], _LONGEST_TASK)}"{role}'


def _message(result: Json) -> str:
    # A loop, and the gathering of facts, only say that a part has failed.
    parts = [*(result.get("results") or ()), *result.get("failed_modules", {}).values()]
    result = next((part for part in parts if isinstance(part, dict) and part.get("failed")), result)
    if "censored" in result:
        return "no_log hides its message"
    errors = result.get("stderr") or result.get("module_stderr") or ""
    last_error = str(errors).strip().rpartition("\n")[2]
    return _brief(f"{result.get('msg') or ''} {last_error}", _LONGEST_MESSAGE) or "no message"


def _brief(text: str, length: int) -> str:
    return "".join(filter(str.isprintable, " ".join(text.split())))[:length].rstrip(".")

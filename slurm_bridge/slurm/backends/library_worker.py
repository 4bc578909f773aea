"""Runs pyslurm, which holds the GIL through each request, and whose fatal errors end the process.

It is sent as text, to a Python that has the site's packages, so it stands alone. Each line of
input is a request, and gets a line of output.
"""

from __future__ import annotations

import importlib
import json
import os
import pathlib
import signal
import sys
from typing import Any

# Slurm's errors for no such job, and for one that has ended.
_ENDED = (2017, 2021)
_FIELDS = (
    *("job_id", "array_job_id", "array_task_id", "array_task_str", "het_job_id", "het_job_offset"),
    *("user_id", "job_state", "state_reason", "nodes", "start_time", "end_time", "time_limit"),
    *("name", "partition", "restart_cnt", "tres_alloc_str", "tres_req_str"),
)
# The fields of pyslurm that fill these two of Slurm's.
_TRES = {"tres_per_node": "gres_per_node", "tres_per_task": "gpus_per_task"}


class Unfit(Exception):
    """Nothing was asked of Slurm, or nothing that changes it."""


def versions(pyslurm: Any) -> object:
    """pyslurm's own, and that of the Slurm that it was built against."""
    return [pyslurm.__version__, pyslurm.slurm_api_version()[:2]]


def jobs(pyslurm: Any, uid: int | None) -> list[dict[str, Any]]:
    """Only the older interface can ask for one account's jobs, and not every release has it."""
    # Only for now, as pyslurm copies Slurm's variables into each job.
    os.environ["SLURM_BITSTR_LEN"] = "0"
    try:
        found = pyslurm.job().get() if uid is None else pyslurm.job().find_user(uid)
    except (AttributeError, ValueError) as error:
        raise Unfit(error) from None
    finally:
        del os.environ["SLURM_BITSTR_LEN"]
    return [{name: job[name] for name in _FIELDS} for job in found.values()]


def partitions(pyslurm: Any) -> object:
    return [[item.name, item.is_default, item.state] for item in pyslurm.Partitions.load().values()]


def submit(pyslurm: Any, fields: dict[str, Any]) -> object:
    # pyslurm would send a file of that name in the script's place.
    try:
        if pathlib.Path(fields["script"]).exists():
            raise Unfit("The script is also a path")
        _keep_spelling(pyslurm, fields)
        # Given an empty list, or nothing, it would turn on every kind of profiling.
        description = pyslurm.JobSubmitDescription(**fields, profile_types=iter(()))
    except (OSError, AttributeError) as error:
        raise Unfit(error) from None
    try:
        return description.submit()
    except TypeError as error:
        raise Unfit(error) from None


def _keep_spelling(pyslurm: Any, fields: dict[str, Any]) -> None:
    """pyslurm writes gres:gpu:1, which Slurm accepts and then runs the job without a GPU.

    Each text goes in a list, at which pyslurm's own function fails before it sends anything. So a
    release in which that cannot be replaced leaves the job to sbatch.
    """
    for name in _TRES.keys() & fields.keys():
        fields[_TRES[name]] = [fields.pop(name)]
        pyslurm.utils.cstr.from_gres_dict = lambda texts, kind="": texts and texts[0]


def deliver(pyslurm: Any, name: str, state: str, urgent: bool) -> object:
    found = [job for job in jobs(pyslurm, os.geteuid()) if job["name"] == name]
    # Slurm would take a task's number for that of its whole array.
    if any(job["array_job_id"] for job in found):
        raise Unfit("It is an array")
    for job in found:
        if job["job_state"] == state or not state:
            number, batch_only = (signal.SIGURG, 1) if urgent else (signal.SIGKILL, 0)
            try:
                pyslurm.slurm_kill_job(job["job_id"], number, batch_only)
            except ValueError as error:
                if error.args[1] not in _ENDED:
                    raise pyslurm.RPCError(error.args[1]) from None
    return None


def main() -> None:
    # Whatever the library prints must not be taken for an answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    operations = {each.__name__: each for each in (versions, jobs, partitions, submit, deliver)}
    for line in sys.stdin:
        name, arguments = json.loads(line)
        print(json.dumps(_answer(operations[name], arguments)), file=answers, flush=True)


def _answer(operation: Any, arguments: list[object]) -> dict[str, object]:
    try:
        pyslurm = importlib.import_module("pyslurm")
    except ImportError as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == "pyslurm"
        return {"unfit": "" if absent else f"pyslurm does not import: {error}"}
    try:
        return {"result": operation(pyslurm, *arguments)}
    except Unfit as error:
        return {"unfit": str(error)}
    except pyslurm.RPCError as error:
        return {"error": str(error)}


if __name__ == "__main__":
    main()

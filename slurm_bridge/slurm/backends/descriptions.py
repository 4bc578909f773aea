"""Turns sbatch's options into a job's description for slurmrestd or pyslurm.

An option is here only if it gives the very job that sbatch would. Any other raises Unfit.
"""

from __future__ import annotations

import os
import pathlib
import re
import resource
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from slurm_bridge.slurm import processes, units
from slurm_bridge.slurm.accounts import Account
from slurm_bridge.slurm.backends.direct import Unfit
from slurm_bridge.slurm.sbatch import values

_NOT_SET = 0xFFFE
# So that an mpirun in the job starts its helpers through srun.
_MPI = {
    **dict.fromkeys(("HYDRA_BOOTSTRAP", "I_MPI_HYDRA_BOOTSTRAP"), "slurm"),
    "HYDRA_LAUNCHER_EXTRA_ARGS": "--external-launcher",
    "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS": "--external-launcher",
    "OMPI_MCA_plm_slurm_args": "--external-launcher",
    "PRTE_MCA_plm_slurm_args": "--external-launcher",
}
_LIMITS = ("AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "RSS", "STACK")


def _match(pattern: str, text: str) -> re.Match[str]:
    if found := re.fullmatch(pattern, text, re.ASCII):
        return found
    raise Unfit(text)


def _text(text: str) -> str:
    return _match(".+", text)[0]


def _count(text: str) -> int:
    """Small enough for each of Slurm's fields."""
    return int(_match("[1-9][0-9]{0,3}", text)[0])


def _size(text: str) -> int:
    return values.mebibytes(_match("[1-9][0-9]{0,8}[KMG]?", text)[0])


def _minutes(text: str) -> int:
    """Only whole minutes, and never none."""
    _match("[1-9][0-9]{0,6}|([0-9]{1,3}-)?[0-9]{1,3}:[0-5][0-9]:00", text)
    if minutes := int(units.seconds(text)) // 60:
        return minutes
    raise Unfit(text)


def _gpus(text: str) -> str:
    return f"gres/{_match('gpu(:[a-z][-a-z0-9_.]*)?:[1-9][0-9]{0,2}', text)[0]}"


def _switch(text: str) -> bool:
    return bool(_match("", text))


class _Field(NamedTuple):
    read: Callable[[str], object]
    rest: str
    # Empty where pyslurm has none.
    pyslurm: str = ""


FIELDS = {
    "account": _Field(_text, "account", "account"),
    "array": _Field(_text, "array", "array"),
    "chdir": _Field(
        lambda text: _match("/.*", text)[0], "current_working_directory", "working_directory"
    ),
    "comment": _Field(_text, "comment", "comment"),
    "constraint": _Field(_text, "constraints", "constraints"),
    "cpus-per-task": _Field(_count, "cpus_per_task", "cpus_per_task"),
    "dependency": _Field(_text, "dependency", "dependencies"),
    "gres": _Field(_gpus, "tres_per_node", "tres_per_node"),
    "hold": _Field(_switch, "hold", "priority"),
    "job-name": _Field(_text, "name", "name"),
    "licenses": _Field(_text, "licenses", "licenses"),
    "mem": _Field(_size, "memory_per_node", "memory_per_node"),
    "mem-per-cpu": _Field(_size, "memory_per_cpu", "memory_per_cpu"),
    "nice": _Field(_count, "nice", "nice"),
    "nodes": _Field(_count, "minimum_nodes", "nodes"),
    "ntasks": _Field(_count, "tasks", "ntasks"),
    "ntasks-per-node": _Field(_count, "tasks_per_node", "ntasks_per_node"),
    "output": _Field(_text, "standard_output", "standard_output"),
    "partition": _Field(_text, "partition", "partitions"),
    "prefer": _Field(_text, "prefer"),
    "qos": _Field(_text, "qos", "qos"),
    "reservation": _Field(_text, "reservation", "reservations"),
    "time": _Field(_minutes, "time_limit", "time_limit"),
    "time-min": _Field(_minutes, "time_minimum", "time_limit_min"),
    "tmp": _Field(_size, "temporary_disk_per_node", "temporary_disk_per_node"),
}


def for_rest(account: Account, options: Mapping[str, str]) -> dict[str, Any]:
    asked = _read(options)
    job = {FIELDS[name].rest: value for name, value in asked.items()}
    variables, cpus = _environment(account, asked), asked.get("cpus-per-task")
    job.update(maximum_nodes=asked["nodes"], minimum_cpus=asked["ntasks"] * (cpus or 1))
    # Left out, Slurm 24.11 takes this for "no", and not for "as the site has it".
    job["oom_kill_step"] = _NOT_SET
    job.update(requeue=False, flags=["EXACT_TASK_COUNT_REQUESTED"])
    if cpus:
        job["flags"].append("EXACT_CPU_COUNT_REQUESTED")
        job["tres_per_task"] = variables["SLURM_TRES_PER_TASK"]
    return {**job, "environment": [f"{name}={value}" for name, value in variables.items()]}


def for_pyslurm(account: Account, options: Mapping[str, str]) -> dict[str, Any]:
    asked = _read(options)
    job = {FIELDS[name].pyslurm: value for name, value in asked.items()}
    if "" in job:
        raise Unfit("pyslurm lacks a field")
    if "gres" in asked and "cpus-per-task" not in asked:
        raise Unfit("pyslurm would ask for one CPU, in place of the site's DefCpuPerGPU")
    if {"cpus-per-task", "mem-per-cpu"} <= asked.keys():
        raise Unfit("Slurm may add CPUs for MaxMemPerCPU, and would not tell srun of them")
    if "hold" in asked:
        job["priority"] = 0
    variables = _environment(account, asked)
    if "cpus-per-task" in asked:
        job["tres_per_task"] = variables["SLURM_TRES_PER_TASK"]
    return {**job, "is_requeueable": False, "environment": variables}


def _read(options: Mapping[str, str]) -> dict[str, Any]:
    if not {"job-name", "chdir", "nodes", "ntasks"} <= options.keys() <= FIELDS.keys():
        raise Unfit("An option is missing, or has no field")
    asked: dict[str, Any] = {name: FIELDS[name].read(value) for name, value in options.items()}
    # sbatch has rules of its own for counts that do not fit together.
    if asked["ntasks"] != asked["nodes"] * asked.get("ntasks-per-node", 1):
        raise Unfit("The tasks are not shared out evenly")
    return asked


def _environment(account: Account, asked: Mapping[str, Any]) -> dict[str, str]:
    """What sbatch would hand on. slurmd takes the job's umask and limits from it."""
    found = {**processes.environment(account), **_MPI}
    for name in _LIMITS:
        limit = resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))[0]
        found[f"SLURM_RLIMIT_{name}"] = str(limit % 2**64)
    # os.umask() cannot read it without changing it, under the feet of other threads.
    umask = pathlib.Path("/proc/self/status").read_text().partition("Umask:")[2].split()[0]
    found.update(SLURM_UMASK=umask, SLURM_PRIO_PROCESS=str(os.getpriority(os.PRIO_PROCESS, 0)))
    found.update(SLURM_SUBMIT_DIR="/", SLURM_SUBMIT_HOST=os.uname().nodename)
    found.update(SLURM_NTASKS=str(asked["ntasks"]), SLURM_NPROCS=str(asked["ntasks"]))
    if "ntasks-per-node" in asked:
        found["SLURM_NTASKS_PER_NODE"] = str(asked["ntasks-per-node"])
    if cpus := asked.get("cpus-per-task"):
        found.update(SLURM_CPUS_PER_TASK=str(cpus), SLURM_TRES_PER_TASK=f"cpu={cpus}")
    return found

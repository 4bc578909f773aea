"""What a job asks for in place of an option that its site rejects."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping

from slurm_bridge.slurm.sbatch import values
from slurm_bridge.slurm.sbatch.checks import Options

# A job can do without these. Each has a value that no site could mind, for trying the option.
DISPENSABLE = {"comment": "sluice", "no-requeue": "", "nice": "1", "time-min": "1"}
MEMORY = {"mem": "100M", "mem-per-cpu": "100M"}
GPU_OPTIONS = ("gres", "gpus-per-node", "gpus")
# With these, Slurm decides how many CPUs a job has on a node.
_OPEN_CPUS = {"cpus-per-gpu", "ntasks-per-gpu", "mincpus"}
_ONLY_GPUS = re.compile(r"gpu:((?:[^:,]+:)?)(\d+)")
_MEANINGS = {
    "comment": "jobs go without it",
    "no-requeue": "the bridge itself cancels a job that is requeued after its pod has started",
    "nice": "pods of a low priority queue like the others",
    "time-min": "a job asks for its least time as its limit",
    "mem": "jobs ask for the same memory by --mem-per-cpu",
    "mem-per-cpu": "jobs ask for the same memory by --mem",
    "gres": "jobs ask for the same GPUs by --gpus-per-node",
    "gpus-per-node": "jobs on one node ask for the same GPUs by --gpus",
    "partition": "a pod that selects one runs only if the site chooses the same",
}


def apply(options: Mapping[str, str], rejected: Collection[str]) -> Options:
    """GPUs are never left out. Memory may be, and the caller must then see what the job gets."""
    job = {k: v for k, v in options.items() if k not in rejected or k not in DISPENSABLE}
    if "time-min" in options and "time-min" in rejected:
        job["time"] = options["time-min"]
    memory = next((name for name in MEMORY if name in job and name in rejected), None)
    uncounted = _OPEN_CPUS & job.keys() or (memory == "mem-per-cpu" and "exclusive" in job)
    if memory and not uncounted:
        total = memory_asked(job)
        del job[memory]
        if "mem" not in rejected:
            job["mem"] = f"{total}M"
        elif "mem-per-cpu" not in rejected:
            job["mem-per-cpu"] = f"{math.ceil(total / cpus_per_node(job))}M"
    usable = (form for name, form in gpu_forms(job).items() if name not in rejected)
    return next(usable, job)


def gpu_forms(options: Mapping[str, str]) -> dict[str, Options]:
    """The job with each of the options that ask for the same GPUs, the usual one first."""
    found = _ONLY_GPUS.fullmatch(options.get("gres", ""))
    if not found:
        return {}
    rest, gpus = without(options, ["gres"]), found[1] + found[2]
    forms = {"gres": dict(options), "gpus-per-node": rest | {"gpus-per-node": gpus}}
    # Over several nodes, Slurm might share them out unevenly.
    return forms | ({"gpus": rest | {"gpus": gpus}} if options.get("nodes") == "1" else {})


def with_one_gpu(options: Mapping[str, str]) -> Options:
    return {**options, "gres": _ONLY_GPUS.sub(r"gpu:\g<1>1", options["gres"])}


def without(options: Mapping[str, str], names: Collection[str]) -> Options:
    return {name: value for name, value in options.items() if name not in names}


def cpus_per_node(options: Mapping[str, str]) -> int:
    tasks = options.get("ntasks-per-node") or options.get("ntasks", "1")
    return int(tasks) * int(options.get("cpus-per-task", 1))


def memory_asked(options: Mapping[str, str]) -> int:
    """In MiB for each node, or zero."""
    each = values.mebibytes(options.get("mem-per-cpu", "0")) * cpus_per_node(options)
    return values.mebibytes(options.get("mem", "0")) or each


def explain(rejected: Collection[str]) -> list[str]:
    meanings = dict(_MEANINGS)
    if MEMORY.keys() <= set(rejected):
        del meanings["mem-per-cpu"]
        meanings["mem"] = (
            "as it also rejects --mem-per-cpu, a job gets the site's default memory. A pod's "
            "limit is not enforced, and a pod is refused if the default is seen to be too little"
        )
    if "gpus-per-node" in rejected:
        meanings["gres"] = meanings.pop("gpus-per-node")
    return [f"The site rejects --{k}: {text}." for k, text in meanings.items() if k in rejected]

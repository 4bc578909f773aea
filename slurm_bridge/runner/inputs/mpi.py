"""What srun gives a task for MPI to start with, made fit to pass into a container."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

from slurm_bridge.runner.sandbox.mounts import Mount

_PREFIXES = ("PMI_", "PMIX_")
# Libraries read these to tell that srun has started them.
_STEP = (
    *("JOB_ID", "JOBID", "STEP_ID", "STEPID", "PROCID", "LOCALID", "NODEID"),
    *("NTASKS", "NTASKS_PER_NODE", "NNODES", "NODELIST", "JOB_NODELIST", "STEP_NODELIST"),
    *("STEP_NUM_TASKS", "STEP_NUM_NODES", "STEP_TASKS_PER_NODE", "MPI_TYPE"),
)
# A container has neither munge's socket nor a view of the server's shared memory.
_IN_A_CONTAINER = {"PMIX_MCA_psec": "native", "PMIX_MCA_gds": "hash"}
# Nor can it read the memory of a rank in another, and Open MPI's own shared memory crashes there.
_WITH_NEIGHBOURS = {
    "MPIR_CVAR_CH4_CMA_ENABLE": "0",
    "OMPI_MCA_btl": "^sm,vader",
    "UCX_POSIX_USE_PROC_LINK": "n",
    "UCX_TLS": "^cma",
}


class Connection(NamedTuple):
    variables: dict[str, str]
    descriptors: list[int]
    mounts: list[Mount]


def connect(job: Mapping[str, str], *, neighbours: bool) -> Connection:
    step = {f"SLURM_{name}" for name in _STEP}
    variables = {k: v for k, v in job.items() if k.startswith(_PREFIXES) or k in step}
    descriptors = [int(job["PMI_FD"])] if "PMI_FD" in job else []
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    server = job.get("PMIX_SERVER_TMPDIR", "").rstrip("/")
    mounts = [Mount(os.path.realpath(server), ".", server)] if os.path.isdir(server) else []
    variables |= (_IN_A_CONTAINER if server else {}) | (_WITH_NEIGHBOURS if neighbours else {})
    return Connection(variables, descriptors, mounts)

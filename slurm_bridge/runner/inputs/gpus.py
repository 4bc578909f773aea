"""Shares the job's GPUs out among the pod's containers."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

from slurm_bridge.runner import shapes
from slurm_bridge.runner.errors import Blocked

_CUDA, _ROCR = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"
_VARIABLES = (_CUDA, _ROCR, "GPU_DEVICE_ORDINAL")
_LIBRARIES = "/.singularity.d/libs"


class Share(NamedTuple):
    # Apptainer's options, which bring in the devices and the driver's libraries.
    flags: tuple[str, ...]
    variables: dict[str, str]

    def applied_to(self, env: dict[str, str], *, in_image: bool) -> dict[str, str]:
        """Over the pod's own values: there, index 0 could be another job's GPU."""
        env = env | self.variables
        if self.flags and in_image:
            paths = (env.get("LD_LIBRARY_PATH"), _LIBRARIES)
            env["LD_LIBRARY_PATH"] = ":".join(filter(None, paths))
        return env


def share(
    spec: shapes.Container,
    workload: shapes.Workload,
    job: Mapping[str, str],
    seat: tuple[int, int] = (0, 1),
) -> Share:
    """`job` is Slurm's environment, whose indices already allow for a device cgroup.

    `seat` says which of how many pods of the job on this node it is.
    """
    listed = next(filter(None, map(job.get, (*_VARIABLES, "SLURM_JOB_GPUS"))), "")
    # Without a count from Slurm, a variable was only inherited.
    granted = "SLURM_GPUS_ON_NODE" in job or "SLURM_JOB_GPUS" in job
    devices = listed.split(",") if listed and granted else []
    if "SLURM_GPUS_PER_TASK" in job or "gpu" in job.get("SLURM_TRES_PER_TASK", ""):
        seat = (0, 1)  # srun has shared them out already.
    # Too few to go round are for all the pods to share, unless a container claims some.
    if (each := len(devices) // seat[1]) or spec["gpus"]:
        devices = devices[seat[0] * each : (seat[0] + 1) * each]
    if claim := spec["gpus"]:
        vendor, own = claim["vendor"], devices[claim["first"] : claim["first"] + claim["count"]]
        if len(own) < claim["count"]:
            message = f"The job has {len(devices)} GPUs, too few for the pod's containers."
            advice = "Remove the annotation that asks for GPUs, or raise it."
            raise Blocked("CreateContainerError", f"{message} {advice}", final=True)
    elif not devices:
        return Share((), {})
    elif spec["role"] == "main" and not any(item["gpus"] for item in workload["containers"]):
        # Only an sbatch option has asked, and that names no container and no vendor.
        vendor, own = "amd" if os.path.exists("/dev/kfd") else "nvidia", devices
        vendor = "nvidia" if os.path.exists("/dev/nvidiactl") else vendor
    else:
        return Share((), dict.fromkeys(_VARIABLES, ""))
    variables = dict.fromkeys(_VARIABLES, ",".join(own))
    if vendor == "nvidia":
        return Share(("--nv",), variables)
    # HIP and OpenCL count within what ROCr has left visible.
    within = ",".join(map(str, range(len(own))))
    return Share(("--rocm",), dict.fromkeys(_VARIABLES, within) | {_ROCR: variables[_ROCR]})

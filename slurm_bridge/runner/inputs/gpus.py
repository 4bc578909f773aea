"""Shares the job's GPUs out among the pod's containers."""

from __future__ import annotations

import glob
import os
from collections.abc import Mapping
from typing import NamedTuple

from slurm_bridge.runner import shapes
from slurm_bridge.runner.errors import Blocked

_CUDA, _OPENCL = "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"
# Slurm sets them all, unless gres.conf names the vendor.
_SLURMS = (_CUDA, "ROCR_VISIBLE_DEVICES", _OPENCL)
# Not ROCr's, with which Ray refuses to start, and by which HIP's would count anew.
_VENDORS = {"nvidia": [_CUDA], "amd": ["HIP_VISIBLE_DEVICES", _OPENCL]}
_LIBRARIES = "/.singularity.d/libs"


class Share(NamedTuple):
    # Whose devices and driver the runtime is to bring in. Empty means none.
    vendor: str
    variables: dict[str, str]
    # It sees none of its neighbours' GPUs, so its own begin at index 0.
    apart: bool = False

    def applied_to(self, env: dict[str, str], *, in_image: bool) -> dict[str, str]:
        """Over the pod's own values: there, index 0 could be another job's GPU."""
        if self.variables:
            env = {k: v for k, v in env.items() if k not in _SLURMS} | self.variables
        if self.vendor and in_image:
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
    listed = next(filter(None, map(job.get, (*_SLURMS, "SLURM_JOB_GPUS"))), "")
    # Without a count from Slurm, a variable was only inherited.
    granted = "SLURM_GPUS_ON_NODE" in job or "SLURM_JOB_GPUS" in job
    claims = [item["gpus"] for item in workload["containers"] if item["gpus"]]
    everyones = devices = listed.split(",") if listed and granted else []
    if claims and job.get("SLURM_JOB_PARTITION") in workload.get("wholeNodeGPUs", []):
        everyones = devices = devices or _of_node(claims[0]["vendor"])
    shared_out = "SLURM_GPUS_PER_TASK" in job or "gpu" in job.get("SLURM_TRES_PER_TASK", "")
    place, pods = (0, 1) if shared_out else seat
    # Too few to go round are for all the pods to share, unless a container claims some.
    if (each := len(devices) // pods) or spec["gpus"]:
        devices = devices[place * each : (place + 1) * each]
    if claim := spec["gpus"]:
        own = devices[claim["first"] : claim["first"] + claim["count"]]
        if len(own) < claim["count"]:
            message = f"The job has {len(devices)} GPUs, too few for the pod's containers."
            advice = "Remove the annotation that asks for GPUs, or raise it."
            raise Blocked("CreateContainerError", f"{message} {advice}", final=True)
    elif not devices:
        return Share("", {})
    else:
        # If only an sbatch option has asked, that names no container.
        own = devices if spec["role"] == "main" and not claims else []
    vendor = claims[0]["vendor"] if claims else _vendor_of_node()
    # Ranks of one GPU each are as under torchrun: each sees all, and picks its own by LOCAL_RANK.
    # But a process can open only the first slice that it sees.
    sliced = listed.startswith("MIG-") or bool(claim and claim.get("sliced"))
    together = each == 1 and bool(own) and not (shared_out or sliced)
    seen = ",".join(everyones if together else own)
    variables = dict.fromkeys(_VENDORS[vendor], seen)
    return Share(vendor if own else "", variables, bool(own) and not together)


def _of_node(vendor: str) -> list[str]:
    files = glob.glob("/dev/dri/renderD*" if vendor == "amd" else "/dev/nvidia[0-9]*")
    return [str(index) for index in range(len(files))]


def _vendor_of_node() -> str:
    return (
        "amd" if os.path.exists("/dev/kfd") and not os.path.exists("/dev/nvidiactl") else "nvidia"
    )

"""The demo: a Slurm cluster from `kubectl apply`, and a pod that runs on it."""

import shlex
import sys
import textwrap
from collections.abc import Callable
from typing import TypeVar

from sluice import names
from sluice.errors import SluiceError
from sluice.resources.kinds import Json
from sluice_lab import commands, kubectl, lab, layout

T = TypeVar("T")

_POD = "hello"
_RECORD_FIELDS = (
    "JobId=",
    "UserId=",
    "JobState=",
    "RunTime=",
    "NodeList=",
    "NumNodes=",
    "Comment=",
)


def run() -> None:
    lab.up()
    examples = layout.shipped("examples")
    with commands.step("Building a Slurm cluster and a Kubernetes worker from examples/"):
        kubectl.run("delete", "pod", _POD, "--ignore-not-found")
        kubectl.run("apply", "--filename", examples)
        _wait("the Machines to be ready", _machines_ready)
    with commands.step(f"Running the pod `{_POD}` on Slurm"):
        pod = _wait("the pod to end", _ended_pod)
    if pod["status"]["phase"] != "Succeeded":
        raise SluiceError(f"The pod failed:\n{kubectl.run('describe', 'pod', _POD)}")
    _show(f"kubectl logs {_POD}", kubectl.run("logs", _POD))
    job = pod["metadata"]["annotations"][names.JOB_ID_ANNOTATION]
    record = commands.wait_for("Slurm to record the job's end", lambda: _record(job))
    _show(f"sluice ssh hpc -- scontrol show job {job}", record)
    _show("sluice status", _sluice("status"))
    print(_next_steps())


def _wait(what: str, probe: Callable[[], T | None]) -> T:
    try:
        return commands.wait_for(what, probe, 240)
    except SluiceError as error:
        raise SluiceError(f"{error}\n{kubectl.run('get', 'sluice,pods', '-o', 'wide')}") from error


def _machines_ready() -> bool:
    deployments = kubectl.get("machinedeployments")["items"]
    return all(
        d.get("status", {}).get("readyReplicas") == d["spec"]["replicas"] for d in deployments
    )


def _ended_pod() -> Json | None:
    pod = kubectl.get("pod", _POD)
    return pod if pod["status"]["phase"] in ("Succeeded", "Failed") else None


def _sluice(command: str, *words: str) -> str:
    options = (command, f"--kubeconfig={layout.KUBECONFIG}")
    return commands.run(sys.executable, "-m", "sluice_cli", *options, *words)


def _record(job: str) -> str | None:
    text = _sluice("ssh", "hpc", "--", "scontrol", "show", "job", job)
    lines = (line for line in text.splitlines() if line.strip().startswith(_RECORD_FIELDS))
    return "\n".join(lines) if "JobState=COMPLETED" in text else None


def _show(command: str, output: str) -> None:
    print(f"\n$ {command}\n{output.rstrip()}", flush=True)


def _next_steps() -> str:
    sluice = shlex.quote(sys.argv[0])
    return textwrap.dedent(f"""
        The lab is still up. Try next:
          {sluice} lab kubectl get machines,nodes
          {sluice} lab kubectl scale machinedeployment hpc-compute --replicas=4
          {sluice} ssh hpc -- sinfo
          {sluice} ssh hpc --user lab1 -- srun -N4 hostname
          {sluice} move --count 1 --to cloud-workers
          {sluice} lab down""")

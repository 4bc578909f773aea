"""The demo: a Slurm cluster from `kubectl apply`, a pod on it, and perhaps a Balancer at work."""

import shlex
import sys
import time
from collections.abc import Callable
from typing import TypeVar

from sluice.core import names, shipped
from sluice.core.errors import SluiceError
from sluice.core.resources.kinds import Json
from sluice.lab import commands, kubectl, lab, layout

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


def run(*, balance: bool) -> None:
    lab.up()
    examples = shipped.EXAMPLES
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
    if balance:
        _balance()
    print(_next_steps(balanced=balance))


def _balance() -> None:
    """With a Balancer, a job that is too big for Slurm pulls Hosts across."""
    manifest = shipped.EXAMPLES / "balancer" / "balancer.yaml"
    _show("kubectl apply -f examples/balancer/", kubectl.run("apply", "--filename", manifest))
    # Every Host but the controller's, up to the group's maximum.
    count = min(5, len(kubectl.get("hosts")["items"]) - 1)
    output = f"/shared/demo-{time.time_ns()}.out"
    words = ("sbatch", f"-N{count}", "-o", output, "--wrap", "srun hostname")
    reply = _sluice("ssh", "hpc", "--user", "lab1", "--", *words)
    _show(f"sluice ssh hpc --user lab1 -- sbatch -N{count} --wrap 'srun hostname'", reply)
    began, told = time.monotonic(), set(_news())
    result = layout.SHARED / output.removeprefix("/shared/")

    def narrate() -> bool:
        for item in _news():
            if item not in told:
                told.add(item)
                print(f"{time.monotonic() - began:5.1f} s  {item[0]:<9} {item[1]}", flush=True)
        return result.exists() and len(result.read_text().split()) >= count

    print()
    commands.wait_for(f"the job to run on {count} Hosts", narrate, 240)
    _show("cat the job's output", result.read_text())
    _show("sluice status", _sluice("status"))


def _news() -> list[tuple[str, str, str]]:
    """Who says what, and a mark that tells it from the same words said earlier."""
    found = []
    for body in kubectl.get("balancers,hosts")["items"]:
        status: Json = body.get("status", {})
        found += [("balancer", s["message"], s["time"]) for s in status.get("decisions", [])[::-1]]
        found += [("balancer", wait["message"], "") for wait in status.get("waits", [])]
        if move := status.get("move"):
            step = f"{move['phase']}: {move['message']}"
            found.append((body["metadata"]["name"], step, move["id"]))
    return found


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
    return commands.run(sys.executable, "-m", "sluice.cli", *options, *words)


def _record(job: str) -> str | None:
    text = _sluice("ssh", "hpc", "--", "scontrol", "show", "job", job)
    lines = (line for line in text.splitlines() if line.strip().startswith(_RECORD_FIELDS))
    return "\n".join(lines) if "JobState=COMPLETED" in text else None


def _show(command: str, output: str) -> None:
    print(f"\n$ {command}\n{output.rstrip()}", flush=True)


def _next_steps(*, balanced: bool) -> str:
    by_hand = [
        "lab kubectl scale machinedeployment hpc-compute --replicas=4",
        "ssh hpc -- sinfo",
        "ssh hpc --user lab1 -- srun -N4 hostname",
        "move --count 1 --to cloud-workers",
    ]
    by_itself = [
        "lab kubectl create deployment web --image=lab.test/busybox:1 -- sleep 9999",
        "lab kubectl describe balancer lab",
        "plan",
    ]
    steps = ["dashboard", "lab kubectl get machines,nodes", *(by_itself if balanced else by_hand)]
    steps.append("lab down")
    lines = (f"  {shlex.quote(sys.argv[0])} {step}" for step in steps)
    return "\n".join(["\nThe lab is still up. Try next:", *lines])

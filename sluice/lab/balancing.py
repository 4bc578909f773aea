"""The demo's second act: with a Balancer, a job that is too big for Slurm pulls Hosts across."""

import time

from sluice.core import shipped
from sluice.core.resources.kinds import Json
from sluice.lab import commands, demo, kubectl, layout


def run() -> None:
    manifest = shipped.EXAMPLES / "balancer" / "balancer.yaml"
    demo.show("kubectl apply -f examples/balancer/", kubectl.run("apply", "--filename", manifest))
    # Every Host but the controller's, up to the group's maximum.
    count = min(5, len(kubectl.get("hosts")["items"]) - 1)
    output = f"/shared/demo-{time.time_ns()}.out"
    words = ("sbatch", f"-N{count}", "-o", output, "--wrap", "srun hostname")
    reply = demo.sluice("ssh", "hpc", "--user", "lab1", "--", *words)
    demo.show(f"sluice ssh hpc --user lab1 -- sbatch -N{count} --wrap 'srun hostname'", reply)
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
    demo.show("cat the job's output", result.read_text())
    demo.show("sluice status", demo.sluice("status"))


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

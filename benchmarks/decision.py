"""Times the balancer, from work arriving to the move being asked for."""

import argparse
import contextlib
import json
import random
import statistics
import subprocess
import time

from sluice.core.resources.hosts import Host
from sluice.lab import kubectl, lab
from tests.e2e import harness as h

LIMIT_SECONDS = 3
GROUPS = {"hpc-compute": 2, "cloud-workers": 1}


@contextlib.contextmanager
def requests():
    """Yields a function that waits for the next move to be asked for, and returns the time."""
    command = kubectl.command("get", f"--raw={Host.KIND.path('default')}?watch=1&timeoutSeconds=60")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as watch:
        for _ in h.items("hosts"):
            watch.stdout.readline()

        def wait():
            for line in watch.stdout:
                if "move" in json.loads(line)["object"]["spec"]:
                    return time.time()
            raise SystemExit("The Balancer asked for no move. See `kubectl describe balancer`.")

        try:
            yield wait
        finally:
            watch.kill()


def job():
    """Return when sbatch began, by the clock that the lab's hosts share."""
    script = "date +%s.%N; sbatch -Q -o /dev/null -N3 --wrap true"
    return float(h.slurm(script, "lab1"))


def pod():
    ports = [{"containerPort": 80, "hostPort": 8099}]
    manifests = [h.idle(name, spec={"runtimeClassName": None}, ports=ports) for name in "ab"]
    h.apply(manifests[0])
    h.until_phase("a", "Running")
    began = time.time()
    h.apply(manifests[1])
    return began


def restore():
    h.until("the move to end", lambda: not any("move" in i["spec"] for i in h.items("hosts")))
    h.run("delete", "pods", "--selector=test=e2e")
    h.until("the job to end", lambda: not h.slurm("squeue -h"))
    for group, replicas in GROUPS.items():
        h.scale(group, replicas)
        h.settled(group)
    h.until("two free Hosts", lambda: len(h.free_hosts()) == 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    lab.require_up()
    spec = {"groups": [{"name": name, "max": 4} for name in GROUPS]}
    h.apply(h.thing("Balancer", "benchmark", "sluice.dev/v1alpha1", spec=spec))
    times, chance = {job: [], pod: []}, random.Random(1)
    try:
        h.until_condition("balancer", "benchmark", reason="Balancing")
        for arrive in [job, pod] * rounds:
            with requests() as wait:
                # So that arrivals fall at every point of the polling cycle.
                time.sleep(chance.random())
                began = arrive()
                times[arrive].append(wait() - began)
            restore()
    finally:
        h.run("delete", "balancer", "benchmark")
    for arrive, found in times.items():
        spread = f"{min(found):.2f} to {max(found):.2f}"
        print(f"A {arrive.__name__}: median {statistics.median(found):.2f} s, range {spread} s")
    slowest = max(map(max, times.values()))
    raise SystemExit(0 if slowest <= LIMIT_SECONDS else f"Over {LIMIT_SECONDS} s.")


if __name__ == "__main__":
    main()

"""Moves one host back and forth while the manager is killed at random, and looks for residue."""

import argparse
import random
import time

from benchmarks import work
from sluice_lab import lab, services
from tests.e2e import harness as h

# What must not be there once the host serves the other side.
TRACES = {
    work.KUBERNETES: "pgrep -l 'slurm|munge'; ls -d /etc/munge/* /etc/sluice /tmp/job",
    work.SLURM: "pgrep -l 'kubelet|containerd'; ls -d /etc/kubernetes/*.conf /var/lib/kubelet/*",
}
# Everything that a free host has, apart from logs and the container image cache.
INVENTORY = """
    find /etc /opt /tmp /var/tmp /dev/shm /var/lib/sluice /var/lib/kubelet /var/spool -xdev
    cut -d' ' -f2 /proc/mounts
    ps -eo user=,comm= | grep -vE 'sshd|sudo| (sh|ps|grep)$'
"""
# Most kills fall inside a move, at any of its steps.
LATEST_KILL_SECONDS = 12


def cross(host, side, chance):
    """Make one move, and return the step at which the manager was killed."""
    work.submit(side, [host])
    h.sluice("move", host, "--to", side, "--no-wait")
    time.sleep(chance.uniform(0, LATEST_KILL_SECONDS))
    services.kill("manager")
    step = h.get("host", host)["status"].get("move", {}).get("phase")
    services.resume("manager")
    work.started([host])
    work.clear([host])
    assert h.get("host", host)["status"]["move"]["phase"] == "Done"
    replicas = {d["metadata"]["name"]: d["spec"]["replicas"] for d in h.items("machinedeployments")}
    assert replicas == {work.SLURM: 0, work.KUBERNETES: 0, side: 1}, replicas
    assert h.hosts_in(side) == [host]
    left = h.on(host, f"set +e; ({TRACES[side]}) 2>/dev/null; true")
    assert not left, left
    if side == work.SLURM:
        h.slurm("srun touch /tmp/job", "lab1")
    return step


def inventory(host):
    work.arrange(0)
    h.until(f"{host} to be free", lambda: host in h.free_hosts())
    assert h.residue(host) == ""
    return set(h.on(host, INVENTORY).splitlines())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trips", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    lab.require_up()
    chance = random.Random(options.seed)
    (host,) = work.arrange(1)
    before = inventory(host)
    h.sluice("move", host, "--to", work.SLURM)
    for trip in range(1, options.trips + 1):
        steps = [cross(host, side, chance) for side in (work.KUBERNETES, work.SLURM)]
        print(f"Round trip {trip}: the manager was killed at {' and '.join(steps)}", flush=True)
    if added := sorted(inventory(host) - before):
        raise SystemExit("Residue:\n" + "\n".join(added))
    print(f"{options.trips} round trips of {host} left no residue.")


if __name__ == "__main__":
    main()

"""Moves each host back and forth while the manager is killed at random.

It fails on any trace of a claim, and on any change to the admin's things.
"""

import argparse
import random
import re
import time

from sluice.lab import lab, services
from tests.e2e import harness as h
from tests.e2e import work

# Everything that a free host has, apart from logs and the container image cache.
INVENTORY = """
    find /etc /opt /tmp /var/tmp /dev/shm /var/lib/sluice /var/lib/kubelet /var/spool -xdev \\
      2>/dev/null || true
    cut -d' ' -f2 /proc/mounts
    ps -eo user:32=,comm= | grep -vE 'sshd|sudo| (sh|ps|grep)$'
"""
# The lab's admin makes these anew at each claim, and checks them. The last two are records.
ADMINS = re.compile(r"admin-|/var/spool/cron|^colleague |^storage |last-cleaning|ended-claims")
# The records and the daemons make these at the first claim. Anything else inside them counts.
KEPT_FOLDERS = {
    "/var/lib/sluice",
    "/var/lib/kubelet",
    "/opt/containerd",
    "/opt/containerd/bin",
    "/opt/containerd/lib",
}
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
    (other,) = work.TRACES.keys() - {side}
    left = h.on(host, work.TRACES[other]), h.admins_losses()
    assert not any(left), left
    if side == work.SLURM:
        h.slurm("srun touch /tmp/job /dev/shm/job", "lab1")
    return step


def inventory(host):
    work.arrange(0)
    h.until(f"{host} to be free", lambda: host in h.free_hosts())
    assert h.residue(host) == ""
    found = set(h.on(host, INVENTORY).splitlines()) - KEPT_FOLDERS
    return {line for line in found if not ADMINS.search(line)}


def soak(host, trips, chance):
    before = inventory(host)
    h.sluice("move", host, "--to", work.SLURM)
    for _ in range(trips):
        steps = [cross(host, side, chance) for side in (work.KUBERNETES, work.SLURM)]
        print(f"{host}: the manager was killed at {' and '.join(steps)}", flush=True)
    after = inventory(host)
    if changes := [*(f"+{x}" for x in after - before), *(f"-{x}" for x in before - after)]:
        raise SystemExit(f"{host} has changed:\n" + "\n".join(sorted(changes)))
    assert h.admins_losses() == {}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trips", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    lab.require_up()
    chance = random.Random(options.seed)
    work.arrange(0)
    h.until("the Hosts to be free", lambda: len(h.free_hosts()) == len(h.items("hosts")) - 1)
    hosts = h.free_hosts()
    for index, host in enumerate(hosts):
        soak(host, len(range(index, options.trips, len(hosts))), chance)
    print(f"{options.trips} round trips left no trace, and all of the admin's things.")


if __name__ == "__main__":
    main()

"""Times a move of idle hosts, from the request to their first work, by phase."""

import argparse
import collections
import contextlib
import json
import statistics
import subprocess
import threading
import time

from sluice.core.resources.hosts import Host
from sluice.core.resources.infrastructure import SluiceMachine
from sluice.lab import cgroups, kubectl, lab
from tests.e2e import harness as h
from tests.e2e import work

LIMIT_SECONDS, LIMIT_RATIO = 30, 2
PHASES = (
    ("command and drain", "Sluice"),
    ("delete the Machine", "Cluster API"),
    ("clean and verify", "Sluice"),
    ("check and claim", "Sluice"),
    ("Ansible and SSH", "Sluice"),
    ("bootstrap commands", "daemons"),
    ("to first work", "daemons"),
)


class Timeline:
    """When each milestone of each host was first seen, from watches on the API server."""

    def __init__(self, hosts):
        self.seen = collections.defaultdict(dict)
        self._old = {host: h.get("host", host)["spec"]["claim"]["id"] for host in hosts}

    @contextlib.contextmanager
    def recording(self):
        with contextlib.ExitStack() as stack:
            for kind, note in ((Host.KIND, self._host), (SluiceMachine.KIND, self._machine)):
                command = kubectl.command("get", f"--raw={kind.path('default')}?watch=1")
                watch = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
                reader = threading.Thread(target=self._read, args=(watch.stdout, note))
                reader.start()
                stack.callback(reader.join)
                stack.callback(watch.kill)
            yield

    def _read(self, lines, note):
        for line in lines:
            with contextlib.suppress(KeyError):
                host, milestones = note(json.loads(line)["object"])
                for name in filter(milestones.get, milestones):
                    self.seen[host].setdefault(name, time.time())

    def _host(self, body):
        host, claim = body["metadata"]["name"], body["spec"].get("claim", {})
        return host, {
            "committed": body["spec"].get("move", {}).get("committed"),
            "released": claim.get("released"),
            "clean": claim.get("id") != self._old[host],
            "claimed": claim.get("id") not in (None, self._old[host]),
        }

    def _machine(self, body):
        chosen = body["spec"]["host"]
        new = chosen["claimID"] != self._old[chosen["name"]]
        return chosen["name"], {"provisioned": new and "providerID" in body["spec"]}


def measure(hosts, side):
    """The phases of the host that was last to start work, and the CPU time until then."""
    work.submit(side, hosts)
    timeline = Timeline(hosts)
    with timeline.recording():
        asked, used = time.time(), cgroups.cpu_seconds()
        h.sluice("move", *hosts, "--to", side, "--no-wait")
        began = work.started(hosts)
        used = cgroups.cpu_seconds() - used
        work.clear(hosts)
    host = max(began, key=began.get)
    seen = timeline.seen[host]
    stamps = h.on(host, "cd /var/lib/sluice/claim; stat -c %.3Y started result.json")
    first, last = map(float, stamps.split())
    # A kubelet can start a pod before Ansible has reported back.
    provisioned = min(seen["provisioned"], began[host])
    commands = min(last, provisioned) - first
    return used, [
        seen["committed"] - asked,
        seen["released"] - seen["committed"],
        seen["clean"] - seen["released"],
        seen["claimed"] - seen["clean"],
        provisioned - seen["claimed"] - commands,
        commands,
        began[host] - provisioned,
    ]


def report(runs, cpu):
    """Print the median run of each case, and return whether the targets are met."""
    medians = {case: sorted(found, key=sum)[len(found) // 2] for case, found in runs.items()}

    def row(title, values):
        print(f"{title:<36}" + "".join(f"{value:>20}" for value in values))

    row("seconds", (f"{count} to {side}" for count, side in medians))
    for index, (phase, owner) in enumerate(PHASES):
        row(f"{phase} ({owner})", (f"{phases[index]:.1f}" for phases in medians.values()))
    for owner in ("Sluice", "Cluster API", "daemons"):
        own = [index for index, phase in enumerate(PHASES) if phase[1] == owner]
        row(
            f"share of {owner}",
            (f"{sum(p[i] for i in own) / sum(p):.0%}" for p in medians.values()),
        )
    row("total", (f"{sum(phases):.1f}" for phases in medians.values()))
    row("range", (f"{min(map(sum, f)):.1f} to {max(map(sum, f)):.1f}" for f in runs.values()))
    row("CPU seconds of the lab", (f"{statistics.median(cpu[case]):.1f}" for case in runs))
    met = True
    for side in (work.KUBERNETES, work.SLURM):
        one, four = (statistics.median(map(sum, runs[count, side])) for count in (1, 4))
        met &= one <= LIMIT_SECONDS and four <= LIMIT_RATIO * one
        print(f"To {side}: one host takes {one:.1f} s, and four {four / one:.2f} times that.")
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    lab.require_up()
    runs, cpu = collections.defaultdict(list), collections.defaultdict(list)
    for count in (4, 1):
        hosts = work.arrange(count)
        for side in (work.KUBERNETES, work.SLURM) * rounds:
            used, phases = measure(hosts, side)
            runs[count, side].append(phases)
            cpu[count, side].append(used)
            print(f"{count} to {side}: {sum(phases):.1f} s", flush=True)
    raise SystemExit(0 if report(dict(sorted(runs.items())), cpu) else "A target was missed.")


if __name__ == "__main__":
    main()

"""What the example rules cost for each snapshot, beside the decision that they feed.

The worker's CPU time is included, and its start is spread over the calls.
Run: python -m benchmarks.rules
"""

import dataclasses
import os
import pathlib
import resource

from balancer.deciding import decide
from balancer.model import Group, Host, Running, Side, Size, Snapshot, State, Work
from balancer.rules import engine

EXAMPLES = pathlib.Path(__file__).parents[1] / "examples" / "rules"
MONDAY_NOON = 1_799_668_800.0


def pool(count: int) -> Snapshot:
    """Busy, with a GPU in every fourth host, and two waiting jobs for each host."""
    names = [f"host-{n}" for n in range(count)]
    offers = {name: Size(8000, 32768, int(n % 4 == 0), 110) for n, name in enumerate(names)}
    groups = [
        Group("hpc-compute", Side.SLURM, offers, maximum=count),
        Group("cloud-workers", Side.KUBERNETES, offers, maximum=count),
    ]
    hosts = [
        Host(name, State.SERVING, groups[n % 2].name, used=offers[name], jobs=1)
        for n, name in enumerate(names)
    ]
    where = {"hpc-compute": frozenset(names)}
    waiting = [
        Work(f"job {n}", Side.SLURM, Size(8000), where, user=f"lab{n % 20}", since=MONDAY_NOON)
        for n in range(2 * count)
    ]
    running = {
        name: [Running(f"job on {name}", offers[name], f"lab{n % 20}")]
        for n, name in enumerate(names)
    }
    return Snapshot(MONDAY_NOON, groups, hosts, waiting, running)


def cpu_seconds() -> float:
    """Of this process, and of the workers that have ended."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def proposing(text: str, snapshots: list[Snapshot]) -> float:
    started = cpu_seconds()
    with engine.Rules(text) as rules:
        for snapshot in snapshots:
            rules.propose(snapshot)
    return cpu_seconds() - started


def main() -> None:
    print(f"Load: {os.getloadavg()[0]:.1f}. CPU ms for each call, and its ratio to deciding.")
    for count, calls in ((100, 400), (1000, 60)):
        noon = pool(count)
        later = dataclasses.replace(noon, now=noon.now + 3600)
        started = cpu_seconds()
        for _ in range(calls):
            decide(noon)
        baseline = (cpu_seconds() - started) / calls
        print(f"{count} hosts, {2 * count} waiting jobs: deciding {baseline * 1000:.1f}")
        for file in sorted(EXAMPLES.glob("*.clp")):
            text = file.read_text()
            new = proposing(text, [later, noon] * (calls // 2)) / calls
            same = proposing(text, [noon] * calls * 10) / (calls * 10)
            print(
                f"  {file.name:17} new facts {new * 1000:5.1f} ({new / baseline:.2f})"
                f"   same facts {same * 1000:5.2f} ({same / baseline:.2f})"
            )


if __name__ == "__main__":
    main()

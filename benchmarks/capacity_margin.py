"""How many nodes `sluice capacity` advises for a site with a trouble that its files do not show,
beside the number that the site really needs. The site is a simulated log with that trouble."""

import argparse
import dataclasses
import itertools
import pathlib

import numpy as np

import simulator as sim
from sluice import capacity

DAY = 86400


def some_down(scenario):
    return dataclasses.replace(scenario, nodes=scenario.nodes[len(scenario.nodes) // 10 :])


def slow_epilog(scenario):
    jobs = scenario.workload.jobs.copy()
    jobs["duration"] += 600
    jobs["estimate"] += 600
    return dataclasses.replace(scenario, workload=dataclasses.replace(scenario.workload, jobs=jobs))


def no_backfill(scenario):
    return dataclasses.replace(scenario, policy=sim.Policy(batch="fcfs"))


def maintenance(scenario):
    """No job starts on one day in thirty."""
    days = np.arange(15 * DAY, scenario.workload.jobs["submit"][-1], 30 * DAY).tolist()
    script = [
        (day + later, sim.Action(verb, host))
        for day, host in itertools.product(days, range(len(scenario.nodes)))
        for later, verb in ((0, sim.Verb.DRAIN), (DAY, sim.Verb.RESUME))
    ]
    return dataclasses.replace(scenario, script=script)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=pathlib.Path, nargs="+", help="SWF logs")
    parser.add_argument("--days", type=int, default=180)
    options = parser.parse_args()
    print("Nodes to buy, of 4 CPUs, to halve the mean wait: needed, advised, and uncorrected.")
    for log, trouble in itertools.product(
        options.logs, (some_down, slow_epilog, no_backfill, maintenance)
    ):
        whole, (machine,) = sim.read_trace(log)
        jobs = whole.jobs[whole.jobs["submit"] < whole.jobs["submit"][0] + options.days * DAY]
        jobs = jobs[jobs["tasks"] <= 0.85 * machine.cpu / 1000]
        print(
            f"{log.name:<32}{trouble.__name__:<14}",
            *compared(jobs, int(machine.cpu / 4000), trouble),
            flush=True,
        )


def compared(jobs, count, trouble):
    def scenario(nodes, recorded=np.nan):
        columns = {name: jobs[name] for name in ("submit", "duration", "estimate", "tasks", "side")}
        work = sim.Workload.of(**columns, cpu=1000, recorded_wait=recorded)
        return sim.Scenario(sim.read_nodes(f"count={nodes},cpu=4"), work)

    def real(nodes):
        return sim.simulate(trouble(scenario(nodes))).waits

    recorded = real(count)
    target = recorded.mean() / 2
    yield next((more for more in range(count) if real(count + more).mean() <= target), "over all")
    for known in (recorded, np.nan):
        answer = capacity.assess(capacity.Site.of(scenario(count, known)), target_wait=target)
        yield answer.buy_without_sluice.nodes if answer.buy_without_sluice else "none enough"


if __name__ == "__main__":
    main()

"""Replays a batch log beside day-and-night pods: under a Balancer, and with each fixed split."""

import argparse
import contextlib
import dataclasses
import datetime
import math
import pathlib
import re
import time
import zoneinfo

import numpy as np
import yaml

import simulator as sim
from balancer.model import Side
from balancer.rules.engine import Rules
from balancer.simulating import piloting, replaying
from simulator import results
from simulator.inputs import synthetic, text
from sluice.core.resources.balancers import Balancer

TARGET = 0.4
DAY = 86400
HOST_CPUS, POD_SECONDS, NOON_TO_MIDNIGHT = 4, 7200, 4
SIDES = {"slurm": Side.SLURM, "kubernetes": Side.KUBERNETES}
# Of one host at a time, and of four at once, by benchmarks.move.
DELAYS = {"one": sim.Delays(), "four": sim.Delays(to_kubernetes=27.2, to_slurm=21.1)}


def batch_jobs(log, first_day, days):
    """Part of a log, on a clock that starts at midnight where it was recorded."""
    header = dict(re.findall(r"; *(UnixStartTime|TimeZoneString): *(\S+)", next(text.blocks(log))))
    zone = zoneinfo.ZoneInfo(header["TimeZoneString"])
    began = datetime.datetime.fromtimestamp(int(header["UnixStartTime"]), zone)
    whole, (machine,) = sim.read_trace(log)
    jobs = whole.jobs.copy()
    jobs["submit"] += (began - began.replace(hour=0, minute=0, second=0)).seconds - first_day * DAY
    jobs = jobs[(jobs["submit"] >= 0) & (jobs["submit"] < days * DAY)]
    columns = {name: jobs[name] for name in ("submit", "duration", "estimate", "tasks", "side")}
    return sim.Workload.of(**columns, cpu=1000), machine.cpu / 1000


def scenario_of(log, first_day, days, seed):
    """The pods ask for as much CPU time as the jobs. The pool is the log's machine, and enough
    hosts for the pods' load at noon plus its square root."""
    batch, processors = batch_jobs(log, first_day, days)
    cpu_seconds = float(batch.jobs["duration"] @ batch.jobs["tasks"])
    span, count = float(batch.jobs["submit"][-1]), round(cpu_seconds / POD_SECONDS)
    keys = {
        "workload_tasks": count,
        "workload_day_to_night_ratio": NOON_TO_MIDNIGHT,
        "workload_pods_interarrival_dist": {"type": "exponential", "mean": span / count},
        "workload_pods_duration_dist": {"type": "exponential", "mean": POD_SECONDS},
        "workload_pods_cpu_dist": {"type": "fixed", "value": 1000},
    }
    pods = synthetic.workload(sim.Settings().updated(keys), seed)
    noon = cpu_seconds / span * 2 * NOON_TO_MIDNIGHT / (NOON_TO_MIDNIGHT + 1)
    own = math.ceil(processors / HOST_CPUS)
    hosts = own + math.ceil((noon + math.sqrt(noon)) / HOST_CPUS)
    nodes = sim.read_nodes(f"count={hosts},cpu={HOST_CPUS}")
    return sim.Scenario(nodes, batch.beside(pods)), own


def split(scenario, slurm):
    sides = [sim.Side.SLURM] * slurm + [sim.Side.KUBERNETES] * (len(scenario.nodes) - slurm)
    nodes = [dataclasses.replace(n, side=s) for n, s in zip(scenario.nodes, sides, strict=True)]
    return dataclasses.replace(scenario, nodes=nodes)


def figures(result):
    batch = result.workload.jobs["side"] == sim.Side.SLURM
    pods, summary = result.waits[~batch], sim.summarise(result)
    return {
        "batch": result.waits[batch].mean(),
        "pods": pods.mean(),
        "pods p99": np.quantile(pods, 0.99),
        "all": result.waits.mean(),
        "unfinished": int((result.outcomes != results.COMPLETED).sum()),
        "evictions": summary["interruptions"],
        "lost per pod": summary["lost_run_time_s"] / len(pods),
        "moves": summary["moves"],
    }


def balanced(scenario, spec):
    with Rules(spec.rules) if spec.rules else contextlib.nullcontext() as rules:
        stage = replaying.stage(scenario, spec, SIDES)
        pilot = piloting.Pilot(stage, rules and rules.propose)
        return figures(sim.simulate(pilot.scenario)), pilot


def row(title, cells):
    shown = (f"{cell:,.1f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"{title:<16}" + "".join(f"{cell:>14}" for cell in shown), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=pathlib.Path, help="an SWF log")
    default = pathlib.Path(__file__).with_name("balance_replay.yaml")
    parser.add_argument("--balancer", type=pathlib.Path, default=default)
    parser.add_argument("--first-day", type=int, default=0)
    parser.add_argument("--days", type=float, default=math.inf)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--moves", choices=DELAYS, default="one", help="whose measured times")
    parser.add_argument("--pods", default="best-fit", help="how kube-scheduler places them")
    options = parser.parse_args()
    spec = Balancer.model_validate(yaml.safe_load(options.balancer.read_text())).spec
    scenario, own = scenario_of(options.log, options.first_day, options.days, options.seed)
    delays, policy = DELAYS[options.moves], sim.Policy.parse(options.pods)
    scenario = dataclasses.replace(scenario, delays=delays, policy=policy)
    hosts, (pods, jobs) = len(scenario.nodes), np.bincount(scenario.workload.jobs["side"])
    print(f"{jobs:,} jobs and {pods:,} pods on {hosts} hosts. Waits are means, in seconds.")

    curve = {slurm: figures(sim.simulate(split(scenario, slurm))) for slurm in range(1, hosts)}
    whole = [slurm for slurm in curve if not curve[slurm]["unfinished"]]
    best = min(whole, key=lambda slurm: curve[slurm]["all"])
    row("Slurm + pods", curve[best])
    for slurm in range(min(own, best - 2), min(best + 4, hosts)):
        row(f"{slurm} + {hosts - slurm}{' best' * (slurm == best)}", curve[slurm].values())

    began = time.process_time()
    found, pilot = balanced(split(scenario, best), spec)
    row("Balancer", found.values())
    spent = time.process_time() - began
    print(f"{pilot.decisions:,} decisions, in {spent:.0f} s of CPU.")
    gain, pod_waits = (
        1 - found["batch"] / curve[best]["batch"],
        (found["pods"], curve[best]["pods"]),
    )
    print(
        "Batch wait is {:.1%} lower. Pods wait {:.1f} s, against {:.1f} s.".format(gain, *pod_waits)
    )
    met = gain >= TARGET and pod_waits[0] <= pod_waits[1] and not found["unfinished"]
    raise SystemExit(0 if met else "The target was missed.")


if __name__ == "__main__":
    main()

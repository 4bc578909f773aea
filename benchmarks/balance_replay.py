"""Replays a batch log beside pods: under a Balancer, and with the best fixed split."""

import argparse
import dataclasses
import datetime
import math
import pathlib
import re
import statistics
import time
import zoneinfo

import numpy as np
import yaml

import simulator as sim
from balancer.simulating import replaying
from simulator import results, splits
from simulator.inputs import synthetic, text
from simulator.model import CPU, MEMORY, WHOLE_GPU
from sluice.core.resources.balancers import Balancer

TARGET = 0.5
DAY = 86400
HOST_CPUS, POD_SECONDS, NOON_TO_MIDNIGHT = 4, 7200, 4
# Alibaba's G3 nodes, and the day of its trace on which pods begin to arrive in numbers.
GPU_HOST, GPU_HOST_GPUS, ALIBABA_DAY = "cpu=128,memory=768Gi,gpus=8", 8, 114
FEWEST_JOBS = 100
# Of one host at a time, and of four at once, by benchmarks.move.
DELAYS = {"one": sim.Delays(), "four": sim.Delays(to_kubernetes=27.2, to_slurm=21.1)}


def read_log(log):
    """Its jobs, on a clock that starts at midnight where it was recorded, and its processors."""
    header = dict(re.findall(r"; *(UnixStartTime|TimeZoneString): *(\S+)", next(text.blocks(log))))
    zone = zoneinfo.ZoneInfo(header["TimeZoneString"])
    began = datetime.datetime.fromtimestamp(int(header["UnixStartTime"]), zone)
    whole, (machine,) = sim.read_trace(log)
    jobs = whole.jobs.copy()
    jobs["submit"] += (began - began.replace(hour=0, minute=0, second=0)).seconds
    return jobs, machine.cpu / 1000


def window(jobs, first_day, days):
    jobs = jobs[(jobs["submit"] >= first_day * DAY) & (jobs["submit"] < (first_day + days) * DAY)]
    columns = {name: jobs[name] for name in ("duration", "estimate", "tasks", "side")}
    return {"submit": jobs["submit"] - first_day * DAY, **columns}


def beside_daily_pods(columns, processors, seed):
    """The pods ask for as much CPU time as the jobs. The pool is the log's machine, and enough
    hosts for the pods' load at noon plus its square root."""
    batch = sim.Workload.of(**columns, cpu=1000)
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
    return splits.split(sim.Scenario(nodes, batch.beside(pods)), own), None


def beside_alibaba(columns, processors, path):
    """Each of the log's processors is a GPU. The pool is its machine, and enough hosts for the
    most GPUs that the pods ever ask for. Those that run for over an hour count as services."""
    batch = sim.Workload.of(**columns, cpu=1000, gpus=1)
    whole, _ = sim.read_trace(path)
    starts = whole.jobs["submit"] - whole.jobs["submit"][0] - ALIBABA_DAY * DAY
    ends = starts + whole.jobs["duration"]
    kept = (ends > 0) & (starts < columns["submit"][-1])
    starts, ends, needs = np.maximum(starts[kept], 0), ends[kept], whole.needs[kept]
    gpus = whole.gpu_demand()[kept] / WHOLE_GPU
    pods = sim.Workload.of(
        starts, ends - starts, cpu=needs[:, CPU], memory=needs[:, MEMORY], gpus=gpus
    )
    order = np.argsort(np.concatenate([ends, starts]), kind="stable")
    most = np.concatenate([-gpus, gpus])[order].cumsum().max()
    own = math.ceil(processors / GPU_HOST_GPUS)
    nodes = sim.read_nodes(f"count={own + math.ceil(most / GPU_HOST_GPUS)},{GPU_HOST}")
    scenario = sim.Scenario(nodes, batch.beside(pods))
    return splits.split(scenario, own), scenario.workload.jobs["duration"] > 3600


def figures(result):
    batch, summary = result.workload.jobs["side"] == sim.Side.SLURM, sim.summarise(result)
    return {
        "jobs": result.waits[batch].mean(),
        "pods": result.waits[~batch].mean(),
        "all": result.waits.mean(),
        "counts": {"jobs": int(batch.sum()), "pods": int((~batch).sum())},
        "unfinished": int((result.outcomes != results.COMPLETED).sum()),
        "evictions": summary["interruptions"],
        "moves": summary["moves"],
    }


def best_split(scenario):
    """Backfill can do worse with one node more, so the search's neighbours are tried as well."""
    found, _ = splits.best(scenario)
    middle = found.sides().count(sim.Side.SLURM)
    near = range(max(middle - 2, 1), min(middle + 3, len(scenario.nodes)))
    tried = {slurm: figures(sim.simulate(splits.split(scenario, slurm))) for slurm in near}
    best = min(tried, key=lambda slurm: (tried[slurm]["unfinished"], tried[slurm]["all"]))
    return best, tried[best]


def compare(columns, processors, seed, options):
    if options.alibaba:
        scenario, services = beside_alibaba(columns, processors, options.alibaba)
    else:
        scenario, services = beside_daily_pods(columns, processors, seed)
    delays, policy = DELAYS[options.moves], sim.Policy.parse(options.pods)
    scenario = dataclasses.replace(scenario, delays=delays, policy=policy)
    slurm, fixed = best_split(scenario)
    began = time.process_time()
    start = splits.split(scenario, slurm)
    result = replaying.replay(start, options.balancer, services, thorough=options.thorough)
    spent = time.process_time() - began
    return f"{slurm} + {len(scenario.nodes) - slurm}", fixed, figures(result) | {"spent": spent}


def row(*cells):
    print("".join(f"{cell:>11}" for cell in cells), flush=True)


def read_balancer(path):
    return Balancer.model_validate(yaml.safe_load(pathlib.Path(path).read_text())).spec


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("log", type=pathlib.Path, help="an SWF log")
    add("--first-day", type=int, default=0)
    add("--days", type=float, default=math.inf, help="of each window; by default the whole log")
    add("--every", type=int, help="days from one window to the next; by default there is one")
    add("--seed", type=int, default=1, help="of the first window's pods; the next has the next")
    add("--alibaba", type=pathlib.Path, help="openb_pod_list_default.csv, for real pods")
    add("--balancer", type=read_balancer, help="with the groups slurm and kubernetes")
    add("--moves", choices=DELAYS, default="one", help="whose measured times")
    add("--pods", default="default", help="how kube-scheduler places them")
    add("--thorough", action="store_true", help="decide after every event")
    return parser.parse_args()


def main():
    options = parse()
    jobs, processors = read_log(options.log)
    days = [options.first_day]
    if options.every:
        last = jobs["submit"][-1] / DAY - options.days
        days = range(options.first_day, int(last) + 1, options.every)
    print("Mean waits in seconds, with the best fixed split and then under the Balancer.")
    row("First day", "Split", "Jobs", "", "Pods", "", "Share", "Moves", "Evictions", "CPU s")
    pairs = []
    for seed, day in enumerate(days, options.seed):
        columns = window(jobs, day, options.days)
        if len(columns["submit"]) < FEWEST_JOBS:
            row(day, "too few jobs")
            continue
        split, fixed, found = compare(columns, processors, seed, options)
        pairs.append((fixed, found))
        waits = (f"{run[side]:,.1f}" for side in ("jobs", "pods") for run in (fixed, found))
        share = f"{found['all'] / fixed['all']:.2f}"
        row(day, split, *waits, share, found["moves"], found["evictions"], f"{found['spent']:.1f}")
    raise SystemExit(0 if summarise(pairs) else "The target was missed.")


def summarise(pairs):
    shares = [found["all"] / fixed["all"] for fixed, found in pairs]
    mean = statistics.geometric_mean(shares)
    print(
        f"Share of the fixed split's wait: {mean:.3f}, from {min(shares):.2f} to {max(shares):.2f}"
    )
    met = mean <= TARGET and max(shares) <= 1
    for side in ("jobs", "pods"):
        counts = [fixed["counts"][side] for fixed, _ in pairs]
        before, after = np.average([[run[side] for run in pair] for pair in pairs], 0, counts)
        print(f"The {sum(counts):,} {side} wait {after:,.1f} s, against {before:,.1f} s.")
        met &= after <= before
    return met and all(found["unfinished"] <= fixed["unfinished"] for fixed, found in pairs)


if __name__ == "__main__":
    main()

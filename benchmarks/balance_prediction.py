"""Predicts a mixed workload under a Balancer, and then runs it in the lab."""

import argparse
import concurrent.futures
import contextlib
import os
import random
import shutil
import statistics
import time
from typing import NamedTuple

import numpy as np

import simulator as sim
from balancer.model import Side
from balancer.simulating import piloting, replaying
from sluice.core.resources import scheduling
from sluice.core.resources.balancers import BalancerSpec
from sluice.lab import lab, layout
from tests.e2e import harness as h
from tests.e2e import work

LIMIT = 0.15
HOSTS = {work.SLURM: 3, work.KUBERNETES: 2}
SIDES = {work.SLURM: Side.SLURM, work.KUBERNETES: Side.KUBERNETES}
SLURM_CPUS, LIMIT_SECONDS = 8, 60
# Work arrives for this part of the length, and asks for this part of the pool.
ARRIVING, LOAD = 0.8, 0.8
# One move at a time, as the lab's hosts share their cores, and delays are measured one by one.
SPEC = {
    "groups": [
        {"name": work.SLURM, "min": 1, "max": 4},
        {"name": work.KUBERNETES, "min": 1, "max": 4, "priority": 1},
    ],
    "idleSeconds": 5,
    "cooldownSeconds": 10,
    "budget": {"atOnce": 1, "perHour": 1000},
}
MARKS = layout.SHARED / "prediction"


class Piece(NamedTuple):
    group: str
    submit: float
    seconds: float
    halves: int = 2
    """Of a host."""
    hosts: int = 1
    on: str | None = None


class Lags(NamedTuple):
    start: float
    """From submission to the command's start, with room to spare."""
    hold: float
    """How much longer than its command work keeps its room from the next."""
    move: float
    """How much later work starts if a host must first come from the other side."""


def workload(length, seed):
    """Four waves, each mostly for one side."""
    draw, pieces, now = random.Random(seed), [], 0.0
    while now < ARRIVING * length:
        wave = int(now / (ARRIVING * length) * 4)
        if draw.random() < (0.1 if wave % 2 else 0.9):
            halves, hosts = draw.choices([(1, 1), (2, 1), (2, 2)], [4, 5, 1])[0]
            pieces.append(Piece(work.SLURM, now, draw.randint(15, 45), halves, hosts))
        else:
            pieces.append(Piece(work.KUBERNETES, now, draw.randint(15, 45), draw.randint(1, 2)))
        last = pieces[-1]
        host_seconds = last.seconds * last.halves / 2 * last.hosts
        now += draw.expovariate(LOAD * sum(HOSTS.values()) / host_seconds)
    return pieces


def predict(pieces, lags):
    """Each piece's start and end, and the number of moves."""
    own = [lags[piece.group] for piece in pieces]
    load = sim.Workload.of(
        [piece.submit for piece in pieces],
        [piece.seconds + lag.hold for piece, lag in zip(pieces, own, strict=True)],
        estimate=LIMIT_SECONDS,
        side=[piece.group == work.SLURM for piece in pieces],
        cpu=[1000 * piece.halves for piece in pieces],
        tasks=[piece.hosts for piece in pieces],
        per_node=1,
    )
    nodes = [
        node
        for group, count in HOSTS.items()
        for node in sim.read_nodes(f"name={group},count={count},cpu=2,side={SIDES[group]}")
    ]
    delays = sim.Delays(to_kubernetes=lags[work.KUBERNETES].move, to_slurm=lags[work.SLURM].move)
    spec = BalancerSpec.model_validate(SPEC)
    # Slurm backfills every 30 s and by whole minutes, which is next to never for jobs this short.
    scenario = sim.Scenario(nodes, load, sim.Policy(batch="fcfs"), delays=delays)
    stage = replaying.stage(scenario, spec, SIDES)
    result = sim.simulate(piloting.Pilot(stage).scenario)
    starts = result.of_last_run(result.runs["start"], np.inf) + [lag.start for lag in own]
    return starts, starts + [piece.seconds for piece in pieces], sim.summarise(result)["moves"]


def submit(number, piece, node_cpus):
    """The work marks its own start and end, in the shared folder."""
    script = f"touch {number}.start; sleep {piece.seconds}; touch {number}.end"
    if piece.group == work.SLURM:
        size = f"-N {piece.hosts} -c {SLURM_CPUS // 2 * piece.halves} --mem 100M"
        options = f"{size} -t {LIMIT_SECONDS // 60} -o /dev/null -D /shared/{MARKS.name}"
        options += f" -w {piece.on}" if piece.on else ""
        h.slurm(f"sbatch {options} --wrap '{script}'", "lab1")
        return
    spec = {
        "runtimeClassName": None,
        "nodeSelector": {"kubernetes.io/hostname": h.node_of(piece.on)} if piece.on else {},
        "terminationGracePeriodSeconds": 0,
        "volumes": [{"name": "marks", "hostPath": {"path": f"/shared/{MARKS.name}"}}],
    }
    container = {
        "resources": {"requests": {"cpu": f"{450 * node_cpus * piece.halves:.0f}m"}},
        "volumeMounts": [{"name": "marks", "mountPath": "/marks"}],
        "workingDir": "/marks",
    }
    h.apply(h.shell(f"piece-{number}", script, spec=spec, **container))


def play(pieces, node_cpus, until="end"):
    """Submit each piece at its time. Returns when each reached its start, and `until`."""
    shutil.rmtree(MARKS, ignore_errors=True)
    MARKS.mkdir()
    MARKS.chmod(0o777)
    began, sent = time.time(), []
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        for number, piece in sorted(enumerate(pieces), key=lambda pair: pair[1].submit):
            time.sleep(max(0, began + piece.submit - time.time()))
            sent.append(threads.submit(submit, number, piece, node_cpus))
    for future in sent:
        future.result()
    h.until("the work", lambda: len(list(MARKS.glob(f"*.{until}"))) == len(pieces), 600)
    return [
        np.array([(MARKS / f"{n}.{mark}").stat().st_mtime - began for n in range(len(pieces))])
        for mark in ("start", until)
    ]


def clear():
    h.slurm("scancel --user=lab1")
    h.run("delete", "pods", "--selector=test=e2e")
    h.until("an empty queue", lambda: not h.slurm("squeue -h"))


def rest():
    """Until no move is under way, and any idle host may be taken."""
    h.until("the moves to end", lambda: all("move" not in x["spec"] for x in h.items("hosts")))
    time.sleep(max(SPEC["idleSeconds"], SPEC["cooldownSeconds"]))


@contextlib.contextmanager
def pool():
    before = {group: h.get("machinedeployment", group)["spec"]["replicas"] for group in HOSTS}
    try:
        for group, count in HOSTS.items():
            h.scale(group, count)
        for group in HOSTS:
            h.settled(group)
        if h.free_hosts() or h.items("balancers"):
            raise SystemExit("This needs the lab as hack/demo leaves it: six hosts, no Balancer.")
        yield
    finally:
        h.run("delete", "balancers", "--selector=test=e2e")
        clear()
        for group, count in before.items():
            h.scale(group, count)


def measure_starts(node_cpus):
    """From a line of short pieces on one host of each side."""
    count, seconds = 5, 2
    lines = [
        Piece(group, 0.5 * n + 0.25 * index, seconds, on=host)
        for index, group in enumerate(HOSTS)
        for host in h.hosts_in(group)[:1]
        for n in range(count)
    ]
    starts = np.sort(play(lines, node_cpus)[0].reshape(-1, count))
    clear()
    return {
        group: (starts[index, 0] - 0.25 * index, np.diff(starts[index]).mean() - seconds)
        for index, group in enumerate(HOSTS)
    }


def measure_move(group, node_cpus):
    """One more piece comes than the group has hosts. Returns how long the last one waits."""
    if group == work.SLURM:
        use_workers(node_cpus)
    rest()
    count = len(h.hosts_in(group))
    pieces = [Piece(group, 0, 300)] * count + [Piece(group, 3, 300)]
    waited = play(pieces, node_cpus, until="start")[0].max() - pieces[-1].submit
    clear()
    return waited


def use_workers(node_cpus):
    """As in the workload, each then has the image, and pods that have ended."""
    h.settled(work.KUBERNETES)
    play([Piece(work.KUBERNETES, 0, 0, on=host) for host in h.hosts_in(work.KUBERNETES)], node_cpus)


def measure_lags(node_cpus, rounds):
    """It leaves the Balancer in place, and each side with as many hosts as before."""
    use_workers(node_cpus)
    clear()
    starts = measure_starts(node_cpus)
    h.apply(h.thing("Balancer", "prediction", "sluice.dev/v1alpha1", spec=SPEC))
    h.until_condition("balancer", "prediction", status="True")
    waits = [{group: measure_move(group, node_cpus) for group in HOSTS} for _ in range(rounds)]
    rest()
    return {
        group: Lags(start, hold, statistics.fmean(wait[group] for wait in waits) - start)
        for group, (start, hold) in starts.items()
    }


def figures(pieces, starts, ends):
    waits, batch = (
        starts - [p.submit for p in pieces],
        np.array([p.group == work.SLURM for p in pieces]),
    )
    return {
        "makespan": ends.max(),
        "mean wait": waits.mean(),
        "of jobs": waits[batch].mean(),
        "of pods": waits[~batch].mean(),
    }


def moves_begun():
    return len(h.get("balancer", "prediction")["status"].get("movesBegun", []))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--rounds", type=int, default=2, help="of measuring a move each way")
    parser.add_argument("--seed", type=int, default=2)
    options = parser.parse_args()
    lab.require_up()
    pieces = workload(options.minutes * 60, options.seed)
    with pool():
        node = h.get("node", h.node_of(h.hosts_in(work.KUBERNETES)[0]))
        node_cpus = scheduling.quantity(node["status"]["allocatable"]["cpu"])
        lags = measure_lags(node_cpus, options.rounds)
        for group, lag in lags.items():
            print(f"{group}: " + ", ".join(f"{k} {v:.1f} s" for k, v in lag._asdict().items()))
        *times, moves = predict(pieces, lags)
        predicted, earlier = figures(pieces, *times), moves_begun()
        jobs = sum(piece.group == work.SLURM for piece in pieces)
        listed = ", ".join(f"{name} {value:.1f} s" for name, value in predicted.items())
        print(f"{jobs} jobs and {len(pieces) - jobs} pods. Predicted: {listed}.", flush=True)
        measured = figures(pieces, *play(pieces, node_cpus))
        print(f"Moves: {moves} predicted, and {moves_begun() - earlier} made.")
        print(f"The machine's load was {os.getloadavg()[1]:.1f}.")
    errors = {name: predicted[name] / measured[name] - 1 for name in measured}
    for name, error in errors.items():
        print(
            f"{name:<10} {predicted[name]:6.1f} s, measured {measured[name]:6.1f} s: {error:+.1%}"
        )
    met = all(abs(errors[name]) <= LIMIT for name in ("makespan", "mean wait"))
    raise SystemExit(0 if met else "The target was missed.")


if __name__ == "__main__":
    main()

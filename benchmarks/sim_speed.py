"""The simulator's speed, in CPU time and with statistics, against AccaSim and against itself."""

import argparse
import functools
import gzip
import json
import os
import pathlib
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import simulator as sim
from simulator import policies

_ACCASIM = """
import collections, collections.abc, sys, time
collections.Mapping = collections.abc.Mapping  # It predates Python 3.10.
from accasim.base.allocator_class import FirstFit
from accasim.base.scheduler_class import EASYBackfilling
from accasim.base.simulator_class import Simulator
began = time.process_time()
Simulator("log.swf", "system.json", EASYBackfilling(FirstFit()), RESULTS_FOLDER_PATH="results",
          scheduling_output=False, pprint_output=False, show_statistics=False).start_simulation()
print(time.process_time() - began)
"""
_CLASSES = {"cloud": 16000, "edge": 4000, "iot": 1000}
_REPEATS = 5
_COUNTS = (4_000, 16_000, 64_000, 256_000)


def least_cpu(work: Callable[[], object], repeats: int = _REPEATS) -> float:
    times = []
    for _ in range(repeats):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def replay(log: pathlib.Path, nodes: str | None = None) -> None:
    workload, machine = sim.read_trace(log)
    sim.summarise(sim.simulate(sim.Scenario(sim.read_nodes(nodes) if nodes else machine, workload)))


def generate(keys: dict[str, object]) -> None:
    sim.summarise(sim.simulate(sim.build(sim.Settings().updated(keys))))


def pods(nodes: int, count: int, policy: str = "default", load: int = 12) -> dict[str, object]:
    """Tasks of five dependent pods, which keep `load` nodes about half full."""
    return {
        **dict.fromkeys(
            ("cluster_nodes_cloud", "cluster_nodes_edge", "cluster_nodes_iot"), nodes // 3
        ),
        # Of fixed sizes, so that pools of any size get the same load for each node.
        **{f"cluster_node_{kind}_cpu_dist": size for kind, size in _CLASSES.items()},
        **{f"cluster_node_{kind}_mem_dist": 2 * size for kind, size in _CLASSES.items()},
        "workload_tasks": count // 5,
        "workload_pods_number_dist": 5,
        "workload_pods_interarrival_dist": {"type": "exponential", "mean": 100 / load, "round": 3},
        "scheduler_type": policy,
    }


def batch(count: int) -> dict[str, object]:
    return {
        "cluster_files": "count=64,cpu=16",
        "workload_side": "slurm",
        "workload_tasks": count,
        "workload_pods_cpu_dist": 16000,
        "workload_pods_nodes_dist": {"type": "pareto", "alpha": 1, "min": 1, "max": 64},
        "workload_pods_interarrival_dist": {"type": "exponential", "mean": 100},
        "workload_pods_duration_dist": {"type": "exponential", "mean": 1200},
    }


def child(code: str, **options: object) -> str:
    """The last line that a fresh Python prints."""
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, text=True, **options).splitlines()[-1]


def against_accasim(log: pathlib.Path, folder: pathlib.Path) -> None:
    install = ["pip", "install", "--quiet", "--python", sys.executable, "--target", folder / "site"]
    subprocess.run([sys.executable, "-m", "uv", *install, "accasim==1.1.3"], check=True)
    cores = int(sim.read_trace(log)[1][0].cpu / 1000)
    with gzip.open(log, "rt") as lines:
        jobs = [line.split() for line in lines if line.strip() and not line.startswith(";")]
    # Its EASY divides by the memory request.
    (folder / "log.swf").write_text("".join(" ".join([*j[:9], "1", *j[10:]]) + "\n" for j in jobs))
    for count in (1, cores):
        groups = {
            "groups": {"g": {"core": cores // count, "mem": 10**6}},
            "resources": {"g": count},
        }
        (folder / "system.json").write_text(
            json.dumps(groups | {"equivalence": {"processor": {"core": 1}}})
        )
        quiet = {"stderr": subprocess.DEVNULL, "env": os.environ | {"PYTHONPATH": "site"}}
        theirs = float(child(_ACCASIM, cwd=folder, **quiet))
        ours = least_cpu(functools.partial(replay, log, f"count={count},cpu={cores // count}"))
        print(f"{count} nodes: AccaSim {theirs:.1f} s, we {ours:.3f} s: {theirs / ours:.0f}x")


def steering(log: pathlib.Path) -> None:
    calls = []

    def decide(pool: sim.Snapshot) -> list[sim.Action]:
        calls.append(len(pool.waiting(sim.Side.SLURM)))
        return []

    workload, machine = sim.read_trace(log)
    began = time.process_time()
    sim.simulate(sim.Scenario(machine, workload, steering=sim.Steering(decide)))
    print(f"With steering: {time.process_time() - began:.1f} s, for {len(calls):,} calls")


def against_itself() -> None:
    def cost(nodes: int, policy: str, load: int) -> float:
        return least_cpu(functools.partial(generate, pods(nodes, 50_000, policy, load))) / 50_000

    print("Policy, µs a pod on 12 nodes; 1,200 over 12, with the same pods, load, and overload")
    for policy in policies.POD_POLICIES:
        small, swamped = cost(12, policy, 12), cost(12, policy, 48)
        ratios = [cost(1200, policy, load) / small for load in (12, 1200)]
        ratios.append(cost(1200, policy, 4800) / swamped)
        print(f"{policy}, {small * 1e6:.2f};", *(f"{ratio:.1f}" for ratio in ratios))
    for name, keys in (("pods", functools.partial(pods, 12)), ("batch jobs", batch)):
        few, many = (least_cpu(functools.partial(generate, keys(n))) for n in (100_000, 1_000_000))
        code = (
            f"from benchmarks import sim_speed as s; s.generate({keys(1_000_000)}); s.print_peak()"
        )
        print(f"A million {name}: {many:.2f} s, {many / few:.1f} times 100,000; {child(code)} MB")


def overloaded() -> None:
    """Twice the work that the pool can do, so the queue grows for as long as jobs arrive."""
    print("Batch policy, µs a job under overload, for", *(f"{count:,}" for count in _COUNTS))
    arrivals = {"workload_pods_interarrival_dist": {"type": "exponential", "mean": 35}}
    for policy in ("easy", "conservative"):
        runs = {count: batch(count) | arrivals | {"scheduler_type": policy} for count in _COUNTS}
        costs = (least_cpu(functools.partial(generate, keys), 1) / n for n, keys in runs.items())
        print(policy, *(f"{cost * 1e6:.1f}" for cost in costs), flush=True)


def print_peak() -> None:
    # Not getrusage, whose figure a child inherits.
    status = dict(
        line.split(":", 1) for line in pathlib.Path("/proc/self/status").read_text().splitlines()
    )
    print(int(status["VmHWM"].split()[0]) * 1024 // 10**6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=pathlib.Path, nargs="?", help="KTH-SP2, for AccaSim")
    log = parser.parse_args().log
    with tempfile.TemporaryDirectory() as folder:
        code = f"from benchmarks import sim_speed as s; s.generate({batch(1)}); print()"
        for name in ("Starting and compiling", "Starting with the cache"):
            before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
            child(code, env=os.environ | {"NUMBA_CACHE_DIR": folder})
            print(f"{name}: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before:.1f} s")
        generate(batch(1))
        if log:
            against_accasim(log.resolve(), pathlib.Path(folder))
            steering(log)
    against_itself()
    overloaded()


if __name__ == "__main__":
    main()

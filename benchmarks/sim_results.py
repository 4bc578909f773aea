"""Reproduces published results, from the public traces in a folder."""

import argparse
import pathlib

import simulator as sim
from simulator import studies

_PUBLISHED_ALLOCATION = {"random": 87.47, "best-fit": 93.08, "fgd": 95.39}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=pathlib.Path)
    data = parser.parse_args().data
    for log in sorted(data.glob("*.swf*")):
        workload, machine = sim.read_trace(log)
        found = sim.summarise(sim.simulate(sim.Scenario(machine, workload)))
        print(
            f"{log.name}, EASY: {found['jobs']} jobs, {found['skipped']} left out, mean wait "
            f"{found['mean_wait_s']:.1f} s, bounded slowdown {found['mean_bounded_slowdown']:.2f}"
        )
    keys = {
        "workload_traces": str(data / "openb_pod_list_default.csv"),
        "cluster_files": str(data / "openb_node_list_all_node.csv"),
        "workload_inflate": 1.3,
        "simulation_seed": 42,
    }
    trials = studies.plan(
        sim.Settings().updated(keys), {"scheduler_type": [*_PUBLISHED_ALLOCATION]}, 10
    )
    for variant in studies.aggregate(trials, studies.run(trials, workers=1)):
        policy = variant["settings"]["scheduler_type"]
        mean, half = (100 * variant[part]["gpu_allocation_at_end"] for part in ("mean", "ci95"))
        print(
            f"{policy}: {mean:.2f} ± {half:.2f}% of GPUs; published {_PUBLISHED_ALLOCATION[policy]}"
        )


if __name__ == "__main__":
    main()

"""How often the default policy picks a node that the real kube-scheduler scores best."""

import argparse

from simulator.clusters import emulating
from sluice.lab import scratch
from tests.e2e.scheduler_scores import agreement, scenario


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=560)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    choices: list[emulating.Choice] = []
    with scratch.control_plane() as plane:
        emulating.run(scenario(given.pods, given.seed), plane.kubeconfig, on_choice=choices.append)
        agreed, contested = agreement(choices, plane.scheduler_log.read_text())
    print(f"{agreed} of {contested} placements with a choice of nodes: {agreed / contested:.1%}")


if __name__ == "__main__":
    main()

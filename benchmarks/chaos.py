"""Runs mixed load and moves under faults, and checks the promises afterwards."""

import argparse
import collections

from sluice.lab import lab
from tests.e2e.chaos import running


def listed(counts):
    return ", ".join(f"{count} {name}" for name, count in sorted(counts.items())) or "none"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--plant", action="store_true", help="plant a duplicate and a lost job")
    parser.add_argument("--only", action="append", default=[], help="a kind of fault to keep to")
    options = parser.parse_args()
    lab.require_up()
    settings = running.Settings(
        options.minutes * 60, options.seed, plant=options.plant, kinds=tuple(options.only)
    )
    run = running.Run(settings, lambda text: print(text, flush=True))
    findings, missed, casualties = running.verdict(run)
    pods = sum(piece.is_pod for piece in run.load.pieces)
    print(f"\n{pods} pods, {len(run.load.pieces) - pods} plain jobs and {run.load.moves} moves")
    print(f"{len(run.faults)} faults: {listed(collections.Counter(f.kind for f in run.faults))}")
    print(f"Work that a fault itself destroyed: {listed(casualties)}")
    print(f"Gaps in the API's history, bridged by a list: {run.history.gaps}")
    print(f"Planted and caught: {len(run.planted) - len(missed)} of {len(run.planted)}")
    for finding in findings:
        print(f"{finding.kind}: {finding.subject} {finding.detail}")
    if findings or missed:
        raise SystemExit("A promise was broken." if findings else "The checker missed a plant.")
    print("Every promise held.")


if __name__ == "__main__":
    main()

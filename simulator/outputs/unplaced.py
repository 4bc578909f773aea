"""Says what never ran, and why."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simulator import results
from simulator.inputs import text
from simulator.model import Array, Side, Workload
from simulator.results import Result

_NAMED, _MOST_CAUSES = 3, 8


def causes(result: Result) -> list[dict[str, Any]]:
    left, found = ~result.placed, {}
    if left.any():
        for why, indexes in result.unfit().items():
            found[why] = indexes[left[indexes]]
            left[indexes] = False
        blocked = result.outcomes == results.BLOCKED
        found["it depends on work that never completed"] = np.flatnonzero(left & blocked)
        found["it found no room before the run ended"] = np.flatnonzero(left & ~blocked)
    return listed(result.workload, found)


def listed(workload: Workload, found: Mapping[str, Array]) -> list[dict[str, Any]]:
    """From the jobs of each cause. The commonest comes first."""
    return [
        {
            "why": why,
            "jobs": len(jobs),
            "pods": int((workload.jobs["side"][jobs] == Side.KUBERNETES).sum()),
        }
        | {"names": list(map(str, workload.names[jobs[:_NAMED]]))}
        for why, jobs in sorted(found.items(), key=lambda item: -len(item[1]))
        if len(jobs)
    ]


def sentences(found: list[dict[str, Any]]) -> list[str]:
    said = []
    for cause in found[:_MOST_CAUSES]:
        names = ", ".join(map(text.quote, cause["names"])) + ", ..." * (cause["jobs"] > _NAMED)
        counts = {"job": cause["jobs"] - cause["pods"], "pod": cause["pods"]}
        work = " and ".join(f"{n:,} {noun}{'s' * (n > 1)}" for noun, n in counts.items() if n)
        said.append(f"{work} never ran ({names}): {cause['why'].rstrip('.')}.")
    if rest := sum(cause["jobs"] for cause in found[_MOST_CAUSES:]):
        said.append(f"{rest:,} more never ran, for other causes. `-o json` lists them all.")
    return said


def left_out(skipped: Mapping[str, int]) -> list[str]:
    return [f"{count:,} left out of the trace: {why}." for why, count in skipped.items()]

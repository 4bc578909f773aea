"""Which PodDisruptionBudgets cover a pod, and how many evictions they allow."""

import collections
from collections.abc import Iterable
from typing import NamedTuple

from balancer.live.pods import Pod
from sluice.core.resources import selectors
from sluice.core.resources.kinds import Json, Key


class Budget(NamedTuple):
    key: Key
    selector: Json
    allowed: int


def digest(body: Json) -> Budget | None:
    """One with no selector covers no pod, and one with an empty selector covers all."""
    if (selector := body.get("spec", {}).get("selector")) is None:
        return None
    status = body.get("status", {})
    # The API server evicts nothing until the controller has seen the latest spec.
    current = status.get("observedGeneration", 0) >= body["metadata"]["generation"]
    return Budget(Key.of(body), selector, status.get("disruptionsAllowed", 0) if current else 0)


class Budgets:
    def __init__(self, every: Iterable[Budget] | None) -> None:
        """With None they are not known, so each pod is taken to have one that allows nothing."""
        self._known = every is not None
        self._within: dict[str, list[Budget]] = collections.defaultdict(list)
        self._covers: dict[str, list[str]] = {}
        self.allowed: dict[str, int] = {}
        for budget in every or ():
            self._within[budget.key.namespace].append(budget)
            self.allowed[str(budget.key)] = budget.allowed

    def of(self, pod: Pod) -> list[str]:
        if not self._known:
            return ["unknown"]
        if pod.likeness not in self._covers:
            near = self._within.get(pod.key.namespace, ())
            found = (item for item in near if selectors.selects(item.selector, pod.labels))
            self._covers[pod.likeness] = [str(item.key) for item in found]
        return self._covers[pod.likeness]

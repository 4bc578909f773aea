"""Replays a site's work on today's pool, on the best fixed split, and under a Balancer, and finds
the smallest pool that meets the target waits."""

import dataclasses
import math
from collections.abc import Callable, Mapping

import numpy as np

from balancer.simulating import replaying
from simulator import simulation, splits
from simulator.engine import state
from simulator.hosts import Phase
from simulator.model import Array, Node, Side
from simulator.outputs import records
from simulator.results import Result
from sluice.capacity import nodes, sizing
from sluice.capacity.answers import Answer, Course, Purchase, Waits
from sluice.capacity.correcting import Correction
from sluice.capacity.pools import SIDES, Catalogue, Group, Pool
from sluice.capacity.reading import Site
from sluice.core.errors import SluiceError

# No default target is shorter than this.
_SHORT_ENOUGH = {Side.SLURM: 300.0, Side.KUBERNETES: 60.0}
_SPLIT_TOLERANCE = 0.01
# It gets the step that the planner is at, and the number of the simulation that begins.
Progress = Callable[[str, int], None]


def assess(
    site: Site,
    *,
    target_wait: float | None = None,
    pod_wait: float | None = None,
    buy: Node | None = None,
    on_progress: Progress = lambda step, simulation: None,
) -> Answer:
    """The targets are mean waits, in seconds. `buy` is the only kind of node on offer."""
    for given in (target_wait, pod_wait):
        if given is not None and not 0 < given < math.inf:
            raise SluiceError("A target wait must be a time above 0, such as 2h.")
    runs = _Runs(site, buy, on_progress)
    if pod_wait and Side.KUBERNETES not in runs.sides:
        raise SluiceError("A target for pods would have no effect, as there are none. Pass --pods.")
    targets, shared = _targets(runs, target_wait, pod_wait), len(runs.sides) > 1
    best_split = with_sluice = fixed = balanced = None
    if shared:
        runs.step = "Finding the best fixed split"
        best = splits.best(site.scenario, runs.simulate, runs.correction.waits, _SPLIT_TOLERANCE)
        best_split = runs.course(best[1])
        runs.step = "Replaying the work with Sluice"
        with_sluice = runs.outcome(runs.catalogue.today, balanced=True).course
    if max(_excess(runs.floor, targets).values()) <= 1:
        runs.step = "Sizing the pool without Sluice"
        fixed = runs.search(targets, balanced=False).fixed()
    if shared and fixed:
        runs.step = "Sizing the pool with Sluice"
        balanced = runs.search(targets, balanced=True).balanced(fixed)
    return Answer(
        never_ran=site.never_ran,
        never_ran_share=site.never_ran_share,
        skipped=site.scenario.workload.skipped,
        days=site.days,
        first_day=site.first_day,
        today=runs.today,
        best_split=best_split,
        with_sluice=with_sluice,
        targets_s={str(side): target for side, target in targets.items()},
        floors_s={side: waits.mean_s for side, waits in runs.floor.waits.items()},
        partition_floors_s=runs.floor.partitions,
        offer=runs.catalogue.describe(-1) if buy else None,
        buy_without_sluice=runs.purchase(fixed, balanced=False),
        buy_with_sluice=runs.purchase(balanced, balanced=True),
        checks=runs.correction.checks,
        doubts=site.doubts,
        assumptions=site.assumptions,
        simulations=runs.count,
    )


def _targets(runs: "_Runs", target_wait: float | None, pod_wait: float | None) -> dict[Side, float]:
    """By default, half of the wait that nodes can remove is to go. A target that suits batch jobs
    is far too long for pods, so it never lets them wait longer than they do."""
    targets = {}
    for side in runs.sides:
        now, floor = runs.waits_of_placed[side], runs.floor.waits[str(side)].mean_s
        enough = (
            floor + _SHORT_ENOUGH[side] if floor > _SHORT_ENOUGH[side] / 2 else _SHORT_ENOUGH[side]
        )
        targets[side] = target_wait or max((now + floor) / 2, enough)
        if side == Side.KUBERNETES and len(runs.sides) > 1:
            targets[side] = min(targets[side], max(now, enough))
    return targets | ({Side.KUBERNETES: pod_wait} if pod_wait else {})


def _excess(course: Course, targets: Mapping[Side, float]) -> dict[Side, float]:
    waits = {side: course.waits[str(side)] for side in targets}
    return {s: math.inf if w.unplaced else w.mean_s / targets[s] for s, w in waits.items()}


@dataclasses.dataclass(frozen=True)
class _Outcome:
    course: Course
    waiting: dict[Side, Array]
    """By kind of node, the wait of the work that ran there, less what it waits in an ample pool."""


class _Runs:
    """Simulates each pool once, and keeps only its figures."""

    def __init__(self, site: Site, buy: Node | None, on_progress: Progress) -> None:
        self.step, self.count = "Replaying the work on today's pool", 0
        self._scenario, self._on_progress = site.scenario, on_progress
        work, pool = site.scenario.workload, site.scenario.nodes
        masks = {side: work.jobs["side"] == side for side in SIDES}
        self.sides = {side: own for side, own in masks.items() if own.any()}
        self._partitions = records.partitions(work)
        offer = {side: nodes.as_worker(buy, pool) for side in self.sides if buy}
        self.catalogue = Catalogue(pool, offer)
        today = self.simulate(site.scenario)
        self.correction = Correction(today, site.held_back)
        waits = self.correction.waits(today)
        self.waits_of_placed = {
            side: float(waits[own & today.placed].sum() / max((own & today.placed).sum(), 1))
            for side, own in self.sides.items()
        }
        self.step = "Finding the wait that no purchase removes"
        ample, kinds = self._run(self.catalogue.ample(), balanced=False)
        self.floor, self._least_waits = self.course(ample), self.correction.waits(ample)
        self._suited = _kinds_used(ample, kinds, 0)
        first = self._outcome(today, self.catalogue.nodes(self.catalogue.today)[1])
        self.today, self._seen = first.course, {(False, _key(self.catalogue.today)): first}

    def simulate(self, scenario: simulation.Scenario, balanced: bool = False) -> Result:
        self.count += 1
        self._on_progress(self.step, self.count)
        return replaying.replay(scenario) if balanced else simulation.simulate(scenario)

    def outcome(self, pool: Pool, *, balanced: bool) -> _Outcome:
        if (key := (balanced, _key(pool))) not in self._seen:
            self._seen[key] = self._outcome(*self._run(pool, balanced=balanced))
        return self._seen[key]

    def search(self, targets: Mapping[Side, float], *, balanced: bool) -> sizing.Search:
        def judge(pool: Pool) -> sizing.Verdict:
            outcome, catalogue = self.outcome(pool, balanced=balanced), self.catalogue
            excess = _excess(outcome.course, targets)
            waiting = dict.fromkeys(catalogue.scales, 0.0)
            for side in (side for side in targets if excess[side] > 1):
                for kind, seconds in enumerate(outcome.waiting[side].tolist()):
                    if group := self._to_buy(Group(kind, side), balanced):
                        waiting[group] += seconds
            return sizing.Verdict(excess, waiting)

        return sizing.Search(self.catalogue, judge)

    def purchase(self, pool: Pool | None, *, balanced: bool) -> Purchase | None:
        if pool is None:
            return None
        kinds: dict[str, int] = {}
        for kind in range(len(self.catalogue.samples)):
            if count := self.catalogue.bought(pool, kind):
                about = self.catalogue.describe(kind)
                kinds[about] = kinds.get(about, 0) + count
        return Purchase(sum(kinds.values()), kinds, self.outcome(pool, balanced=balanced).course)

    def course(self, result: Result) -> Course:
        waits, lost = self.correction.waits(result), result.runs["ending"] > state.COMPLETED
        return Course(
            nodes={str(side): sum(n.side == side for n in result.nodes) for side in SIDES},
            mean_wait_s=float(waits.mean()),
            waits={
                str(side): Waits(
                    count=int(own.sum()),
                    unplaced=int((own & ~result.placed).sum()),
                    mean_s=float(waits[own].mean()),
                    p95_s=float(np.quantile(waits[own], 0.95)),
                )
                for side, own in self.sides.items()
            },
            partitions={name: float(waits[jobs].mean()) for name, jobs in self._partitions.items()},
            moves=sum(change.phase == Phase.MOVING for change in result.changes),
            pod_restarts=int(
                (result.workload.jobs["side"][result.runs["job"][lost]] == Side.KUBERNETES).sum()
            ),
        )

    def _to_buy(self, busy: Group, balanced: bool) -> Group | None:
        """What relieves a group. Under a Balancer it does not matter where a new node begins."""
        catalogue = self.catalogue
        like = (g for g in catalogue.scales if g == busy or (balanced and g.kind == busy.kind))
        return catalogue.offered.get(busy.side) or next(like, None)

    def _run(self, pool: Pool, *, balanced: bool) -> tuple[Result, list[int]]:
        made, kinds = self.catalogue.nodes(pool)
        return self.simulate(dataclasses.replace(self._scenario, nodes=made), balanced), kinds

    def _outcome(self, result: Result, kinds: list[int]) -> _Outcome:
        used = _kinds_used(result, kinds, self._suited)
        curable = np.maximum(self.correction.waits(result) - self._least_waits, ~result.placed)
        count = len(self.catalogue.samples)
        waiting = {s: np.bincount(used[own], curable[own], count) for s, own in self.sides.items()}
        return _Outcome(self.course(result), waiting)


def _kinds_used(result: Result, kinds: list[int], otherwise: Array | int) -> Array:
    """For each job, the kind of its first node."""
    firsts = np.array(kinds)[result.shares["node"][result.runs["first"]]]
    return np.where(result.placed, result.of_last_run(firsts, 0), otherwise)


def _key(pool: Pool) -> frozenset[tuple[Group, int]]:
    return frozenset((+pool).items())

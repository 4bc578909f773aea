"""Runs a scenario in virtual time."""

import collections
import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from simulator import accounting, model, partitions, placements, policies
from simulator.engine import state
from simulator.engine.driving import Engine
from simulator.hosts import Action, Delays, Hosts, Verb
from simulator.model import Array, Node, Side, Workload
from simulator.results import Result
from simulator.slurm import Slurm
from simulator.steering import Helm, Steering
from sluice.core.errors import SluiceError

# With only waiting work left, how long hosts are given to come to its help.
_PATIENCE_SECONDS = 86400.0
_MAX_FAILURES = 1_000_000
_REPORTS = 100


@dataclasses.dataclass(frozen=True)
class Scenario:
    nodes: Sequence[Node]
    workload: Workload
    policy: policies.Policy = dataclasses.field(default_factory=policies.Policy)
    seed: int = 0
    script: Sequence[tuple[float, Action]] = ()
    """What happens to hosts, and when."""
    steering: Steering | None = None
    delays: Delays = dataclasses.field(default_factory=Delays)
    mean_time_to_failure: float | None = None
    """Seconds, for each host."""
    max_restarts: int = 5
    """How often work is started again after its host has failed."""
    energy_price: float = 0.0
    """For each kWh."""
    until: float | None = None
    """When the run ends, whatever is left. By default, when no more work can end or start."""
    slurm: Slurm | None = None
    """The site's own settings, which schedule batch jobs unless the policy says otherwise."""

    def __post_init__(self) -> None:
        if not 0 < len(self.nodes) <= model.MAX_NODES:
            raise SluiceError(f"A pool needs 1 to {model.MAX_NODES:,} nodes.")
        for node in self.nodes:
            amounts = (node.cpu, node.memory, node.storage, node.bandwidth, node.pods)
            sound = all(0 <= amount <= model.MAX_AMOUNT for amount in amounts)
            if not (sound and 0 < node.speed < np.inf and 0 <= node.gpus <= model.MAX_GPUS):
                raise SluiceError(
                    f"Node {node.name} needs a speed above 0, at most {model.MAX_GPUS} GPUs, "
                    f"and amounts from 0 to {model.MAX_AMOUNT:g}."
                )

    def notes(self) -> list[str]:
        """What the inputs say that bears on waits, and that a run leaves aside."""
        notes = [*self.workload.notes, *(self.slurm.ignored if self.slurm else ())]
        named = {name for text in self.workload.texts["partition"] for name in text.split(",")}
        offered = {name for node in self.nodes for name in node.partitions}
        if len(named - {""}) > 1 and not offered:
            notes.append(
                "The jobs' partitions are ignored, because no node has any, so every job may run "
                "on every node. Pass --slurm-conf, or give the nodes their partitions."
            )
        batch = self.workload.jobs["side"] == Side.SLURM
        if len(offered) > 1 and (count := (self.workload.jobs["partition"][batch] == 0).sum()):
            notes.append(f"{count:,} of the batch jobs name no partition, and may run on any node.")
        if self.slurm and not self.site:
            notes.append(
                f"The policy {self.policy.scheduler(True)} replaces Slurm's scheduler, with its "
                "priorities, limits and preemption."
            )
        elif self.slurm and self.slurm.priority.fair_share and len(self.workload.texts["user"]) < 2:
            notes.append("Fair share has no effect, because the trace names no users.")
        return notes + placements.notes(self.nodes, self.workload)

    def unfit(self) -> dict[str, Array]:
        """The work that could not run even on an idle pool, by why not. Where hosts may move,
        that is with all of them."""
        sides, moving = np.array(self.sides()), bool(self.script or self.steering)
        found = partitions.unfit(self.nodes, self.workload, (sides == Side.SLURM) | moving)
        found |= placements.unfit(self.nodes, self.workload, (sides == Side.KUBERNETES) | moving)
        refused = accounting.Books(self.site, self.workload).refused() if self.site else {}
        named = np.concatenate([[], *found.values()])
        others = {why: np.setdiff1d(jobs, named) for why, jobs in refused.items()}
        return found | {why: jobs for why, jobs in others.items() if len(jobs)}

    @property
    def site(self) -> Slurm | None:
        """The settings that batch jobs are scheduled by, if the policy is Slurm's own."""
        scheduler = self.policy.scheduler(self.slurm is not None)
        return self.slurm or Slurm() if scheduler == "slurm" else None

    def sides(self) -> list[Side]:
        """Who has each node at first."""
        busy = np.flatnonzero(np.bincount(self.workload.jobs["side"]))
        unassigned = [node.name for node in self.nodes if node.side is None]
        if len(busy) > 1 and unassigned:
            raise SluiceError(
                f"There are both pods and batch jobs, and node {unassigned[0]} has no side. "
                "Give each node one, or pass --slurm-nodes."
            )
        return [Side(busy[0]) if node.side is None else node.side for node in self.nodes]


class Simulation:
    """With `asks`, the caller chooses each pod's node: see `next_question`."""

    def __init__(self, scenario: Scenario, *, asks: bool = False) -> None:
        self.scenario, policy = scenario, scenario.policy
        site, scheduler = scenario.site, policy.scheduler(scenario.slurm is not None)
        ordering = self._ordering = policy.ordering(scenario.workload)
        priorities = scenario.workload.jobs["estimate"] if scheduler == "sjf" else None
        sorter = ordering.sort if ordering and (ordering.views or site) else None
        self.engine = Engine(
            scenario.nodes,
            scenario.workload,
            pod_policy=policy.pod_code,
            batch_policy=policies.BATCH_POLICIES[scheduler],
            priorities=ordering.priorities() if ordering and not ordering.views else priorities,
            sorter=sorter,
            slurm=site,
            asks=asks,
            seed=scenario.seed,
            max_restarts=scenario.max_restarts,
        )
        self.hosts = Hosts(self.engine, scenario.nodes, scenario.sides(), scenario.delays)
        self.on_progress: Callable[[float], None] | None = None
        self._script = collections.deque(sorted(scenario.script, key=lambda item: item[0]))
        steering = scenario.steering
        self._helm = steering and Helm(steering, self.engine, self.hosts, scenario.workload)
        self._random = np.random.default_rng([scenario.seed, 1])
        self._failures, self._until, self._last_busy = 0, 0.0, 0.0
        self._next_failure = self._draw_failure()

    def next_question(self) -> int | None:
        """Run until a pod needs a node from `engine.answer`, or else to the end."""
        engine, hosts = self.engine, self.hosts
        end = np.inf if self.scenario.until is None else self.scenario.until
        while True:
            next_event = engine.advance(self._until)
            if (pod := engine.asking) is not None:
                return pod
            if not engine.scalars["emptied"] and self._until < np.inf:
                if next_event == end == np.inf and self._until > engine.now and self._is_settled():
                    return None
                engine.wait_until(max(engine.now, self._until))
            self._until = engine.now
            if next_event < np.inf or self._script:
                self._last_busy = engine.now
            if hosts.catch_up() or self._act():
                continue
            if engine.now >= end or (next_event == end == np.inf and self._is_over()):
                return None
            others = min(self._script[0][0] if self._script else np.inf, self._next_failure)
            self._until = min(others, hosts.next_timer(), self._next_report(next_event), end)
            if self._helm:
                call = self._helm.next_call(min(next_event, self._until))
                if call <= engine.now and next_event > engine.now:
                    changes = len(hosts.history)
                    for action in self._helm.call():
                        hosts.apply(action)
                    if len(hosts.history) == changes:  # So no scheduler has anything new to do.
                        call = self._helm.next_call(min(next_event, self._until))
                self._until = min(self._until, call)

    def result(self) -> Result:
        if self._ordering:
            self._ordering.check()
        world, s = self.engine.world, self.engine.scalars
        runs = world.runs[: s["runs"]]
        latest = np.where(runs["ending"] == state.RUNNING, runs["start"], runs["end"])
        end = max(float(s["last_event"]), float(latest.max(initial=0)))
        return Result(
            nodes=self.scenario.nodes,
            workload=self.scenario.workload,
            ready=world.progress["ready"].copy(),
            runs=runs,
            shares=world.shares[: s["shares"]],
            end=end if self.scenario.until is None else self.scenario.until,
            changes=self.hosts.history,
            refused_actions=self.hosts.refused,
            energy_price=self.scenario.energy_price,
            max_restarts=self.scenario.max_restarts,
            unfit=self.scenario.unfit,
            extras=world.extras[: s["shares"]],
        )

    def _act(self) -> bool:
        now, acted = self.engine.now, False
        while self._script and self._script[0][0] <= now:
            self.hosts.apply(self._script.popleft()[1])
            acted = True
        if self._next_failure <= now:
            host = int(self._random.integers(len(self.scenario.nodes)))
            if self.hosts.can_fail(host):
                self.hosts.apply(Action(Verb.FAIL, host))
            self._next_failure, acted = self._draw_failure(), True
        return acted

    def _draw_failure(self) -> float:
        mean = self.scenario.mean_time_to_failure
        if not mean:
            return np.inf
        if mean < self.scenario.delays.boot:
            raise SluiceError(
                f"Hosts would fail every {mean:g} seconds, which is sooner than they boot. "
                "Give the mean time to failure a unit, as in 30d."
            )
        self._failures += 1
        expected = self.scenario.workload.jobs["submit"][-1] * len(self.scenario.nodes) / mean
        if max(self._failures, expected) > _MAX_FAILURES:
            raise SluiceError(f"Hosts would fail over {_MAX_FAILURES:,} times. Make it rarer.")
        return self.engine.now + float(self._random.exponential(mean / len(self.scenario.nodes)))

    def _is_settled(self) -> bool:
        """Nothing waits, and the script can disturb no endless work."""
        exposed = self._script and self.engine.pool.nodes["runs"].any()
        return not exposed and not self.engine.world.progress["waiting"].any()

    def _is_over(self) -> bool:
        """Asked when no job will arrive or end by itself."""
        if self._is_settled():
            return True
        if self._script:
            return False
        if self._helm or self.scenario.mean_time_to_failure:  # These never run out by themselves.
            patience = _PATIENCE_SECONDS + self.scenario.delays.repair
            quiet_since = max(self.engine.scalars["last_event"], self._last_busy)
            return bool(self.engine.now >= quiet_since + patience)
        return self.hosts.next_timer() == np.inf

    def _next_report(self, next_event: float) -> float:
        if not self.on_progress:
            return np.inf
        jobs, started = self.scenario.workload.jobs, int(self.engine.scalars["runs"])
        self.on_progress(min(started / len(jobs), 1.0))
        step = max(float(jobs["submit"][-1]), self.engine.now) / _REPORTS
        return max(next_event, self.engine.now + step)


def simulate(scenario: Scenario, on_progress: Callable[[float], None] | None = None) -> Result:
    chooser = scenario.policy.chooser(scenario.nodes, scenario.workload, scenario.seed)
    simulation = Simulation(scenario, asks=chooser is not None)
    simulation.on_progress = on_progress
    while (pod := simulation.next_question()) is not None and chooser:
        simulation.engine.answer(chooser(simulation.engine, pod))
    return simulation.result()

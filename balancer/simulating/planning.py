"""Predicts a pool's waits, use, energy and cost, under each course of action."""

import dataclasses
import math
import statistics
from collections.abc import Callable, Iterator, Sequence

import numpy as np

import simulator as sim
from balancer import deciding, siting
from balancer.model import Decision, Side, Snapshot, State
from balancer.simulating import additions, piloting, staging
from balancer.simulating.stages import BEGINS, Stage
from simulator import model
from simulator.engine import state
from simulator.outputs import statistics as figures
from simulator.outputs.wording import duration
from sluice.core.errors import SluiceError

VERSION = 1
SHORTEST_HORIZON, LONGEST_HORIZON = 3600.0, 31 * 86400.0


@dataclasses.dataclass(frozen=True)
class Terms:
    propose: piloting.Propose | None = None
    """The Balancer's rules."""
    runtime: float = math.inf
    """How much longer a Slurm job runs if it has no time limit."""
    energy_price: float = 0.0
    """For each kWh."""

    def stage(self, snapshot: Snapshot) -> Stage:
        return staging.stage(snapshot, runtime=self.runtime)

    def piloted(self, staged: Stage) -> sim.Scenario:
        return piloting.Pilot(staged, self.propose).scenario

    def assumptions(self) -> list[str]:
        unlimited = "Work with none never ends."
        if self.runtime < math.inf:
            unlimited = f"A job with none runs for {self.runtime:g} s, and a pod for ever."
        return [
            f"Work runs to its time limit. {unlimited}",
            "No more work arrives. Work that waits for anything but resources is left out.",
            "Slurm backfills around its first waiting job, and kube-scheduler has its defaults.",
            "Hosts move as fast as in the lab. An idle host has been idle for long enough.",
        ]


@dataclasses.dataclass(frozen=True)
class Queue:
    """Of one side's waiting work. Waits are from now, and no longer than the horizon."""

    waiting: int
    not_started: int
    mean_wait_seconds: float
    longest_wait_seconds: float


@dataclasses.dataclass(frozen=True)
class Outcome:
    name: str
    description: str
    slurm: Queue
    kubernetes: Queue
    cpu_utilisation: float
    """What is allocated, over all the pool's hosts, whether they are on or off."""
    gpu_utilisation: float | None
    energy_kwh: float
    cost: float
    moves: int
    evictions: int
    starts: dict[str, float | None]
    """Seconds from now, by waiting work. None is not within the horizon."""


@dataclasses.dataclass(frozen=True)
class Plan:
    horizon_seconds: float
    decision: Decision
    outcomes: list[Outcome]
    assumptions: list[str]


def plan(
    snapshot: Snapshot,
    terms: Terms | None = None,
    what_ifs: Sequence[additions.Addition] = (),
    horizon: float | None = None,
) -> Plan:
    """By default, the horizon is when the work would have ended if nothing moved."""
    terms = terms or Terms()
    larger = [additions.applied(snapshot, addition) for addition in what_ifs]
    staged = terms.stage(snapshot)
    decision = deciding.decide(snapshot, terms.propose(snapshot) if terms.propose else ())
    horizon = _usual_horizon(staged) if horizon is None else horizon
    until = BEGINS + horizon

    def outcome(name: str, description: str, on: Stage, scenario: sim.Scenario) -> Outcome:
        bounded = dataclasses.replace(scenario, until=until, energy_price=terms.energy_price)
        return _outcome(name, description, on, sim.simulate(bounded))

    outcomes = [
        outcome("nothing", "No further move begins.", staged, staged.after(())),
        outcome("proposed", "Only what is proposed now.", staged, staged.after(decision.actions)),
        outcome("balancer", "The Balancer goes on deciding.", staged, terms.piloted(staged)),
    ]
    for number, (pool, sentence) in enumerate(larger, 1):
        other = terms.stage(pool)
        text = f"The same, with {sentence}"
        outcomes.append(outcome(f"what-if {number}", text, other, terms.piloted(other)))
    return Plan(horizon, decision, outcomes, [*terms.assumptions(), *_gaps(snapshot, staged)])


@dataclasses.dataclass(frozen=True)
class Trial:
    horizon_seconds: float
    staying: Outcome
    moving: Outcome
    empty_seconds: float | None
    """From now, until the host has drained. None is not within the horizon."""
    arrival_seconds: float | None
    assumptions: list[str]


def try_move(snapshot: Snapshot, host: str, to: str | None, deadline: float | None = None) -> Trial:
    """One move that a person asks for, beside none. Jobs are requeued after `deadline` seconds."""
    terms = Terms()
    staged = terms.stage(snapshot)
    place, horizon = staged.places[host], _usual_horizon(staged)
    if deadline:
        horizon = min(max(horizon, deadline + SHORTEST_HORIZON), LONGEST_HORIZON)
    if (now := snapshot.hosts[place].state) is State.UNAVAILABLE:
        raise SluiceError(
            f"{host} takes no new work now, so the simulator leaves it out. A move would still "
            "wait for the jobs that it has."
        )
    order = staged.move(place, to, off=now is State.OFF, evicts=True)
    staying, moving = (
        sim.simulate(dataclasses.replace(scenario, until=BEGINS + horizon))
        for scenario in (staged.after(()), staged.ordered([order._replace(seconds=deadline)]))
    )
    own = [
        change for change in moving.changes if change.host == place and change.time <= moving.end
    ]

    def first(*phases: sim.Phase) -> float | None:
        times = (max(c.time - BEGINS, 0) for c in own if c.phase in phases and c.time > 0)
        return next(times, None)

    notes = [*terms.assumptions(), *_gaps(dataclasses.replace(snapshot, standstill=""), staged)]
    return Trial(
        horizon,
        _outcome("staying", f"{host} stays.", staged, staying),
        _outcome("moving", f"{host} moves.", staged, moving),
        first(sim.Phase.MOVING, sim.Phase.BOOTING),
        first(sim.Phase.READY),
        notes,
    )


def rows(outcomes: Sequence[Outcome], stopped: str = "Pods evicted") -> Iterator[list[str]]:
    """For people: each figure's title, and its value in each outcome."""

    def row(title: str, cell: Callable[[Outcome], str]) -> list[str]:
        return [title, *map(cell, outcomes)]

    def wait(queue: Queue, seconds: float) -> str:
        return ">" * bool(queue.not_started) + duration(seconds)

    for side, noun in (("slurm", "Jobs"), ("kubernetes", "Pods")):
        queues: list[Queue] = [getattr(outcome, side) for outcome in outcomes]
        started = (f"{q.waiting - q.not_started} of {q.waiting}" for q in queues)
        yield [f"{noun} that start", *started]
        if queues[0].waiting:
            yield ["  mean wait", *(wait(q, q.mean_wait_seconds) for q in queues)]
            yield ["  longest wait", *(wait(q, q.longest_wait_seconds) for q in queues)]
    yield row("CPU allocated", lambda o: f"{o.cpu_utilisation:.1%}")
    if any(outcome.gpu_utilisation is not None for outcome in outcomes):
        yield row("GPUs allocated", lambda o: f"{o.gpu_utilisation or 0:.1%}")
    yield row("Energy, kWh", lambda o: f"{o.energy_kwh:,.2f}")
    yield row("Cost", lambda o: f"{o.cost:,.2f}")
    yield row("Moves", lambda o: str(o.moves))
    if any(outcome.evictions for outcome in outcomes):
        yield row(stopped, lambda o: str(o.evictions))


def _usual_horizon(staged: Stage) -> float:
    end = sim.simulate(staged.after(())).end - BEGINS
    return min(max(math.ceil(end), SHORTEST_HORIZON), LONGEST_HORIZON)


def _outcome(name: str, description: str, staged: Stage, result: sim.Result) -> Outcome:
    waits, horizon = staged.waits(result), result.end - BEGINS
    used = [result.node_seconds(resource) for resource in (model.CPU, model.GPUS)]
    energy, cost = figures.energy_and_cost(result, *used)
    cpus, gpus = _largest_rooms(staged.start, result) * (result.end - result.start)

    def queue(side: Side) -> Queue:
        works = staged.start.waiting
        own = [waits[work.name] for work in works if work.side is side and work.name in waits]
        capped = [min(wait, horizon) for wait in own] or [0.0]
        return Queue(len(own), own.count(math.inf), statistics.fmean(capped), max(capped))

    return Outcome(
        name,
        description,
        queue(Side.SLURM),
        queue(Side.KUBERNETES),
        float(used[0].sum() / (cpus or 1)),
        float(used[1].sum() / gpus) if gpus else None,
        float(energy.sum()),
        float(cost.sum()),
        sum(change.phase == sim.Phase.MOVING for change in result.changes),
        int((result.runs["ending"] == state.EVICTED).sum()),
        {work: wait if wait < math.inf else None for work, wait in waits.items()},
    )


def _largest_rooms(snapshot: Snapshot, result: sim.Result) -> model.Array:
    """The pool's CPU and GPUs, with each host as in the group that gets the most of it."""
    total = np.zeros(2)
    for host, powered in zip(snapshot.hosts, result.powered_seconds(), strict=True):
        if host.unmade and not powered:
            continue
        rooms = [group.offers[host.name] for group in snapshot.groups if host.name in group.offers]
        total += np.max([(0, 0), *((room.cpu, room.gpus) for room in rooms)], axis=0)
    return total


def _gaps(snapshot: Snapshot, staged: Stage) -> list[str]:
    pairs = zip(snapshot.hosts, staged.scenario.nodes, strict=True)
    found, nodes = [], [node for host, node in pairs if node.cpu and not host.unmade]
    if unknown := sum(not node.busy_watts for node in nodes):
        found.append(
            f"{unknown} of {len(nodes)} Hosts have no profile of power, and use no energy."
        )
    if left_out := len(snapshot.waiting) - len(staged.queued):
        limit = f"{model.MAX_GPU_MODELS} different sets of Hosts"
        found.append(f"{left_out} jobs or pods are left out, as work may be confined to {limit}.")
    if split := len(siting.split(snapshot)):
        found.append(f"{split} jobs that must stay in one site are taken to start across sites.")
    if snapshot.standstill:
        found.append("The Balancer stands still now, and is taken to start again at once.")
    return found

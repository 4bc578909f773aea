"""One pool in two languages: the balancer's snapshot, and the simulator's scenario."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

import simulator as sim
from balancer.model import Action, Group, Running, Side, Snapshot, State, Verb, Work

SIDES = {Side.SLURM: sim.Side.SLURM, Side.KUBERNETES: sim.Side.KUBERNETES}
# In a staged snapshot, running work takes its hosts at 0, hosts are told what to do, and then the
# queues fill.
_ORDERS, BEGINS = 0.999, 1.0


@dataclasses.dataclass(frozen=True)
class Stage:
    start: Snapshot
    """Its hosts are the scenario's nodes, in the same order."""
    scenario: sim.Scenario
    work: Callable[[int], Work | None]
    """A job of the workload, as the balancer sees it."""
    node: Callable[[int, str], sim.Node]
    """A host, as it would be in a group."""
    begins: float = 0.0
    """The snapshot's time on the scenario's clock."""
    queued: dict[str, int] = dataclasses.field(default_factory=dict)
    """The workload's index of the snapshot's waiting work, but for any past the engine's limit."""
    endless: Mapping[int, Running] = dataclasses.field(default_factory=dict)
    """The pods that never end and that a controller would replace, by the workload's index."""

    @functools.cached_property
    def groups(self) -> dict[str, Group]:
        return {group.name: group for group in self.start.groups}

    @functools.cached_property
    def places(self) -> dict[str, int]:
        return {host.name: index for index, host in enumerate(self.start.hosts)}

    def side_of(self, group: str | None) -> sim.Side:
        return SIDES[self.groups[group].side] if group in self.groups else sim.Side.FREE

    def move(self, host: int, to: str | None, *, off: bool, evicts: bool) -> sim.Action:
        verb = sim.Verb.POWER_ON if off else sim.Verb.MOVE
        becomes = self.node(host, to) if to in self.groups else None
        return sim.Action(verb, host, self.side_of(to), evicts=evicts, becomes=becomes)

    def orders(self, now: Snapshot, actions: Iterable[Action]) -> Iterator[sim.Action]:
        """What the live controller would do for a decision."""
        for action in actions:
            host = self.places[action.host]
            if action.verb in (Verb.MOVE, Verb.RELEASE):
                off = now.hosts[host].state is State.OFF
                yield self.move(host, action.to, off=off, evicts=action.evicts)
            # The simulator has no hypervisors.
            elif action.verb is not Verb.MIGRATE and not now.hosts[host].lease:
                yield sim.Action(_PLAIN_VERBS[action.verb], host)

    def after(self, actions: Iterable[Action]) -> sim.Scenario:
        """With these actions taken now, and no others later."""
        return self.ordered(self.orders(self.start, actions))

    def ordered(self, orders: Iterable[sim.Action]) -> sim.Scenario:
        script = [*self.scenario.script, *((_ORDERS, order) for order in orders)]
        return dataclasses.replace(self.scenario, script=script)

    def waits(self, result: sim.Result) -> dict[str, float]:
        """Seconds from the snapshot to the start of each. Infinite for what never starts."""
        starts = np.full(len(result.workload), np.inf)
        np.minimum.at(starts, result.runs["job"], result.runs["start"])
        found = starts[list(self.queued.values())] - self.begins
        return dict(zip(self.queued, found.tolist(), strict=True))


_PLAIN_VERBS = {
    Verb.CANCEL: sim.Verb.RESUME,
    Verb.POWER_ON: sim.Verb.POWER_ON,
    Verb.POWER_OFF: sim.Verb.POWER_OFF,
    Verb.RESUME: sim.Verb.POWER_ON,
    Verb.SUSPEND: sim.Verb.POWER_OFF,
    Verb.DESTROY: sim.Verb.POWER_OFF,
}

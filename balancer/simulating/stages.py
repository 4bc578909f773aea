"""One pool in two languages: the balancer's snapshot, and the simulator's scenario."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator

import simulator as sim
from balancer.model import Action, Group, Side, Snapshot, State, Verb, Work

SIDES = {Side.SLURM: sim.Side.SLURM, Side.KUBERNETES: sim.Side.KUBERNETES}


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


_PLAIN_VERBS = {
    Verb.CANCEL: sim.Verb.RESUME,
    Verb.POWER_ON: sim.Verb.POWER_ON,
    Verb.POWER_OFF: sim.Verb.POWER_OFF,
    Verb.RESUME: sim.Verb.POWER_ON,
    Verb.SUSPEND: sim.Verb.POWER_OFF,
    Verb.DESTROY: sim.Verb.POWER_OFF,
}

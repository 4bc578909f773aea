import collections
import dataclasses

from hypothesis import given, settings

from balancer.deciding import decide
from balancer.model import Size, State, Verb, Vm, VmState
from tests.unit.balancer import promises, sited, strategies


@settings(max_examples=120)
@given(strategies.snapshots(), strategies.proposals)
def test_no_snapshot_or_proposal_breaks_a_bound_or_a_promise(snapshot, proposals):
    decision = decide(snapshot, proposals)
    promises.check(snapshot, decision)
    assert decide(snapshot, proposals) == decision
    hasty = decide(snapshot, proposals, explains=False)
    assert (hasty.actions, hasty.avoided) == (decision.actions, decision.avoided)
    assert not decide(dataclasses.replace(snapshot, standstill="Paused."), proposals).actions


@settings(max_examples=120)
@given(strategies.snapshots(), strategies.proposals)
def test_a_pool_whose_work_stays_the_same_comes_to_rest(snapshot, proposals):
    settle(snapshot, proposals)


def test_no_decision_about_sites_breaks_a_promise():
    seen = collections.Counter()
    for seed in range(600):
        snapshot, proposals = sited.case(seed)
        decision = decide(snapshot, proposals)
        promises.check(snapshot, decision)
        unmade = {host.name for host in snapshot.hosts if host.unmade}
        seen.update("Order" if a.host in unmade else a.verb for a in decision.actions)
    assert min(seen[verb] for verb in ("Order", *Verb)) >= 5


def test_no_machine_is_ordered_and_given_back_for_ever():
    for seed in range(250):
        settle(*sited.case(seed))


def settle(snapshot, proposals):
    """With neither the cooldown nor the budget to stop it flapping."""
    policy = dataclasses.replace(
        snapshot.policy, cooldown_seconds=0, moves_at_once=99, moves_per_hour=99
    )
    snapshot = dataclasses.replace(snapshot, policy=policy, recent_moves=0)
    for _ in range(20):
        decision = decide(snapshot, proposals)
        promises.check(snapshot, decision)
        actions = {action.host: action for action in decision.actions}
        hosts = [after(host, actions.get(host.name)) for host in snapshot.hosts]
        hosts = [dataclasses.replace(h, avoided=h.name in decision.avoided) for h in hosts]
        if hosts == snapshot.hosts:
            return
        snapshot = dataclasses.replace(snapshot, hosts=hosts)
    raise AssertionError(f"Still acting: {decision.actions}")


def after(host, action):
    if action is None and host.state is State.MOVING:
        state = State.SERVING if host.target else State.FREE
        return dataclasses.replace(host, state=state, group=host.target, target=None, used=Size())
    if action is None:
        return host
    if action.verb is Verb.MIGRATE:
        return dataclasses.replace(host, vm=dataclasses.replace(host.vm, hypervisor=action.to))
    if host.vm:
        gone = {Verb.SUSPEND: VmState.SUSPENDED, Verb.DESTROY: VmState.UNMADE}
        vm = dataclasses.replace(host.vm, state=gone.get(action.verb, VmState.RUNNING))
        host = dataclasses.replace(
            host, vm=Vm(vm.state, own=True) if action.verb is Verb.DESTROY else vm
        )
    state = {
        Verb.SUSPEND: State.OFF,
        Verb.DESTROY: State.OFF,
        Verb.RESUME: State.FREE,
        Verb.CANCEL: State.SERVING,
        Verb.POWER_OFF: State.OFF,
        Verb.POWER_ON: State.FREE,
    }.get(action.verb, State.DRAINING if host.jobs else State.MOVING)
    return dataclasses.replace(host, state=state, target=action.to)

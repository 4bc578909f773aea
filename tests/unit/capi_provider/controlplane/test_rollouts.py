"""Controller rollouts, played against a fake pool in which things finish in any order."""

import dataclasses
import itertools

from hypothesis import given
from hypothesis import strategies as st

from capi_provider.controlplane.rollouts import Controller, Verb, next_step


@given(st.lists(st.booleans(), max_size=2), st.integers(1, 2), st.integers(0, 1), st.randoms())
def test_a_rollout_ends_and_takes_one_controller_at_a_time(current, replicas, spare, random):
    machines = [Controller(f"old{n}", True, fresh) for n, fresh in enumerate(current)]
    hosts, names = max(replicas, len(machines)) + spare, itertools.count()
    for _ in range(200):
        full = sum(item.provisioned for item in machines) == hosts
        machines = [dataclasses.replace(m, starved=full and not m.provisioned) for m in machines]
        step = next_step(machines, replicas, replaceable=True)
        if step and step.verb is Verb.CREATE:
            machines.append(Controller(f"new{next(names)}", False, True))
        elif step:
            machines = [
                dataclasses.replace(m, deleting=m.deleting or m.name == step.name) for m in machines
            ]
        assert sum(item.deleting for item in machines) <= 1
        assert sum(not item.provisioned for item in machines) <= 1
        if spare:
            serving = sum(item.provisioned and not item.deleting for item in machines)
            assert serving >= min(replicas, len(current))
        pending = [m for m in machines if m.deleting or not (m.provisioned or full)]
        if not step and not pending:
            break
        if pending:
            done = random.choice(pending)
            after = [] if done.deleting else [dataclasses.replace(done, provisioned=True)]
            index = machines.index(done)
            machines[index : index + 1] = after
    assert [(m.provisioned, m.up_to_date) for m in machines] == [(True, True)] * replicas


def test_a_controller_that_alone_has_the_queue_is_never_replaced():
    old = Controller("old", provisioned=True, up_to_date=False, unhealthy=True)
    assert next_step([old], 1, replaceable=False) is None
    assert next_step([dataclasses.replace(old, deleting=True)], 1, replaceable=False) is None


def test_the_old_controller_stays_while_its_successor_fails_to_start():
    machines = [Controller("old", True, False), Controller("new", False, True)]
    assert next_step(machines, 1, replaceable=True) is None

import pytest

from balancer.deciding import decide
from balancer.model import Host, State, Verb
from balancer.rules import engine
from tests.unit.balancer.rules import pools
from tests.unit.balancer.rules.pools import BATCH, WEB, free, job, moment, pool, serving


@pytest.fixture
def steps(request):
    """What is decided under the example that the test is marked with."""
    with engine.Rules((pools.EXAMPLES / request.param).read_text()) as rules:
        yield lambda snapshot: {
            (action.verb, action.host, action.to)
            for action in decide(snapshot, rules.propose(snapshot)).actions
        }


def example(name):
    return pytest.mark.parametrize("steps", [name], indirect=True)


@example("office-hours.clp")
def test_two_gpu_hosts_are_kept_in_kubernetes_in_office_hours(steps):
    hosts = [free("cpu"), serving("gpu-1", BATCH, 4), serving("gpu-2", BATCH), free("gpu-3")]
    moves = {(Verb.MOVE, "gpu-2", WEB), (Verb.MOVE, "gpu-3", WEB)}
    for time, expected in {
        "2027-01-11T07:59+02:00": set(),
        "2027-01-11T08:00+02:00": moves,
        "2027-07-16T17:59+03:00": moves,
        "2027-07-16T18:00+03:00": set(),
        "2027-01-16T12:00+02:00": set(),
    }.items():
        assert steps(pool(hosts, now=moment(time), time_zone="Europe/Athens")) == expected, time
    assert steps(pool(hosts, minimum=2)) == {(Verb.MOVE, "gpu-3", WEB)}

    kept = [serving("gpu-1", WEB), serving("gpu-2", WEB)]
    waiting = [job("job 1", kept)]
    assert steps(pool(kept, waiting)) == set()
    assert steps(pool(kept, waiting, now=moment("2027-01-11T19:00Z"))) == {
        (Verb.MOVE, "gpu-1", BATCH)
    }


@example("night.clp")
def test_pods_are_packed_and_idle_hosts_sleep_at_night(steps):
    night = moment("2027-01-11T23:00Z")
    hosts = [serving("a", WEB, 1), serving("b", WEB, 2), serving("c", BATCH, 1), free("d")]
    assert steps(pool(hosts)) == set()
    assert steps(pool(hosts, now=night)) == {(Verb.RELEASE, "a", None), (Verb.POWER_OFF, "d", None)}
    asleep = [Host("d", State.OFF, switchable=True)]
    assert steps(pool(asleep, [job("job 1", asleep)], now=night)) == {(Verb.MOVE, "d", BATCH)}


@example("users.clp")
def test_no_host_moves_for_a_guest_in_a_hurry_or_for_a_user_with_four(steps):
    hosts = [free("spare"), *(serving(name, BATCH, 4) for name in "abcd")]
    move = {(Verb.MOVE, "spare", BATCH)}
    assert steps(pool(hosts, [job("job 1", hosts, "lab2")])) == set()
    assert steps(pool(hosts, [job("job 1", hosts, "lab2", pools.MONDAY_NOON - 3600)])) == move
    assert steps(pool(hosts, [job("job 1", hosts, "lab1")])) == set()
    assert steps(pool(hosts[:4], [job("job 1", hosts, "lab1")])) == move
    assert steps(pool(hosts, [job("job 1", hosts, "lab3")])) == move

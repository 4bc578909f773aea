import asyncio
import math
import subprocess
import sys

import pytest

import simulator as sim
from balancer import deciding
from balancer.model import State
from balancer.simulating import reviewing, staging, vetoing
from sluice.core import extras
from sluice.core.errors import SluiceError
from tests.unit.simulator.pools import NOW, busy, free, snapshot, work

MOVE = sim.Delays().to_slurm


def waits(pool, actions=()):
    staged = staging.stage(pool)
    return staged.waits(sim.simulate(staged.after(actions)))


def moved(pool, veto=None):
    decision = deciding.decide(pool)
    assert decision.actions
    return [action.host for action in (veto or vetoing.Veto()).review(pool, decision).actions]


def test_staged_work_runs_to_its_limit_and_only_where_it_may():
    hosts = [busy("a", "hpc", 100), busy("b", "hpc", 300), busy("c", "gpu", 50)]
    queue = [work("only b", "b"), work("any", "abc"), work("other", "abc", "gpu"), work("no", "")]
    found = waits(snapshot(hosts, queue, groups=("hpc", "gpu")))
    assert found == {"only b": 300, "any": 100, "other": 50, "no": math.inf}


def test_staged_hosts_go_on_with_their_moves():
    hosts = [
        busy("a", "gpu", 100, state=State.DRAINING, target="hpc"),
        free("b", State.MOVING, target="hpc"),
        free("c", State.OFF, facts={"bootSeconds": 40}),
    ]
    queue = [work(name, name) for name in "abc"] + [work("late", "a", "gpu")]
    pool = snapshot(hosts, queue, groups=("hpc", "gpu"))
    waking = [action for action in deciding.decide(pool).actions if action.host == "c"]
    wanted = {"a": 100 + MOVE, "b": MOVE, "c": 40 + MOVE, "late": math.inf}
    assert waits(pool, waking) == pytest.approx(wanted, abs=0.01)


def test_exclusive_jobs_and_pods_that_keep_apart_do_not_share():
    hosts = [free("a", State.SERVING, group="hpc"), free("b", State.SERVING, group="web")]
    queue = [work("whole", "a", cpu=1000, exclusive=True), work("small", "a", cpu=1000)]
    queue += [work(name, "b", "web", cpu=1, apart="port 80") for name in ("one", "two")]
    assert waits(snapshot(hosts, queue)) == {"whole": 0, "small": 600, "one": 0, "two": 600}


@pytest.mark.parametrize(
    ("left", "jobs", "kept"),
    [(3, 1, []), (60, 1, ["b"]), (math.inf, 1, ["b"]), (-5, 1, ["b"]), (3, 2, ["b"])],
)
def test_a_move_is_dropped_only_if_no_work_would_start_sooner(left, jobs, kept):
    queue = [work(f"job {n}", "ab") for n in range(jobs)]
    assert moved(snapshot([busy("a", "hpc", left), free("b")], queue)) == kept


def test_work_that_has_not_started_as_predicted_is_no_longer_held_back():
    def later(seconds):  # The busy host always seems about to come free.
        hosts = [busy("a", "hpc", seconds + 3), free("b")]
        return snapshot(hosts, [work("job 1", "ab")], now=NOW + seconds)

    veto = vetoing.Veto()
    assert [moved(later(seconds), veto) for seconds in (0, 12, 14, 20)] == [[], [], ["b"], ["b"]]


async def test_the_reviewer_lets_decisions_through_until_its_process_answers():
    pool = snapshot([busy("a", "hpc", 3), free("b")], [work("job 1", "ab")])
    decision, reviewer = deciding.decide(pool), reviewing.Reviewer(seconds=100)
    await reviewer.start()
    try:
        assert "starting" in reviewer.state and await reviewer.review(pool, decision) is decision
        async with asyncio.timeout(300):
            while "starting" in reviewer.state:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        reviewed = await reviewer.review(pool, decision)
        assert (reviewer.state, reviewed.actions, reviewed.waits[-1].reason) == ("", [], "NoGain")
        reviewer._seconds = 0
        assert await reviewer.review(pool, decision) is decision and "too long" in reviewer.state
    finally:
        await reviewer.close()


async def test_the_reviewer_says_when_the_extra_is_missing(monkeypatch):
    def refuse(*_):
        raise SluiceError("Install the extra.")

    monkeypatch.setattr(extras, "require", refuse)
    await (reviewer := reviewing.Reviewer()).start()
    assert reviewer.state == "Install the extra."


def test_the_reviewer_does_not_load_numba():
    code = "import sys, balancer.simulating.reviewing; sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)

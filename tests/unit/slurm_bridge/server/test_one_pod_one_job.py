"""Never two jobs, never a leaked one, and no outcome lost or guessed, wherever the bridge dies."""

import asyncio
import itertools

import pytest
from hypothesis import settings, stateful
from hypothesis import strategies as st

from slurm_bridge.server.state import lifecycle
from tests.unit.slurm_bridge.server.crashing_site import CrashingSite
from tests.unit.slurm_bridge.server.fake_site import MISHAPS, UIDS

SHAPES = ["pod", "array", "gang"]
# A Slurm that Sluice built, and a site that allows one list in five minutes.
PACES = [0, 300]
# After how many steps the bridge dies, if it takes that many.
CRASHES = st.none() | st.integers(0, 30)
RUN = [("start_jobs",), ("tick",), ("finish_jobs",), ("tick",)]
REPLACE = [("suffer", "node failure"), ("tick", 3, 25)]
DELETE = [("delete", uid) for uid in UIDS]
STORIES = {
    "runs": [("ask",), *RUN, *DELETE],
    "runs unseen": [("ask",), ("start_jobs",), ("finish_jobs",), ("purge",), ("tick",)],
    "answer lost": [("lose", "answer"), ("ask",), ("ask",), *RUN],
    "request lost": [("lose", "request"), ("ask",), ("ask",), *RUN],
    "job replaced": [("ask",), ("lose", "answer"), *REPLACE, *RUN],
    "started job lost": [("ask",), ("start_jobs",), ("suffer", "lost"), ("tick", 3, 25)],
    "deleted in the queue": [("ask",), *DELETE, ("tick",), *DELETE],
    "deleted as it runs": [("ask",), ("start_jobs",), *DELETE, ("tick", 2, 25), *DELETE],
}


@pytest.fixture(autouse=True)
def nothing_swallowed(monkeypatch, caplog):
    """The follower only logs its errors, and a record ignores an event that the table lacks."""
    transition = lifecycle.transition

    def checked(stage, event):
        after = transition(stage, event)
        assert after or stage is lifecycle.Stage.ENDED, f"{event} in {stage}"
        return after

    monkeypatch.setattr(lifecycle, "transition", checked)
    yield
    assert not [entry.exc_info for entry in caplog.get_records("call") if entry.exc_info]


@pytest.mark.parametrize("pace", PACES)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("story", STORIES)
async def test_a_crash_at_each_step_of_a_story(home, clock, story, shape, pace):
    for steps in itertools.count():
        site = CrashingSite(home, clock, shape, pace)
        site.fuse.steps_left = steps
        for action in STORIES[story]:
            await site.do(*action)
        crashed = site.fuse.steps_left is None
        await site.settle()
        if not crashed:
            break
    assert steps > 5  # The fuse has counted the story's steps.


@pytest.mark.parametrize("pace", PACES)
def test_any_order_of_events_and_crashes(home, clock, pace):
    class Machine(stateful.RuleBasedStateMachine):
        site = None

        def do(self, *action, crash=None):
            self.site.fuse.steps_left = crash
            runner.run(self.site.do(*action))

        @stateful.initialize(shape=st.sampled_from(SHAPES), lost=st.booleans(), crash=CRASHES)
        def begin(self, shape, lost, crash):
            self.site = CrashingSite(home, clock, shape, pace)
            self.do("lose", "answer" if lost else "nothing")
            self.do("ask", crash=crash)

        @stateful.rule(crash=CRASHES)
        def ask(self, crash):
            self.do("ask", crash=crash)

        @stateful.rule(uid=st.sampled_from(UIDS), crash=CRASHES)
        def delete(self, uid, crash):
            self.do("delete", uid, crash=crash)

        @stateful.rule(times=st.integers(1, 4), seconds=st.sampled_from([3, 25]), crash=CRASHES)
        def tick(self, times, seconds, crash):
            self.do("tick", times, seconds, crash=crash)

        @stateful.precondition(lambda self: pace)
        @stateful.rule(crash=CRASHES)
        def listen(self, crash):
            self.do("listen", crash=crash)

        @stateful.rule(what=st.sampled_from(["answer", "request"]))
        def lose(self, what):
            self.do("lose", what)

        @stateful.rule(most=st.integers(1, 2))
        def start_jobs(self, most):
            self.do("start_jobs", most)

        @stateful.rule(outcome=st.sampled_from(["Succeeded", "Failed"]))
        def finish_jobs(self, outcome):
            self.do("finish_jobs", outcome)

        @stateful.rule(mishap=st.sampled_from(list(MISHAPS)))
        def suffer(self, mishap):
            self.do("suffer", mishap)

        @stateful.rule()
        def purge(self):
            self.do("purge")

        @stateful.rule()
        def restart(self):
            self.site.restart()
            self.site.check()

        def teardown(self):
            if self.site:
                runner.run(self.site.settle())

    with asyncio.Runner() as runner:
        limits = settings(max_examples=150, stateful_step_count=14)
        stateful.run_state_machine_as_test(Machine, settings=limits)

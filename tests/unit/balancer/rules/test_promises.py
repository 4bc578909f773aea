"""Rules that are made up, run by CLIPS, and then given to the decision."""

from hypothesis import given, settings
from hypothesis import strategies as st

from balancer.deciding import decide
from balancer.rules import engine
from tests.unit.balancer import promises, sited, strategies

SITED = st.integers(0, 999).map(lambda seed: sited.case(seed)[0])
PATTERNS = [
    "(host (name ?h))",
    "(host (name ?h) (fixed TRUE))",
    "(host (name ?h) (jobs ~0))",
    "(host (name ?h) (gpus ?g&:(> ?g 0)))",
    "(host (name ?h) (state off|draining|moving|unavailable))",
    "(vm (name ?h))",
    "(hypervisor (host ?h))",
    "(running (host ?h)) (queue (waiting ~0))",
    "(host (name ?h) (group ?g)) (group (name ?g) (minimum ?m) (size ?s&:(<= ?s ?m)))",
]
ACTIONS = [
    '(assert (keep (group "{group}") (count {count})))',
    '(assert (keep (group "{group}") (count {count}) (hosts ?h "nobody")))',
    '(assert (move (host ?h) (group "{group}")))',
    '(assert (cap (group "{group}") (count {count})))',
    '(assert (pack (group "{group}")))',
    "(assert (hold (hosts ?h)))",
    "(assert (power-off (hosts ?h)))",
    "(assert (power-on))",
    "(assert (suspend (hosts ?h)) (resume))",
    '(assert (migrate (hosts ?h) (hypervisor "x")))',
    "(do-for-fact ((?w work)) TRUE (assert (ignore (work ?w:name))))",
    # A rule's facts are its own copy.
    "(do-for-fact ((?f host)) ?f:fixed (modify ?f (fixed FALSE) (jobs 0)))",
]
actions = st.builds(
    str.format,
    st.sampled_from(ACTIONS),
    group=st.sampled_from([*strategies.GROUPS, "nowhere"]),
    count=st.sampled_from([0, 2, 100_000, "(random 0 9)"]),
)
bodies = st.builds(
    "{} => {}".format,
    st.sampled_from(PATTERNS),
    st.lists(actions, min_size=1, max_size=3).map(" ".join),
)


def test_no_rule_makes_a_decision_break_a_bound_or_a_promise():
    changed = []

    @settings(max_examples=12)
    @given(
        st.lists(bodies, min_size=2, max_size=5),
        st.lists(strategies.snapshots() | SITED, min_size=3, max_size=3),
    )
    def holds(texts, snapshots):
        text = "\n".join(f"(defrule r{number} {body})" for number, body in enumerate(texts))
        with engine.Rules(text) as rules:
            for snapshot in snapshots:
                decision = decide(snapshot, rules.propose(snapshot))
                promises.check(snapshot, decision)
                changed.append(decision.actions != decide(snapshot).actions)

    holds()
    assert any(changed)

import dataclasses
import re

import pytest

from balancer.model import Proposal, ProposalKind
from balancer.rules import engine, facts, needs, process, proposals, source
from tests.unit.balancer.rules import pools
from tests.unit.balancer.rules.pools import BATCH, WEB, free, job, pool, serving

NOON = pools.MONDAY_NOON
HOSTS = [
    serving("gpu", BATCH, 3, moved_at=NOON - 7, price=0.5, labels={"rack": "a", "row": "1"}),
    free("b", idle_since=NOON - 60, labels={"rack": "b"}, facts={"cores": 4.0, "site": "x"}),
    free("c", labels={"rack": "b"}),
]
POOL = pool(HOSTS, [job("job 1", HOSTS, since=NOON - 5, tasks=2, duration=90)])


def test_each_slot_has_the_snapshots_value():
    expected = """
        clock (year 2027) (month 1) (day 11) (weekday monday) (weekend FALSE) (hour 12) (minute 0)
        host (name "gpu") (state serving) (group "hpc-compute") (target "") (side slurm) (cpus 4)
          (memory 8192) (gpus 1) (used-cpus 3) (used-memory 0) (used-gpus 0) (jobs 1) (price 0.5)
          (idle-seconds 0) (settled-seconds 7) (fixed FALSE) (anchored FALSE) (switchable TRUE)
        host (name "b") (side none) (group "") (idle-seconds 60)
        host (name "c") (idle-seconds ?s&:(> ?s 1e300))
        profile (host "b") (name "cores") (value 4)
        profile (host "b") (name "site") (value "x")
        label (host "gpu") (name "row") (value "1")
        group (name "hpc-compute") (side slurm) (minimum 0) (maximum 9) (priority 0) (spare 0)
          (size 1) (idle 0)
        queue (side slurm) (waiting 1) (waiting-cpus 8) (waiting-memory 2048) (waiting-gpus 0)
          (longest-wait-seconds 5)
        queue (side kubernetes) (waiting 0)
        work (name "job 1") (side slurm) (user "lab1") (groups "hpc-compute") (tasks 2) (cpus 8)
          (memory 2048) (gpus 0) (exclusive FALSE) (wait-seconds 5) (limit-seconds 90)
        running (host "gpu") (name "on gpu") (user "lab1") (cpus 3) (memory 0) (gpus 0)
          (left-seconds ?s&:(> ?s 1e300))
        user (name "lab1") (side slurm) (waiting 1) (waiting-cpus 8) (used-cpus 3) (used-hosts 1)
    """
    patterns = re.split(r"\n {8}(?=\w)", expected)[1:]
    text = "".join(f"(defrule r{n} ({p}) => (println {n}))" for n, p in enumerate(patterns))
    with engine.Rules(text) as rules:
        rules.propose(POOL)
        assert sorted(map(int, rules.printed.split())) == list(range(13))


def test_each_wish_can_be_proposed_and_comes_in_the_order_of_the_rules():
    text = """
        (defrule racks (label (host ?h) (name "rack") (value ?rack))
          => (assert (keep (group "web") (count 1) (hosts ?h) (per ?rack))))
        (defrule moves (declare (salience 9)) (host (name ?h) (state free))
          => (assert (move (host ?h) (group "web")) (hold (hosts ?h))))
        (defrule rest => (assert (cap (group "a") (count 3)) (pack (group "b")) (power-off)
          (power-on (hosts (create$))) (ignore (work "job 1")) (keep (group "c") (count 2))))
        (defrule vms => (assert (suspend) (resume (hosts "v"))
          (migrate (hosts "v") (hypervisor "x")) (migrate (hosts "w") (hypervisor "y"))))
    """
    with engine.Rules(text) as rules:
        assert rules.propose(POOL) == [
            Proposal(ProposalKind.KEEP, "racks", "web", 1, {"gpu"}),
            Proposal(ProposalKind.KEEP, "racks", "web", 1, {"b", "c"}),
            Proposal(ProposalKind.HOLD, "moves", hosts={"b", "c"}),
            Proposal(ProposalKind.KEEP, "moves", "web", 1, {"b"}),
            Proposal(ProposalKind.KEEP, "moves", "web", 1, {"c"}),
            Proposal(ProposalKind.CAP, "rest", "a", 3),
            Proposal(ProposalKind.IGNORE, "rest", work="job 1"),
            Proposal(ProposalKind.KEEP, "rest", "c", 2),
            Proposal(ProposalKind.PACK, "rest", "b"),
            Proposal(ProposalKind.POWER_OFF, "rest"),
            Proposal(ProposalKind.POWER_ON, "rest", hosts=frozenset()),
            Proposal(ProposalKind.MIGRATE, "vms", hosts={"v"}, hypervisor="x"),
            Proposal(ProposalKind.MIGRATE, "vms", hosts={"w"}, hypervisor="y"),
            Proposal(ProposalKind.RESUME, "vms", hosts={"v"}),
            Proposal(ProposalKind.SUSPEND, "vms"),
        ]
    assert {*proposals.TEMPLATES} == {*ProposalKind, "move"}


def test_users_text_stays_text():
    names = ['")) (assert (power-off)) (("', "a\\", "; é😀\n", "all", "?x", "%s%n", "TRUE", "1"]
    with engine.Rules("(defrule r (work (name ?n)) => (assert (ignore (work ?n))))") as rules:
        found = rules.propose(pool(HOSTS, [job(name, HOSTS) for name in [*names, "a\0b\ud800"]]))
    assert found == [
        Proposal(ProposalKind.IGNORE, "r", work=name) for name in sorted([*names, "a?b?"])
    ]


def test_no_call_learns_from_an_earlier_one():
    text = """
        (defglobal ?*calls* = 0)
        (defrule r (clock (hour ?)) => (bind ?*calls* (+ ?*calls* 1)) (set-reset-globals FALSE)
          (assert (ignore (work (str-cat ?*calls* " " (gensym) " " (random))))))
    """
    with engine.Rules(text) as rules, engine.Rules(text) as other:
        first = rules.propose(POOL)
        assert first[0].work.startswith("1 gen1 ")
        assert rules.propose(pool(HOSTS, now=NOON + 3600)) == first == other.propose(POOL)


def test_an_answer_is_reused_until_a_fact_that_the_rules_mention_changes(monkeypatch):
    with engine.Rules((pools.EXAMPLES / "office-hours.clp").read_text()) as rules:
        asked, ask = [], process.Worker.ask
        monkeypatch.setattr(process.Worker, "ask", lambda *a: asked.append(a) or ask(*a))
        first = rules.propose(POOL)
        busier = [dataclasses.replace(host, jobs=5, group=WEB) for host in HOSTS]
        assert rules.propose(pool(busier, now=NOON + 3599)) == first != []
        assert len(asked) == 1
        assert rules.propose(pool(busier, now=NOON + 6 * 3600)) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('(label (name "row")) =>', {"label": [["gpu", "row"]]}),
        ('(label (name "row"|"x")) =>', {"label": 4}),
        ('(label (name "row")) => (any-factp ((?l label)) TRUE)', {"label": 4}),
        ("=> (do-for-fact ((?h host)) ?h:jobs)", {"host": [["gpu", 1], ["b", 0], ["c", 0]]}),
        ('(work (user ?)) => (println "host") ; clock\n', {"work": [["job 1", "lab1"]]}),
    ],
)
def test_only_what_the_rules_could_see_is_sent(text, expected):
    tables = needs.tables(needs.find(source.parse(f"(defrule r {text})")), POOL)
    assert tables.keys() == expected.keys()
    for kind, table in tables.items():
        assert expected[kind] in (table["rows"], len(table["rows"]))


def test_the_manual_names_every_fact_slot_and_proposal():
    rows = (pools.EXAMPLES.parents[1] / "docs" / "rules.md").read_text().splitlines()
    described = {name: kind.slots for name, kind in facts.KINDS.items()} | proposals.TEMPLATES
    for name, slots in described.items():
        (row,) = (row for row in rows if row.startswith(f"| `{name}` |"))
        assert {*slots} - {"rule"} <= {*re.findall(r"`([-\w]+)`", row)}, name

import contextlib
import os
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from balancer.rules import engine, limits, needs, source
from tests.unit.balancer.rules.pools import free, pool

GOOD = "; A rule that works.\r\n(defrule good => (assert (power-on)))\r\n"


@pytest.mark.parametrize(
    ("text", "line", "expected"),
    [
        ('(defrule a =>\n (system "true"))', 4, "`system` is not allowed"),
        ('(defrule a =>\n\n (sort open "a" "b"))', 5, "`open` is not allowed"),
        ('(load "more.clp")', 3, "`load` is not allowed"),
        ("(defrule a (test (> (time) 0)) =>)", 3, "from the fact `clock`"),
        ("(defrule a =>\n(defrule b =>)", 3, r"This \( is never closed"),
        ("(defrule a =>)\n)", 4, "closes nothing"),
        ('(defrule a =>\n (println "a))', 4, "string is never closed"),
        ("(defrule a =>\n (println \u201ca\u201d))", 4, "Type a plain quote"),
        ("# comment", 3, "Start a comment with ;"),
        ("(defrule a\0 =>)", 3, "is not text"),
        ("(assert (pack))", 3, "Begin with one of defrule"),
        ("(defrule (host) =>)", 3, "needs a name"),
        ("(defrule good =>)", 3, "Line 2 already has a rule good"),
        ("(deftemplate host)", 3, "Sluice defines `host`"),
        ("(deffacts a\n (power-off))", 4, "Only a rule can propose"),
        ("(defrule a =>\n (assert (poweroff)))", 4, "Nothing reads the fact `poweroff`"),
        ("(defrule a =>\n" + "(+ 1 " * 40, 4, "nest more than 32 deep"),
        (";" * 65536, None, "exceed 64 KiB"),
        ("(defrule a ; note\n (host\n  (gpu ?x))\n =>)", 5, "Did you mean `gpus`"),
        ("(defrule a\n (not (clock))\n (host (name h))\n (clock) =>)", 5, "in double quotes"),
        ("(defrule a\n (clock (weekday Monday))\n =>)", 4, "one of monday, tuesday"),
        ("(defrule a\n (hosts (name ?n))\n =>)", 4, "Did you mean `host`"),
        ("(defrule a =>\n (println ?x)\n (println))", 4, r"Undefined variable \?x"),
        ('(defrule a =>\n (pack (group "a"))\n)', 4, r"Write \(assert \(pack"),
        ('(defrule a =>\n (assert (cap (group "a")))\n)', 4, "'count' requires a value"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_rule_is_refused_with_its_line(text, line, expected):
    with pytest.raises(engine.RuleError, match=expected) as caught:
        engine.Rules("\ufeff" + GOOD + text)
    assert caught.value.line == line
    assert line is None or str(caught.value).startswith(f"Line {line}: ")


FAILING = """(deffunction deeper () (+ 1 (deeper)))
(defrule divides (host (name "divides") (jobs ?n)) => (/ 1 ?n))
(defrule compares (noted ?x&:(> ?x 1)) =>)
(defrule notes (host (name "compares")) => (assert (noted text)))
(defrule counts (host (name "counts") (jobs ?n)) => (assert (cap (group "a") (count (- ?n 1)))))
(defrule loops (host (name "loops")) => (while TRUE))
(defrule matches (host (name "matches")) (test (progn (while TRUE) TRUE)) =>)
(defrule repeats (host (name "repeats")) ?f <- (again) => (retract ?f) (assert (again)))
(defrule recurses (host (name "recurses")) => (deeper))
(defrule grows (host (name "grows")) => (bind ?s a) (while TRUE (bind ?s (create$ ?s ?s ?s ?s))))
(defrule floods (host (name "floods"))
  => (loop-for-count (?n 2001) (assert (cap (group "a") (count ?n)))))
(defrule works => (assert (again) (power-on)))
"""


@pytest.mark.parametrize(
    ("seconds", "failures"),
    [
        (0.15, {"loops": (6, "0.15 s of CPU"), "matches": (7, "0.15 s of CPU")}),
        (
            20,
            {
                "divides": (2, "divide by zero"),
                "compares": (3, "expected argument #1"),
                "counts": (5, "a whole number from 0"),
                "repeats": (8, "50000 firings"),
                "recurses": (9, "calls itself"),
                "grows": (10, "256 MiB of memory"),
                "floods": (11, "made 2001 proposals"),
            },
        ),
    ],
)
def test_a_rule_that_fails_is_named_and_the_next_call_works(seconds, failures, monkeypatch):
    monkeypatch.setattr(limits, "CPU_SECONDS", seconds)
    with engine.Rules(FAILING) as rules:
        for name, (line, expected) in failures.items():
            with pytest.raises(engine.RuleError, match=f"rule {name} .*{expected}") as caught:
                rules.propose(pool([free(name)]))
            assert caught.value.line == line
            assert [p.rule for p in rules.propose(pool([free(f"not {name}")]))] == ["works"]


def test_a_worker_that_is_stopped_or_killed_is_replaced_and_a_closed_one_is_gone(monkeypatch):
    with engine.Rules("(defrule r (host (name ?h)) => (assert (hold (hosts ?h))))") as rules:
        os.kill(rules._worker._process.pid, signal.SIGSTOP)
        with monkeypatch.context() as patch, pytest.raises(engine.RuleError, match="no answer"):
            patch.setattr(limits, "WALL_SECONDS", 0.05)
            rules.propose(pool([free("a" * 100_000)]))
        assert rules.propose(pool([free("b")]))[0].hosts == {"b"}
        rules._worker._process.kill()
        rules._worker._process.wait()
        assert rules.propose(pool([free("c")]))[0].hosts == {"c"}
        last = rules._worker._process
    assert last.returncode is not None
    with pytest.raises(engine.RuleError, match="closed"):
        rules.propose(pool([]))


def test_an_unknown_time_zone_is_named():
    with pytest.raises(engine.RuleError, match="no time zone 'Mars/Olympus'"):
        needs.tables({"clock": needs.Need([], None)}, pool([], time_zone="Mars/Olympus"))


PIECES = [
    "(defrule a ",
    "(deffacts b ",
    "(",
    ")",
    ")",
    '"',
    "\\",
    ";",
    "\n",
    " ",
    "label",
    "assert",
]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_text_is_cut_into_its_own_parts_or_refused_at_one_of_its_lines(text):
    try:
        constructs = source.parse(text)
    except engine.RuleError as error:
        assert 1 <= error.line <= text.count("\n") + 1
        return
    parts = [token.text for construct in constructs for token in source.tokens(construct.text)]
    assert parts == [token.text for token in source.tokens(text)]
    with contextlib.suppress(engine.RuleError):
        needs.find(constructs)

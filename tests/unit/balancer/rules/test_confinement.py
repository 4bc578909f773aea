import json
import os
import pathlib
import subprocess
import sys

import pytest

from balancer.rules import engine, process, source
from tests.support import ROOT
from tests.unit.balancer.rules.pools import pool

ATTEMPTS = """
import ctypes, json, os, resource, socket, struct, sys
from balancer.rules import confinement
if sys.argv[1] == "user" and os.geteuid() == 0:
    os.setresuid(4321, 4321, 4321)
if sys.argv[1] == "no-capabilities":
    assert ctypes.CDLL(None).capset(struct.pack("Ii", 0x20080522, 0), bytes(24)) == 0
confinement.confine()
for attempt in (
    lambda: os.open("/dev/null", os.O_RDONLY),
    lambda: os.fork() or os._exit(0),
    lambda: os.execv(sys.executable, [sys.executable, "-V"]),
    socket.socket,
    lambda: os.kill(0, 0),
    lambda: resource.prlimit(0, resource.RLIMIT_CORE),
):
    try:
        print(attempt())
    except OSError as error:
        print(error.strerror)
"""


@pytest.mark.parametrize("account", ["as-is", "user", "no-capabilities"])
def test_the_kernel_refuses_files_programs_sockets_and_signals(account):
    command = [sys.executable, "-S", "-c", ATTEMPTS, account]
    printed = subprocess.check_output(command, cwd=ROOT, text=True, start_new_session=True)
    assert printed.splitlines() == ["Operation not permitted"] * 6


def test_a_rule_that_slips_past_the_list_of_refusals_reaches_nothing(monkeypatch):
    monkeypatch.setattr(source, "REFUSED", {})
    monkeypatch.setenv("SECRET", "hidden")
    text = '(defrule r => (println (open "/dev/null" file "r") " " (eq 0 (system "true"))))'
    with open(os.devnull) as inherited:  # noqa: PTH123
        os.set_inheritable(inherited.fileno(), True)
        rules = engine.Rules(text)
    with rules:
        rules.propose(pool([]))
        assert rules.printed == "FALSE FALSE\n"
        folder = pathlib.Path(f"/proc/{rules._worker._process.pid}")
        status = dict(line.split(":\t") for line in (folder / "status").read_text().splitlines())
        assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapPrm"], 16)) == ("2", "1", 0)
        assert "0" not in status["Uid"].split()
        if os.geteuid() == 0:
            assert sorted(path.name for path in (folder / "fd").iterdir()) == ["0", "1", "2"]
            assert b"hidden" not in (folder / "environ").read_bytes()


def test_rules_do_not_run_where_they_cannot_be_confined(monkeypatch):
    elsewhere = "import os; os.uname = lambda: os.uname_result('a b c d s390x'.split()); "
    monkeypatch.setattr(process, "_START", elsewhere + process._START)
    with pytest.raises(engine.RuleError, match=r"only when confined.*s390x"):
        engine.Rules("")


def answer(**rows):
    kinds = ["keep", "move", "cap", "pack", "hold", "power-off", "power-on", "ignore"]
    return repr(json.dumps({"found": {kind: rows.get(kind, []) for kind in kinds}}))


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ("'not json}'", "makes no sense"),
        ("'{\"a\":' * 99999 + '}'", "makes no sense"),
        ("'99\\n{\"found\": []}'", "makes no sense"),
        ("'x' * (5 << 20)", "more than 4 MiB"),
        ('\'0\\n{"error": "\\\\u001b[2J"}\'', r"Line 1: The rule r failed: \?\[2J"),
        (answer(pack=[{"rule": "other", "group": "a"}]), "no rule that exists"),
        (answer(cap=[{"rule": "r", "group": "a", "count": True}]), "wrong `count`"),
        (answer(hold=[{"rule": "r", "hosts": [["a"]]}]), "wrong `hosts`"),
    ],
    ids=range(8),
)
def test_nothing_that_a_fake_worker_says_is_trusted(said, expected, monkeypatch):
    fake = f"for said in '{{}}', '{{}}', {said}: input(); print(said, flush=True)"
    monkeypatch.setattr(process, "_START", fake)
    with engine.Rules("(defrule r =>)") as rules, pytest.raises(engine.RuleError, match=expected):
        rules.propose(pool([]))

import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sluice.core.errors import SluiceError
from slurm_bridge.slurm.budgets import Budget
from vkubelet.attaching import registering, sites

GIB = 1 << 30


def site(parameters="(null)", version="24.11.5", **facts):
    config = f"SLURM_VERSION           = {version}\nSlurmctldParameters     = {parameters}\n"
    usual = {"uid": 5, "python": "python3", "missing": [], "homeError": "", "mark": "m1"}
    usual |= {
        "account": "ada",
        "home": "/u/ada",
        "homeFree": 99 * GIB,
        "scratch": "",
        "scratchFree": 0,
    }
    return sites.Site({**usual, "config": [True, f"{config}ClusterName = hpc"], **facts})


@pytest.mark.parametrize(
    ("found", "level", "words"),
    [
        (site(uid=0), "lacking", "never run as root"),
        (site(python=""), "lacking", "no Python 3.9"),
        (site(missing=["srun"]), "lacking", "does not find srun"),
        (site(version="21.08.8"), "lacking", "too old"),
        (site(config=[False, "\x1b[2Jbusy"]), "lacking", "answer: [2Jbusy"),
        (site(homeFree=GIB), "note", "only 1.0 GiB free"),
    ],
)
def test_each_lack_is_named_once(found, level, words):
    (finding,) = [f for f in sites.findings(found, spool_at_home=True) if f.level != "ok"]
    assert finding.level == level and words in finding.text


@pytest.mark.parametrize(
    ("flags", "found", "words"),
    [
        (("pyslurm", None), site(pyslurm=[True, "25.11.2\n"]), "No pyslurm matches"),
        (("pyslurm", None), site(version="23.02.7"), "needs Slurm 24.05"),
        ((None, "unix:/run/rest"), site(restError=""), "AuthAltTypes=auth/jwt"),
        ((None, "unix:/run/rest"), site(restError="Denied"), "cannot reach unix:/run/rest: Denied"),
    ],
)
def test_what_a_back_end_lacks_is_named(flags, found, words):
    found = dataclasses.replace(found, backend=registering.backend(*flags, None))
    findings = sites.findings(found, spool_at_home=True)
    assert any(words in text for level, text in findings if level == "lacking")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("grpc", None, None), "must be auto"),
        (("REST", None, None), "with --rest-url"),
        (("auto", "https://rest", None), "only for --backend rest"),
        ((None, "https://ada:secret@rest", None), "must be https"),
        ((None, "https://rest", "a.b.secret"), "must be a path"),
    ],
)
def test_a_mistake_in_the_back_ends_flags_is_named_and_not_quoted(flags, words):
    with pytest.raises(SluiceError, match=words) as caught:
        registering.backend(*flags)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("parameters", "limit"),
    [
        ("(null)", None),
        ("rl_refill_rate=9", None),
        ("enable_configless,RL_enable", 90),
        ("rl_enable,rl_refill_rate=10,rl_refill_period=5", 90),
        ("rl_enable,rl_refill_period=0,rl_refill_rate=x", 90),
    ],
)
def test_the_sites_rate_limit_is_read_from_its_settings(parameters, limit):
    assert site(parameters).requests_per_minute == limit


@given(st.lists(st.tuples(st.floats(0, 5), st.integers(1, 4))))
def test_a_budget_never_empties_slurms_default_bucket(asks):
    budget, now, sent = Budget(1.5), 0, []
    for gap, requests in asks:
        now += gap
        sent.append((now + budget.reserve(requests, now), requests))
    tokens, then = 30, 0
    for at, requests in sorted(sent):
        tokens, then = min(30, tokens + 2 * (at - then)) - requests, at
        assert tokens >= 0


def test_with_no_limit_nothing_waits():
    budget = Budget()
    assert {budget.reserve(4, 0) for _ in range(1000)} == {0}


@pytest.mark.parametrize(
    ("home", "scratch", "spool"),
    [(GIB, "/work/ada/", "/work/ada/sluice"), (50 * GIB, "/work", ""), (GIB, "/my work", "")],
)
def test_scratch_is_chosen_only_beside_a_small_home(home, scratch, spool):
    assert site(homeFree=home, scratch=scratch, scratchFree=999 * GIB).roomier_spool == spool


@pytest.mark.parametrize(
    ("spool", "exists", "own"),
    [
        (None, False, "/u/ada/.check"),
        ("/work/spool", True, "/work/spool/.check"),
        ("/work/spool", False, "/work/.check"),
        ("/spool", False, "/.check"),
    ],
)
def test_a_check_never_has_the_true_spool_to_remove(spool, exists, own):
    assert site(spoolExists=exists).trial_spool(spool, "check") == own


@pytest.mark.parametrize(
    "other",
    [site(account="bob"), site(mark="m2"), site(config=[True, "ClusterName = sibling"])],
    ids=["account", "home", "cluster"],
)
def test_only_the_site_with_the_records_can_attach_again(other):
    old = {"metadata": {"name": "hpc"}, "spec": {"ssh": {"identity": site().identity}}}
    registering.require_same_site(old, site(), "ada@another-login-node", [])
    with pytest.raises(SluiceError, match="records are with ada@hpc/m1"):
        registering.require_same_site(old, other, "ada@login", [])

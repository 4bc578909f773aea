"""What the manager makes of a host that answers nonsense, or falls ill at a bad time."""

import itertools
import math
import types

import pytest

from capi_provider.hosts.profiling import sweeps
from sluice.core.resources.profiles import Profile
from sluice.moves import reconciler
from tests.unit import builders


@pytest.mark.parametrize(
    "reply", [{}, {"latency": "1"}, {"latency": math.nan}, {"latency": 9, "bandwidth": None}]
)
def test_one_hosts_nonsense_does_not_spoil_a_sweep(reply):
    sweep = sweeps.Sweep({}, dict.fromkeys("abc", "127.0.0.1"))
    for name, answer in zip("abc", (reply, {"latency": 40.0}, {}), strict=True):
        sweep._sessions[name] = types.SimpleNamespace(ask=lambda _, answer=answer: answer)
    for pair in itertools.combinations("abc", 2):
        sweep._measure(pair)
    assert sweep.results == {("b", "c"): {"latency": 40.0}}
    assert "no measurement" in sweep.findings("a", None)["latency"]["note"]


def test_a_move_whose_host_is_drained_on_the_way_says_so():
    host, pool = builders.host("h"), types.SimpleNamespace(holder=lambda _: None)
    host.status.profile = Profile(drained=True)
    _, message = reconciler._progress(host, types.SimpleNamespace(to="group"), pool)
    assert "drained for an anomaly" in message

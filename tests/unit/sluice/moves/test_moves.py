"""The move reconciler against a fake API server, with the manager dying at any write."""

import asyncio
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sluice.cli.pool import parse_deadline
from sluice.core import names
from sluice.core.errors import SluiceError
from sluice.moves.views import HostView
from tests.unit import builders
from tests.unit.sluice.moves.two_groups import machine_spec, pool, settle


def replicas(api):
    return [api.objects["machinedeployments", name]["spec"]["replicas"] for name in "ab"]


def conditions(type_):
    return {"conditions": [{"type": type_, "status": "True"}]}


@given(st.lists(st.booleans(), max_size=12))
def test_each_side_is_scaled_exactly_once_and_only_after_the_drain(crashes):
    async def play():
        api = pool(crashes)
        assert (await settle(api))["status"]["move"]["phase"] == "Draining"
        assert replicas(api) == [2, 2]
        api.change("machines", "old", {"status": conditions(names.DRAINED_CONDITION)})
        await settle(api)
        assert replicas(api) == [1, 3]
        assert "deletionTimestamp" in api.objects.pop(("machines", "old"))["metadata"]
        labels = {"labels": {names.DEPLOYMENT_NAME_LABEL: "b"}}
        api.add(
            "machines",
            "new",
            metadata=labels,
            spec=machine_spec("new"),
            status=conditions("Ready"),
        )
        api.change("hosts", "h", {"spec": {"claim": {"machine": "new"}}})
        host = await settle(api)
        assert (host["status"]["move"]["phase"], "move" in host["spec"]) == ("Done", False)
        assert replicas(api) == [1, 3]
        assert names.SCALED_ANNOTATION_PREFIX not in str(api.objects)

    asyncio.run(play())


async def test_a_move_ends_when_its_group_no_longer_wants_the_host():
    api = pool()
    api.change("hosts", "h", {"spec": {"claim": None}})
    assert (await settle(api))["status"]["move"]["phase"] == "Joining"
    api.change("machinedeployments", "b", {"spec": {"replicas": 0}})
    assert "move" not in (await settle(api))["spec"]


async def test_cancelling_takes_the_drain_back():
    api = pool()
    await settle(api)
    api.change("hosts", "h", {"spec": {"move": None}})
    assert (await settle(api))["status"]["move"]["phase"] == "Cancelled"
    assert not api.objects["machines", "old"]["metadata"]["annotations"]
    assert replicas(api) == [2, 2]


@pytest.mark.parametrize(
    ("change", "phase", "cause"),
    [
        ({"status": conditions("RollingOut")}, "Waiting", "a is rolling out"),
        ({"spec": {"paused": True}}, "Waiting", "a is paused"),
        ({"metadata": {"labels": {names.TOPOLOGY_OWNED_LABEL: ""}}}, "Failed", "topology"),
    ],
)
async def test_a_group_that_cannot_be_scaled_is_not(change, phase, cause):
    api = pool()
    api.change("machines", "old", {"status": conditions(names.DRAINED_CONDITION)})
    api.change("machinedeployments", "a", change)
    move = (await settle(api))["status"]["move"]
    assert (move["phase"], replicas(api)) == (phase, [2, 2])
    assert cause in move["message"]


def test_hosts_that_come_free_soonest_sort_first_and_unknown_is_never_idle():
    views = [
        HostView("free", "Available"),
        HostView("idle", "Claimed", "Slurm"),
        HostView("pods", "Claimed", "Kubernetes", work=["a"]),
        HostView("soon", "Claimed", "Slurm", work=["1", "2"], free_at="2030-01-01T00:00:00Z"),
        HostView("late", "Claimed", "Slurm", work=["3"], free_at="2031-01-01T00:00:00Z"),
        HostView("no limit", "Claimed", "Slurm", work=["4"]),
        HostView("unknown", "Claimed", "Slurm", work=None),
    ]
    assert all(a.soonest < b.soonest for a, b in itertools.pairwise(views))


@pytest.mark.parametrize("text", ["1h30m", " 90M ", "5400s", "1970-01-01t02:30+01:00"])
def test_a_deadline_may_be_spelled_in_several_ways(text):
    assert parse_deadline(text, 0) == "1970-01-01T01:30:00Z"


@given(
    st.sampled_from(["90", "-5m", "1970-01-01T01:30", "999999999d", "1960-01-01T00:00Z"])
    | st.text("ab:")
)
def test_a_deadline_that_could_be_misread_is_refused(text):
    with pytest.raises(SluiceError, match="deadline"):
        parse_deadline(text, 0)


async def test_a_move_wakes_its_host_and_fails_if_that_is_set_aside():
    api = pool()
    off = {"phase": "Off", "conditions": [{"type": "Ready", "status": "False"}]}
    power = {"address": "ipmi://bmc", "online": False}
    api.change("hosts", "h", {"spec": {"claim": None, "power": power}, "status": off})
    body = await settle(api)
    assert body["spec"]["power"]["online"] and body["status"]["move"]["phase"] == "Waiting"
    api.change("hosts", "h", {"status": {"phase": "SetAside"}})
    body = await settle(api)
    assert body["status"]["move"]["phase"] == "Failed" and "move" not in body["spec"]
    assert replicas(api) == [2, 2]


async def test_an_instance_that_is_born_moving_joins_only_once_it_is_up():
    api, instance = pool(), {"id": "0123abcd", "flavor": "small"}
    demanding = {"spec": {"hostRequirements": {"minCores": 2}}}
    api.add("sluicemachinetemplates", "t", spec={"template": demanding})
    born = builders.host("h", site="s", instance=instance, move={"id": "move0001", "to": "b"})
    api.add("hosts", "h", spec=born.spec.to_json())
    assert (await settle(api))["status"]["move"]["phase"] == "Waiting"
    cores = {"value": 2, "origin": "LookedUp", "time": "2026-01-01T00:00:00Z"}
    booting = {"phase": "PoweringOn", "profile": {"values": {"cores": cores}}}
    api.change("hosts", "h", {"status": booting})
    assert (await settle(api))["status"]["move"]["phase"] == "Waiting"
    assert replicas(api) == [2, 2]
    api.change("hosts", "h", {"status": born.status.to_json()})
    await settle(api)
    assert replicas(api) == [2, 3]

import json

import pytest

from sluice.cli import sites, tables
from tests.unit import builders
from tests.unit.fake_api import FakeApi

LATER, EARLIER = "2999-01-01T00:00:00Z", "2000-01-01T00:00:00Z"
FAILURE = {"reason": "NoCapacity", "message": "No room.", "count": 1, "generation": 1}
FLAVORS = [
    {"name": "small", "cpus": 2, "memoryMiB": 1536},
    {"name": "gpu", "cpus": 8, "memoryMiB": 32768, "gpus": 1, "hourlyPrice": 1.25},
]
CLOUD = {
    "quota": {"instances": 10, "cpus": 40},
    "hourlyPrice": 0.1,
    "driver": {"ec2": {"region": "eu-west-1"}},
    "machines": {"image": "ami-1", "flavors": FLAVORS, "sshKeySecretRef": {"name": "key"}},
}


def condition(type_, status="True", message="", generation=1):
    return {"type": type_, "status": status, "message": message, "observedGeneration": generation}


def put_site(api, name, spec, *conditions, **status):
    status["conditions"] = [*conditions, condition("Ready")]
    api.put("sites", {"metadata": {"name": name}, "spec": spec, "status": status})


def instance(price, **size):
    known = {"owner": "0123abcd", "image": "ami-1", "recipe": "r", "stage": "Configured"}
    record = known | {"since": EARLIER, "hourlyPrice": price, "size": {"instances": 1, **size}}
    return {"id": "aaaa1111", "flavor": "small", "record": record}


@pytest.fixture
def api():
    api = FakeApi()
    put_site(api, "far", CLOUD)
    put_site(api, "home", {"quota": {"instances": 2}, "hourlyPrice": 0.02})
    for host in (
        builders.host("a", site="far", instance=instance(0.1, cpus=2, memoryMiB=1536)),
        builders.host("b", "Off", site="far", instance=instance(1.25, cpus=8, gpus=1)),
        builders.host("c", site="home"),
        builders.host("nowhere"),
    ):
        api.put("hosts", host.to_json())
    return api


async def shown(api, capsys, output=tables.Format.TABLE):
    sites.show(await sites.read(api, "default"), output)
    return capsys.readouterr().out


async def test_use_quota_and_money_add_up_and_what_sleeps_costs_nothing(api, capsys):
    assert [" ".join(line.split()) for line in (await shown(api, capsys)).splitlines()[1:]] == [
        "far ec2 Ready 2/10 10/40 1.5 1 0.1-1.25 0.1 -",
        "home - Ready 1/2 4 8 0 0.02 0.02 -",
        "TOTAL 3/12 14 9.5 1 0.12",
    ]


async def test_a_site_that_only_hosts_name_is_shown_and_has_no_limit(api, capsys):
    api.put("hosts", builders.host("d", site="attic\x1b[2J").to_json())
    assert (await shown(api, capsys)).splitlines()[1].split()[:3] == ["attic?[2J", "-", "NoSite"]
    whole = json.loads(await shown(api, capsys, tables.Format.JSON))
    assert (whole["version"], whole["sites"][1]["hourlyPrices"]) == (1, [0.1, 1.25])
    assert whole["total"] == {
        "used": {"instances": 4, "cpus": 18, "memoryMiB": 17920, "gpus": 1},
        "quota": {"instances": None, "cpus": None, "memoryMiB": None, "gpus": None},
        "hourlyCost": 0.12,
    }


@pytest.mark.parametrize(
    ("conditions", "status", "state", "message"),
    [
        ([condition("Ready", "False", "No key.")], {}, "NotReady", "No key."),
        ([condition("Paused", message="Asked.")], {}, "Paused", "Asked."),
        ([condition("Ready", generation=0)], {}, "Pending", "has not looked"),
        ([], {"restingUntil": LATER, "failure": FAILURE}, f"Resting until {LATER}", "No room."),
        ([], {"restingUntil": EARLIER, "failure": FAILURE}, "Ready", "-"),
        ([condition("QuotaAvailable", "False", "Used up.")], {}, "Full", "Used up."),
    ],
)
async def test_the_state_says_why(api, capsys, conditions, status, state, message):
    put_site(api, "far", CLOUD, *conditions, **status)
    line = (await shown(api, capsys)).splitlines()[1]
    assert f" {state} " in line and message in line.split("0.1")[-1]


async def test_an_empty_namespace_has_a_total_of_nothing(capsys):
    assert (await shown(FakeApi(), capsys)).splitlines()[1].split() == ["TOTAL", *"00000"]

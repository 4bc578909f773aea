"""`sluice usage`, through a real port, to a fake bridge."""

import asyncio
import json
import types

import pytest
from aiohttp import test_utils, web
from typer.testing import CliRunner

from sluice.cli import options, usage
from sluice.cli.main import app
from sluice.core import clock
from sluice.core.errors import SluiceError
from sluice.core.kube.client import Client
from sluice.core.kube.credentials import Given
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol.client import Refused
from vkubelet.bridges import usage as carrying

NOW = int(clock.parse_time("2030-03-17T12:00:00Z"))
DAYS = ("--since=2020-01-01", "--until=2020-01-11")


class Site:
    """Each job holds its CPUs all the time."""

    def __init__(self):
        self.bridges, self.periods, self.error, self.counts_gpus = ["hpc"], [], None, True

    def nodes(self):
        for name in self.bridges:
            labels = {"sluice.dev/bridge": name, "sluice.dev/bridge-namespace": "default"}
            yield {"metadata": {"name": name, "labels": labels}}

    async def accounting(self, period):
        if self.error:
            raise self.error
        self.periods.append(seconds := period.until - period.since)
        rows = [("=cmd", "", False), ("ada", "", True), ("ada", "a", True), ("bo,b", "a", True)]
        charges = [pb.Charge(user=u, namespace=n, pods=p, cpu_seconds=seconds) for u, n, p in rows]
        charges[2].gpu_seconds = 2 * seconds * self.counts_gpus
        return pb.Charges(charges=charges, counts_gpus=self.counts_gpus)

    async def serve(self, action):
        placements = types.SimpleNamespace(
            nodes=types.SimpleNamespace(get=lambda key: next(self.nodes())),
            link=lambda bridge: types.SimpleNamespace(client=self),
        )

        async def answer(request):
            if request.path.endswith("/usage"):
                return await carrying.serve(request, placements, "hpc")
            listed = {"items": list(self.nodes()), "metadata": {"resourceVersion": "1"}}
            return web.json_response(listed)

        async with (
            test_utils.RawTestServer(answer) as server,
            Client(Given(str(server.make_url("")), None)) as api,
        ):
            return await action(api)


@pytest.fixture
def site(monkeypatch):
    found = Site()
    monkeypatch.setattr(options, "with_api", lambda _, action: asyncio.run(found.serve(action)))
    return found


def run(*words):
    return CliRunner().invoke(app, ["usage", *DAYS, *words], catch_exceptions=False)


def test_a_long_period_is_asked_for_by_the_week_and_added_up(site):
    assert [line.split() for line in run().stdout.splitlines()[3:]] == [
        ["a", "ada", "240.00", "480.00"],
        ["a", "bo,b", "240.00", "0.00"],
        ["(unknown)", "ada", "240.00", "0.00"],
        ["(not", "pods)", "=cmd", "240.00", "0.00"],
        ["TOTAL", "960.00", "480.00"],
    ]
    assert site.periods == [7 * 86400, 3 * 86400]


def test_names_stay_text_in_csv(site):
    assert run("-o", "csv", "--by=person").stdout.splitlines() == [
        "person,cpu_hours,gpu_hours",
        "'=cmd,240.000000,0.000000",
        "ada,480.000000,480.000000",
        '"bo,b",240.000000,0.000000',
    ]


def test_gpus_that_are_not_recorded_are_not_shown_as_none_used(site):
    site.counts_gpus = False
    done = run("-o", "json", "--by=namespace")
    found = json.loads(done.stdout)
    assert [(row["namespace"], row["pods"], row["cpuHours"]) for row in found["usage"]] == [
        ("a", True, 480),
        (None, True, 240),
        (None, False, 240),
    ]
    assert found["total"] == {"cpuHours": 960, "gpuHours": None} and "gres/gpu" in done.stderr


@pytest.mark.parametrize(
    ("bridges", "name", "words"),
    [
        ([], [], "No Slurm cluster"),
        (["hpc", "site"], [], "several.*default/hpc, default/site"),
        (["hpc"], ["far"], "no SlurmBridge 'far'"),
        (["hpc", "site"], ["default/hpc"], "default/hpc: There is no accounting."),
    ],
)
def test_what_is_in_the_way_is_named(site, bridges, name, words):
    site.bridges, site.error = bridges, Refused("There is no accounting.")
    with pytest.raises(SluiceError, match=words):
        run(*name)


@pytest.mark.parametrize(
    ("since", "until", "expected"),
    [
        (None, None, "2030-03-01T00:00:00Z 2030-03-17T12:00:00Z"),
        (None, "2030-03-01", "2030-02-01T00:00:00Z 2030-03-01T00:00:00Z"),
        ("36h", "2031-01-01", "2030-03-16T00:00:00Z 2030-03-17T12:00:00Z"),
        ("2030-03-02T01:00+01:00", "1d", "2030-03-02T00:00:00Z 2030-03-16T12:00:00Z"),
    ],
)
def test_a_period_is_in_utc_and_ends_by_now(since, until, expected):
    assert " ".join(map(clock.format_time, usage.period(since, until, NOW))) == expected


@pytest.mark.parametrize(
    ("since", "words"),
    [
        ("last week", "Give a date"),
        ("", "Give a date"),
        ("999999d", "Give a date"),
        ("2031-01-01", "in the past"),
        ("2020-01-01", "400 days"),
    ],
)
def test_a_bad_period_gets_its_cause(since, words):
    with pytest.raises(SluiceError, match=words):
        usage.period(since, None, NOW)

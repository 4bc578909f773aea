import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capi_provider.members import Member
from sluice.core import names
from sluice.core.resources.kinds import Key
from sluice.dashboard.live import history, hosts, jobs
from sluice.dashboard.routes.tables import changes
from slurm_bridge.protocol import bridge_pb2 as pb
from tests import support
from tests.unit import builders
from tests.unit.sluice.dashboard.conftest import FakePage
from tests.unit.sluice.dashboard.fake_cluster import FakeCluster
from vkubelet.pods import mirrors, statuses
from vkubelet.pods.reports import Report

FAR_MACHINE = {
    "metadata": {"name": "m", "namespace": "default"},
    "spec": {
        "clusterName": "far",
        "bootstrap": {},
        "infrastructureRef": {"kind": "K", "name": "m"},
    },
    "status": {"nodeRef": {"name": "n"}},
}


def pod(name, namespace="default", **status):
    spec = {"containers": [{"name": "main"}]}
    return {"metadata": {"name": name, "namespace": namespace}, "spec": spec, "status": status}


def state(name, wanted):
    return lambda tables: tables["health"][name]["state"] == wanted


async def test_an_outage_keeps_the_pool_as_stale_and_what_was_missed_comes_after(cluster, serve):
    page = await (await serve()).sign_in()
    async with page.open("GET", "/tables") as stream:
        await page.until(stream, lambda tables: tables["hosts"]["h"]["phase"] == "Available")
        cluster.down = True
        cluster.end_watches()
        await page.until(stream, state("hosts", "stale"))
        assert list(page.tables["hosts"]) == ["h"]
        cluster.put("hosts", builders.host("h", "Quarantined").to_json())
        cluster.down = False
        await page.until(stream, lambda tables: tables["hosts"]["h"]["phase"] == "Quarantined")


async def test_what_was_never_read_is_absent_and_not_empty(cluster, serve):
    page = await (await serve(bearer=True)).sign_in("admin-token")
    cluster.down = True
    async with page.open("GET", "/tables") as stream:
        await page.until(stream, state("jobs", "stale"))
    assert "jobs" not in page.tables and "queues" not in page.tables


async def test_each_visitor_gets_only_what_their_own_rights_show(cluster, serve):
    cluster.users["ann"] = "system:serviceaccount:home:ann"
    allowed = {"home", "named"}
    cluster.allows = lambda user, verb, plural, namespace: user == "admin" or namespace in allowed
    for namespace in ("home", "named", "other"):
        cluster.put("pods", pod("p", namespace))
    page = await (await serve(bearer=True)).sign_in("admin-token")
    async with page.open("GET", "/tables") as stream:
        await page.until(stream, lambda tables: len(tables["jobs"]) == 3)
    page.tables = {}
    async with page.open("GET", "/tables?namespace=named&namespace=other", "ann") as stream:
        await page.until(stream, lambda tables: tables["jobs"].keys() == {"home/p", "named/p"})
        assert page.tables["health"]["jobs"]["only"] == ["home", "named"]
        assert (page.tables["health"]["hosts"]["state"], "hosts" in page.tables) == (
            "denied",
            False,
        )
        allowed.clear()
        cluster.end_watches()
        await page.until(stream, lambda tables: "jobs" not in tables)


async def test_a_fault_in_building_the_tables_shows_as_stale(cluster, serve, monkeypatch):
    page = await (await serve()).sign_in()
    async with page.open("GET", "/tables") as stream:
        await page.until(stream, lambda tables: tables["hosts"])
        with monkeypatch.context() as broken:
            broken.setattr(hosts, "row", None)
            cluster.put("hosts", builders.host("new").to_json())
            await page.until(stream, state("anything", "stale"))
        await page.until(stream, lambda tables: "new" in tables["hosts"])


async def test_pods_of_a_cluster_that_cannot_be_read_are_not_counted_as_none(cluster, serve):
    cluster.allows = lambda user, verb, plural, namespace: plural != "secrets"
    cluster.put("machines", FAR_MACHINE)
    page = await (await serve()).sign_in()
    async with page.open("GET", "/tables") as stream:
        await page.until(stream, state("pods of far", "denied"))
        await page.until(
            stream,
            lambda tables: any(
                "waitingKubernetes" not in row and "waitingSlurm" in row
                for row in tables["history"].values()
            ),
        )


async def test_a_cluster_with_its_own_api_server_gives_its_pods(cluster, serve):
    far, port = FakeCluster(), support.free_port()
    far.put("pods", pod("p"))
    place, user = {"server": f"http://127.0.0.1:{port}"}, {"token": "admin-token"}
    kubeconfig = {
        "current-context": "x",
        "contexts": [{"name": "x", "context": {"cluster": "x", "user": "x"}}],
        "clusters": [{"name": "x", "cluster": place}],
        "users": [{"name": "x", "user": user}],
    }
    data = {"value": base64.b64encode(json.dumps(kubeconfig).encode()).decode()}
    cluster.put(
        "secrets", {"metadata": {"name": "far-kubeconfig", "namespace": "default"}, "data": data}
    )
    cluster.put("machines", FAR_MACHINE)
    async with far.serving(port):
        page = await (await serve()).sign_in()
        async with page.open("GET", "/tables") as stream:
            await page.until(
                stream, lambda tables: tables["jobs"]["far/default/p"]["cluster"] == "far"
            )
        await page.ask("GET", "/logs?cluster=far&namespace=default&pod=p&container=main")
    assert any("/pods/p/log?" in path for _, _, path in far.requests)


async def test_a_role_without_watch_is_served_by_polling(cluster, serve):
    cluster.allows = lambda user, verb, plural, namespace: verb != "watch"
    page = await (await serve()).sign_in()
    async with page.open("GET", "/tables") as stream:
        await page.until(stream, lambda tables: tables["hosts"])
        cluster.put("hosts", builders.host("new").to_json())
        await page.until(stream, lambda tables: "new" in tables["hosts"])
        assert state("hosts", "live")(page.tables)


ROWS = st.dictionaries(st.sampled_from("abc"), st.integers(0, 2)).map(
    lambda values: {id_: {"id": id_, "value": value} for id_, value in values.items()}
)


@given(st.lists(st.dictionaries(st.sampled_from(["hosts", "jobs"]), ROWS), max_size=6))
def test_a_page_that_takes_each_change_has_the_boards_tables(boards):
    page, sent = FakePage(None, "", []), {}
    for tables in boards:
        for message in changes(sent, tables):
            page.take(message)
        sent = tables
        assert page.tables == tables
        assert not list(changes(sent, json.loads(json.dumps(tables))))


def test_the_history_stays_small_and_spans_a_day():
    past = history.History()
    for now in range(0, 3 * 86400, 2):
        if past.is_due(now):
            past.add(now, {})
    times = [sample["time"] for sample in past.samples]
    assert len(times) <= history.MAX_SAMPLES and times == sorted(times)
    assert 86400 <= times[-1] - times[0] < 1.1 * 86400


def test_unknown_work_is_a_gap_in_the_history_and_never_zero():
    found = history.figures([{"side": "Slurm", "work": None}], [])
    assert ("busySlurm" in found, found["busyKubernetes"]) == (False, 0)


def test_the_virtual_kubelets_words_are_understood():
    body = builders.pod({"runtimeClassName": "slurm"}) | {"status": {}}
    job = pb.Job(id="7", state="PENDING", reason="Priority")
    body["status"] = statuses.compute(body, pb.Pod(job=job, account="a.b"), Report.of(pb.Pod()))
    row = jobs.row(body)
    assert (row["state"], row["reason"], row["user"]) == ("Waiting", "Priority", "a.b")
    running = pb.Pod(job=pb.Job(id="7", state="RUNNING", node="n-1"), account="a.b")
    body["status"] = statuses.compute(body, running, Report.of(pb.Pod()))
    assert jobs.row(body)["where"] == "n-1"
    listed = pb.ListedJob(job=job, name="<b>", user="ann", partition="p", resources="cpu=4,mem=2G")
    row = jobs.row(mirrors.manifest(Key("default", "hpc"), "queue", listed))
    shown = [row.get(name) for name in ("name", "user", "reason", "cpu", "memory", "containers")]
    assert shown == ["<b>", "ann", "Priority", 4, 2048, None]


@pytest.mark.parametrize(
    ("status", "reason", "why"),
    [
        ({}, "Unscheduled", "No scheduler"),
        (
            {
                "conditions": [
                    {
                        "type": "PodScheduled",
                        "status": "False",
                        "reason": "Unschedulable",
                        "message": "no cpu",
                    }
                ]
            },
            "Unschedulable",
            "no cpu",
        ),
        (statuses.waiting("NoAccount", "Map it."), "NoAccount", "Map it."),
        (
            {
                "phase": "Running",
                "containerStatuses": [
                    {"state": {"waiting": {"reason": "CrashLoopBackOff", "message": "back"}}}
                ],
            },
            "CrashLoopBackOff",
            "back",
        ),
        (
            {
                "phase": "Failed",
                "containerStatuses": [
                    {"state": {"terminated": {"reason": "Error", "exitCode": 3}}}
                ],
            },
            "Error",
            "exited with 3",
        ),
    ],
)
def test_a_pod_says_why_it_waits_or_has_failed(status, reason, why):
    row = jobs.row(pod("p", **status))
    assert row["reason"] == reason and why in row["why"]


@given(st.text(max_size=2000), st.sampled_from(["Pending", "Running", "Failed", "Unknown"]))
def test_no_text_of_a_tenant_breaks_a_row_or_makes_it_large(text, phase):
    body = pod("p", phase=phase, message=text * 9, reason=text)
    body["status"]["conditions"] = [{"type": names.SUBMITTED_CONDITION, "message": text}]
    body["metadata"]["annotations"] = {names.JOB_ID_ANNOTATION: text * 9}
    body["spec"]["runtimeClassName"] = "slurm"
    row = jobs.row(body)
    assert all(len(value) <= jobs.MAX_TEXT for value in row.values() if isinstance(value, str))


@pytest.mark.parametrize(
    ("provider", "seen", "work"),
    [("ours", {""}, 1), ("ours", set(), None), ("theirs", {""}, None), ("theirs", {"c"}, 2)],
)
def test_a_workers_pods_are_counted_in_the_cluster_that_has_its_node(provider, seen, work):
    spec = {"clusterName": "c", "bootstrap": {}, "providerID": provider}
    machine = {"metadata": {"name": "m"}, "spec": spec, "status": {"nodeRef": {"name": "n"}}}
    running = {"state": "Running", "node": "n"}
    rows = [running, running | {"resident": True}, *[running | {"cluster": "c"}] * 2]
    known = hosts.Work.of({Key("", "n"): {"spec": {"providerID": "ours"}}}, rows, seen)
    host = builders.host("h", "Claimed", claim={"id": "claim001", "machine": "m"})
    assert hosts.row(host, Member(machine), known, holders_known=True)["work"] == work
    blind = hosts.row(host, None, known, holders_known=False)
    assert (blind["side"], blind["work"], blind.get("note")) == ("Claimed", None, None)

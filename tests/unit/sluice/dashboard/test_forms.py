import types

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from sluice.core import shipped
from sluice.core.errors import SluiceError
from sluice.core.kube.client import ApiError
from sluice.dashboard.routes import calls, clusters
from tests.unit import builders
from tests.unit.fake_api import FakeApi

TEMPLATE = shipped.CONFIG / "templates/cluster-template.yaml"
CLUSTER = {"name": "new", "workers": 2, "sharedFolder": "/shared", "account": "lab1"}
LEASE = {
    "name": "a",
    "type": "VM",
    "user": "a",
    "keys": "ssh-rsa AAAA",
    "until": "2100-01-01T00:00:00Z",
}


def manifests(**fields):
    form = calls.parsed(clusters.NewCluster, CLUSTER | fields)
    return clusters.manifests(TEMPLATE.read_text(), form, "123")


@given(
    st.text('ab: =,\n"${}-#!'), st.sampled_from(["name", "sharedFolder", "account", "hostLabels"])
)
def test_what_is_typed_is_refused_or_stays_one_value(text, field):
    try:
        found = manifests(**{field: text})
    except SluiceError as error:
        assert str(error).startswith("Correct the ")
        return
    assert [body["kind"] for body in found] == [body["kind"] for body in manifests()]
    assert list(yaml.safe_load_all(shown := yaml.safe_dump_all(found))) == found
    assert "${" not in shown


def test_words_that_yaml_would_read_as_others_stay_words():
    found = manifests(name="no", account="null", hostLabels=" rack = 007 , a.test/gpu=true,")
    selector = found[2]["spec"]["template"]["spec"]["hostSelector"]
    assert selector == {"matchLabels": {"rack": "007", "a.test/gpu": "true"}}
    assert found[3]["spec"]["pods"]["accounts"] == {"123": "null"}
    assert found[0]["metadata"]["name"] == "no"
    assert found[5]["metadata"]["annotations"] == {"sluice.dev/initial-replicas": "2"}


@pytest.mark.parametrize("failing", range(1, 13))
async def test_a_cluster_that_is_refused_half_way_leaves_nothing(failing):
    api = FakeApi()

    def fault(method, path):
        if api.writes == failing:
            raise ApiError(403, "over quota")

    async def form(model):
        return model.model_validate(CLUSTER)

    api.fault = fault
    settings = types.SimpleNamespace(namespace="default")
    with pytest.raises(ApiError, match="over quota"):
        await clusters.create(types.SimpleNamespace(api=api, form=form, settings=settings))
    assert api.objects == {}


@pytest.mark.parametrize(
    ("line", "body", "status", "words"),
    [
        ("POST /hosts/h/move", {"to": "nowhere"}, 400, "no MachineDeployment nowhere"),
        ("POST /hosts/h/move", {"to": None}, 400, "free already"),
        ("POST /hosts/h/move", {}, 400, "Correct the to"),
        ("POST /hosts/h/move", {"to": "a", "deadlineSeconds": -1}, 400, "the deadline seconds"),
        ("POST /hosts/gone/move", {"to": "a"}, 404, "not found"),
        ("POST /hosts/a%2F..%2Fb/move", {"to": "a"}, 400, "is not a name"),
        ("DELETE /hosts/h/move", None, 400, "is not moving"),
        ("GET /logs?namespace=..&pod=p&container=c", None, 400, "Correct the namespace"),
        ("POST /manifests", CLUSTER | {"hostLabels": "rack"}, 400, "such as rack=a"),
        ("POST /manifests", "x" * calls.MAX_FORM_BYTES, 413, "256 KiB"),
        ("POST /manifests", [[]], 400, "Correct the form"),
        ("POST /leases/default", LEASE, 400, "cut short or damaged"),
        ("PUT /leases/default/a/until", {"until": "2000-01-01T00:00:00Z"}, 400, "in the future"),
        ("PUT /leases/default/a/until", {"until": "2100-02-31T00:00:00Z"}, 400, "in the future"),
        ("PUT /groups/g/replicas", {"replicas": 1, "seen": 2}, 409, "just been scaled to 3"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_bad_input_is_told_why_and_nothing_is_written(
    cluster, serve, line, body, status, words
):
    group = {"metadata": {"name": "g", "namespace": "default"}, "spec": {"replicas": 3}}
    group["spec"] |= {"clusterName": "c", "template": {"spec": {"bootstrap": {}}}}
    cluster.put("machinedeployments", group)
    cluster.put("hosts", builders.host("h").to_json())
    page = await (await serve()).sign_in()
    answer = await page.ask(*line.split(), json=body)
    assert answer[0] == status and words in answer[1]["error"], answer
    assert [path for _, verb, path in cluster.requests[1:] if verb not in ("GET", "watch")] == []


async def test_a_move_is_refused_if_the_host_has_a_claim_or_a_job_that_was_not_seen(cluster, serve):
    cluster.allows = lambda user, verb, plural, namespace: plural != "machinedeployments"
    cluster.put("hosts", builders.host("h", claim={"id": "claim002", "machine": "m"}).to_json())
    spec = {"clusterName": "c", "bootstrap": {"configRef": {"kind": "SlurmConfig"}}}
    spec["infrastructureRef"] = {"kind": "SluiceMachine", "name": "m"}
    metadata, status = {"name": "m", "namespace": "default"}, {"nodeRef": {"name": "n"}}
    cluster.put("machines", {"metadata": metadata, "spec": spec, "status": status})
    metadata = {"name": "n", "annotations": {"sluice.dev/jobs": "7,8"}}
    status = {"conditions": [{"type": "SlurmReachable", "status": "True"}]}
    cluster.put("nodes", {"metadata": metadata, "status": status})
    page = await (await serve()).sign_in()
    async with page.open("GET", "/tables") as stream:
        await page.until(stream, lambda tables: tables["hosts"]["h"]["jobs"])
    seen = {"to": None, "deadlineSeconds": 0, "claim": "claim002", "jobs": ["7", "8"]}
    for change, words in (({"claim": "claim001"}, "changed hands"), ({"jobs": ["7"]}, "Job 8")):
        status, answer = await page.ask("POST", "/hosts/h/move", json=seen | change)
        assert status == 409 and words in answer["error"]
    assert "PATCH" not in {verb for _, verb, _ in cluster.requests}

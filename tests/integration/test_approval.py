"""What the virtual kubelet may approve, under the shipped RBAC and policy on a real API server."""

import asyncio
import base64
import json

import pytest
import yaml

from sluice.core import pki, shipped
from sluice.core.kube.client import ApiError, Client
from sluice.core.kube.credentials import Credentials
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Key
from sluice.lab import commands
from tests.integration.commands import kubectl
from vkubelet.api import certificates

SYSTEM = "--namespace=sluice-system"
OWN, OWN_V6, STANDBY, GRANTED = "10.244.0.200", "fd00:10:244::c8", "10.244.1.5", "192.0.2.9"
KUBELET = "192.0.2.1"


def create(kubeconfig, body):
    return kubectl(kubeconfig, "create", "--filename=-", "--output=name", text=json.dumps(body))


def pem(*addresses, name=certificates.SUBJECT[0]):
    return pki.request(name, certificates.SUBJECT[1], addresses)[0]


def refusal(approver, request, asker=None):
    """Why the approval fails, or nothing."""
    spec = {"request": base64.b64encode(request.encode()).decode()}
    spec |= {"signerName": "kubernetes.io/kubelet-serving", "usages": ["server auth"]}
    patch = {"status": {"conditions": [{"type": "Approved", "status": "True"}]}}

    async def ask_and_approve():
        async with Client(Credentials(asker or approver)) as api:
            body = {"metadata": {"generateName": "test-"}, "spec": spec}
            key = Key.of(await api.create(kinds.SIGNING_REQUEST, body))
        async with Client(Credentials(approver)) as api:
            try:
                await api.patch(kinds.SIGNING_REQUEST, key, patch, subresource="approval")
            except ApiError as error:
                return str(error)
        return ""

    return asyncio.run(ask_and_approve())


def login(admin, name, *binding):
    config = yaml.safe_load(admin.read_text())
    token = kubectl(admin, "create", "token", "sluice-vkubelet", SYSTEM, *binding).strip()
    config["users"][0]["user"] = {"token": token}
    admin.with_name(name).write_text(json.dumps(config))
    return admin.with_name(name)


@pytest.fixture(scope="module")
def outside(kubeconfig):
    """The virtual kubelet as a process, to which the admin has given one address."""
    for file in ("namespace.yaml", "approval.yaml", "rbac/vkubelet.yaml"):
        kubectl(kubeconfig, "create", f"--filename={shipped.CONFIG / file}")
    rule = {"apiGroups": ["sluice.dev"], "resources": ["addresses"], "verbs": ["use"]}
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole"}
    role |= {"metadata": {"name": "address"}, "rules": [rule | {"resourceNames": [GRANTED]}]}
    create(kubeconfig, role)
    account = "--serviceaccount=sluice-system:sluice-vkubelet"
    kubectl(kubeconfig, "create", "clusterrolebinding", "address", "--clusterrole=address", account)
    found = login(kubeconfig, "outside-a-pod")
    commands.wait_for("the policy", lambda: "addresses" in refusal(found, pem(KUBELET)), 60)
    return found


@pytest.fixture(scope="module")
def inside(kubeconfig, outside):
    """The virtual kubelet in one of two pods."""
    for name, addresses in (("leader", [OWN, OWN_V6]), ("standby", [STANDBY])):
        spec = {"serviceAccountName": "sluice-vkubelet"}
        spec["containers"] = [{"name": "main", "image": "sluice"}]
        metadata = {"name": name, "namespace": "sluice-system"}
        create(kubeconfig, {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        status = {"podIP": addresses[0], "podIPs": [{"ip": address} for address in addresses]}
        patch = f"--patch={json.dumps({'status': status})}"
        kubectl(kubeconfig, "patch", "pod", name, SYSTEM, "--subresource=status", patch)
    found = login(kubeconfig, "in-a-pod", "--bound-object-kind=Pod", "--bound-object-name=leader")
    commands.wait_for("the pod's address", lambda: not refusal(found, pem(OWN)), 60)
    return found


def test_outside_a_pod_only_the_granted_address_is_approved(outside):
    assert not refusal(outside, pem(GRANTED))
    assert f"for the name {KUBELET}" in refusal(outside, pem(KUBELET))


@pytest.mark.parametrize("address", [OWN, OWN_V6])
async def test_the_virtual_kubelet_approves_the_request_for_its_pod(kubeconfig, inside, address):
    def approved():
        found = json.loads(kubectl(kubeconfig, "get", "csr", "--output=json"))["items"]
        own = (item for item in found if item["metadata"]["name"].startswith("sluice-vkubelet-"))
        return [condition["type"] for item in own for condition in _conditions(item)]

    kubectl(kubeconfig, "delete", "--raw=/apis/certificates.k8s.io/v1/certificatesigningrequests")
    async with Client(Credentials(inside)) as api:
        served = certificates.Certificates(api, certificates.Listener(address, 0))
        asking = asyncio.create_task(served.keep_fresh())
        try:
            found = await asyncio.to_thread(commands.wait_for, "the approval", approved, 60)
        finally:
            asking.cancel()
    assert found == ["Approved"]


def _conditions(request):
    return request.get("status", {}).get("conditions", [])


@pytest.mark.parametrize("address", [KUBELET, STANDBY, "fd00:10:244::c9"])
def test_a_pod_cannot_approve_an_address_that_is_not_its_own(inside, address):
    assert f"{address} is not an address of the pod leader" in refusal(inside, pem(address))


@pytest.mark.parametrize(
    "request_",
    [
        pem(OWN, KUBELET),
        pem(OWN, "kubernetes.default.svc"),
        pem("node"),
        pem(OWN, name="system:node:sluice-xkubelet"),
        pem(OWN) + pem(KUBELET),
        pem(OWN).replace("\n-----END", "\n*\n-----END") + pem(KUBELET),
    ],
    ids=["two addresses", "a name too", "a name", "another subject", "two blocks", "a bad block"],
)
def test_a_request_for_anything_more_is_refused(inside, request_):
    assert "one IP address, and nothing else" in refusal(inside, request_)


def test_the_requests_of_others_are_left_to_others(kubeconfig, inside):
    assert "only its own requests" in refusal(inside, pem(OWN), asker=kubeconfig)
    assert not refusal(kubeconfig, pem(KUBELET, "node"), asker=inside)

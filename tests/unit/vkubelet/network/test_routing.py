"""Where the directory sends a connection, and which address a pod gets."""

import ipaddress
import itertools
import types

import pytest

from sluice.core import names
from sluice.core.control.reconciling import Waiting
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.resources import kinds
from slurm_bridge.protocol import bridge_pb2 as pb
from vkubelet.bridges.placements import Placements
from vkubelet.directory.routing import InCluster, OnSlurm, Outside, Router
from vkubelet.network.keys import Keys
from vkubelet.network.plans import Network
from vkubelet.pods import statuses
from vkubelet.pods.reports import Report

SERVICE, REAL, NODE, OURS, GANG = "10.96.0.7", "10.78.1.5", "10.77.0.11", "198.18.0.9", "10.77.0.12"


class Cluster:
    def __init__(self, own="198.18.0.0/15"):
        self.runtime, self._versions = Runtime(types.SimpleNamespace(), Scope()), itertools.count(1)
        self.network = Network(self.runtime, ipaddress.IPv4Network(own), Keys("pods", "gateways"))
        self.router = Router(self.network, Placements(self.runtime, {}))
        labels = {names.BRIDGE_LABEL: "hpc", names.BRIDGE_NAMESPACE_LABEL: "default"}
        self.put(kinds.NODE, "slurm", "", labels)
        for name in ("a", "b"):
            self.put(kinds.NAMESPACE, name, "", {"team": name})

    def put(self, kind, name, namespace="a", labels=None, **fields):
        metadata = {"name": name, "namespace": namespace, "labels": labels or {}, "uid": name}
        metadata |= {"resourceVersion": next(self._versions), "creationTimestamp": "2030"}
        self.runtime.store(kind).put(body := {"metadata": metadata, **fields})
        return body

    def pod(self, name, address="", node="slurm", namespace="a", phase="Running", on=NODE, **spec):
        ports = [{"name": "web", "containerPort": 80, "protocol": "TCP"}]
        spec |= {"nodeName": node, "containers": [{"ports": ports}]}
        status = {"phase": phase, "hostIP": on, "podIP": address}
        status["podIPs"] = [{"ip": address}] if address else []
        return self.put(kinds.POD, name, namespace, {"app": name}, spec=spec, status=status)

    def service(self, *endpoints, **spec):
        spec |= {"clusterIPs": [SERVICE], "ports": [{"port": 8, "protocol": "TCP"}]}
        self.put(kinds.SERVICE, "s", spec=spec)
        listed = [
            {
                "addresses": [address],
                "targetRef": {"uid": uid, "name": uid, "namespace": "a"},
                "conditions": state,
            }
            for address, uid, state in endpoints
        ]
        fields = {"addressType": "IPv4", "endpoints": listed, "ports": [{"name": "", "port": 80}]}
        self.put(kinds.ENDPOINT_SLICE, "s", labels={"kubernetes.io/service-name": "s"}, **fields)

    def policy(self, app, namespace="a", **rules):
        spec = {"podSelector": {"matchLabels": {"app": app}}, **rules}
        spec["policyTypes"] = [name.title() for name in rules]
        self.put(kinds.NETWORK_POLICY, app, namespace, spec=spec)

    def route(self, caller, host, port=80, protocol="TCP"):
        return self.router.route(self.router.on_slurm(caller), (host, port), protocol)


@pytest.fixture
async def cluster():
    made = Cluster()
    made.client = made.pod("client", "198.18.0.8")
    made.ours = made.pod("ours", OURS)
    made.pod("real", REAL, node="worker", namespace="b")
    made.gang = made.pod("gang", GANG, on=GANG)
    return made


def test_each_kind_of_address_has_its_route(cluster):
    hosts = (OURS, REAL, GANG, "10.78.1.6", "198.18.0.99")
    assert [cluster.route(cluster.client, host) for host in hosts] == [
        OnSlurm((OURS, 80), cluster.ours),
        InCluster((REAL, 80), NODE),
        Outside((GANG, 80)),
        Outside(("10.78.1.6", 80)),
        None,
    ]


@pytest.mark.parametrize(
    ("endpoints", "expected"),
    [
        ([(REAL, "real", {}), (OURS, "ours", {"ready": False})], InCluster((REAL, 80), NODE)),
        (
            [(REAL, "real", {"ready": False, "serving": True, "terminating": True})],
            InCluster((REAL, 80), NODE),
        ),
        ([(REAL, "real", {"ready": False})], None),
        ([("10.77.0.1", "", {})], InCluster(("10.77.0.1", 80), "")),
        ([(GANG, "gang", {})], Outside((GANG, 80))),
        ([(OURS, "a pod that had this address", {})], None),
    ],
)
def test_a_service_leads_to_an_endpoint_that_serves(cluster, endpoints, expected):
    cluster.service(*endpoints)
    assert cluster.route(cluster.client, SERVICE, 8) == expected
    assert cluster.route(cluster.client, SERVICE, 9) is None
    assert cluster.route(cluster.client, SERVICE, 8, "UDP") is None


async def test_a_flow_keeps_its_endpoint_only_while_that_serves(cluster):
    def route():
        return cluster.router.route(
            cluster.router.on_slurm(cluster.client), (SERVICE, 8), "TCP", (REAL, 80)
        ).to

    cluster.service((REAL, "real", {}), (OURS, "ours", {}))
    assert {route() for _ in range(20)} == {(REAL, 80)}
    cluster.service((OURS, "ours", {}))
    assert route() == (OURS, 80)


async def test_a_service_of_a_host_network_pod_on_slurm_is_reached_from_the_node(cluster):
    cluster.pod("on-node", "10.77.0.13", hostNetwork=True)
    cluster.service(("10.77.0.13", "on-node", {}))
    assert cluster.route(cluster.client, SERVICE, 8) == Outside(("10.77.0.13", 80))


def peers(**selectors):
    return [{f"{kind}Selector": {"matchLabels": labels} for kind, labels in selectors.items()}]


def port(number, **more):
    return [{"protocol": "TCP", "port": number, **more}]


@pytest.mark.parametrize(
    ("rules", "allowed"),
    [
        ([], False),
        ([{}], True),
        ([{"to": peers(pod={"app": "real"})}], False),
        ([{"to": peers(namespace={"team": "b"})}], True),
        ([{"to": peers(namespace={"team": "b"}, pod={"app": "other"})}], False),
        ([{"to": peers(namespace={}, pod={"app": "real"}), "ports": port("web")}], True),
        ([{"ports": port("other")}], False),
        ([{"ports": port(70, endPort=80)}], True),
        ([{"ports": port(80, protocol="UDP")}], False),
        ([{"to": [{"ipBlock": {"cidr": "10.0.0.0/8"}}]}], True),
        ([{"to": [{"ipBlock": {"cidr": "10.0.0.0/8", "except": ["10.78.0.0/16"]}}]}], False),
        ([{"to": [{"ipBlock": {"cidr": "::/0"}}]}], False),
    ],
)
async def test_a_policy_is_held_against_the_endpoint_and_not_its_service(cluster, rules, allowed):
    cluster.service((REAL, "real", {}))
    cluster.policy("client", egress=rules)
    assert bool(cluster.route(cluster.client, SERVICE, 8)) == allowed
    assert cluster.network.cluster_for(cluster.client, own_api_server=False)["isolated"]
    assert cluster.route(cluster.ours, SERVICE, 8)


async def test_no_caller_at_a_gateway_passes_as_a_pod_on_slurm(cluster):
    cluster.policy("ours", ingress=[{"from": peers(pod={})}])
    assert cluster.route(cluster.client, OURS)
    for address in ("198.18.0.8", GANG, REAL):
        assert cluster.router.route(cluster.router.in_cluster(address), (OURS, 80), "TCP") is None


async def test_a_guarded_pod_on_its_nodes_network_takes_only_allowed_pods_and_on_a_line(cluster):
    cluster.policy("gang", ingress=[{"from": peers(pod={"app": "client"})}])
    gang = cluster.pod("gang", GANG, on=GANG)
    assert list(cluster.network.guarded.values()) == [[(GANG, 80)]]
    assert f"{GANG}/32" in cluster.network.ranges
    assert cluster.route(cluster.client, GANG) == OnSlurm((GANG, 80), gang)
    assert cluster.route(cluster.ours, GANG) is None
    assert cluster.route(cluster.ours, GANG, 22) == Outside((GANG, 22))
    assert cluster.route(cluster.pod("neighbour", "198.18.0.7", on=GANG), GANG, 22) is None
    cluster.pod("gang", GANG, on=GANG, phase="Succeeded")
    assert not cluster.network.guarded


@pytest.mark.parametrize(
    ("rules", "admitted"),
    [
        ([{"from": peers(namespace={})}], []),
        ([{}], [("0.0.0.0/0", "TCP", 0, 65535), ("0.0.0.0/0", "UDP", 0, 65535)]),
        ([{"ports": port("web")}], [("0.0.0.0/0", "TCP", 80, 80)]),
        (
            [
                {
                    "from": [{"ipBlock": {"cidr": "10.0.0.0/8", "except": ["10.0.0.0/10"]}}],
                    "ports": port(7, endPort=9),
                }
            ],
            [("10.128.0.0/9", "TCP", 7, 9), ("10.64.0.0/10", "TCP", 7, 9)],
        ),
    ],
)
async def test_a_guard_admits_by_address_only_what_a_policy_names_so(cluster, rules, admitted):
    assert cluster.network.policies.admitted(cluster.gang) is None
    cluster.policy("gang", ingress=rules)
    assert cluster.network.policies.admitted(cluster.gang) == admitted


async def test_no_two_pods_have_one_address_and_an_ended_pods_is_used_again():
    cluster = Cluster("198.18.0.0/28")
    assign = cluster.network.addresses.assign
    cluster.pod("restored", "198.18.0.7")
    given = [assign(cluster.pod(f"pod-{n}")) for n in range(11)]
    assert {*given, "198.18.0.7"} == {f"198.18.0.{n}" for n in range(3, 15)}
    assert assign(cluster.pod("pod-0")) == given[0]
    with pytest.raises(Waiting, match="--pod-addresses"):
        assign(cluster.pod("late"))
    cluster.pod("pod-4", given[4], phase="Succeeded")
    assert assign(cluster.pod("late")) == given[4]


def test_a_pod_that_has_its_nodes_address_is_given_no_other(cluster):
    assert cluster.network.addresses.assign(cluster.pod("gang", GANG)) == ""


@pytest.mark.parametrize(
    ("report", "own", "shown"),
    [
        (b"", OURS, OURS),
        (b"", "", None),
        (b'{"network": null}', OURS, OURS),
        (b'{"network": {"port": 40000, "own": true}}', OURS, OURS),
        (b'{"network": {"port": 40000}}', OURS, GANG),
        (b'{"network": {"port": 0, "addressed": false}}', "", None),
        (b'{"version": 1}', OURS, GANG),
    ],
)
def test_a_status_has_only_an_address_that_reaches_the_pod(report, own, shown):
    spec = {"containers": [{"name": "main", "image": "any"}], "restartPolicy": "Never"}
    record = pb.Pod(job=pb.Job(id="1", state="RUNNING", address=GANG), report=report)
    status = statuses.compute({"spec": spec, "status": {}}, record, Report.of(record), own)
    assert (status.get("podIP"), status["hostIP"]) == (shown, GANG)

"""What goes beyond a kubelet in the lab: policies, changes, crashes, and the ports of a node."""

import json
import re
import socket

import pytest

from sluice.core import local_lab
from sluice.lab import hosts, layout, services
from slurm_bridge.runner.network import lines
from tests.e2e import api
from tests.e2e import harness as h
from tests.e2e.network import cases, worlds

REFUSED = "ConnectionRefusedError"


@pytest.fixture(scope="module")
def world(demo_clusters):
    with worlds.peopled(worlds.SLURM) as peopled:
        peopled.at = {name: peopled.ready(name) for name in ("peer-0", "peer-1", "client", "real")}
        yield peopled


def until_calls(world, expected):
    """By caller and callee, whether the call gets through."""

    def outcomes():
        return {
            (caller, callee): world.call(caller, world.at[callee]) == callee
            for caller, callee in expected
        }

    h.until(f"the calls to be {expected}", lambda: outcomes() == expected, 30)


@pytest.fixture
def policy(world):
    def apply(app, **rules):
        spec = {"podSelector": {"matchLabels": {"app": app}}, **rules}
        spec["policyTypes"] = [name.title() for name in rules]
        body = h.thing("NetworkPolicy", "only", "networking.k8s.io/v1", spec=spec)
        body["metadata"]["namespace"] = world.namespace
        h.apply(body)

    yield apply
    h.run("delete", "networkpolicy", "only", f"--namespace={world.namespace}")
    until_calls(world, {("client", "real"): True})


def pods_of(app):
    return [{"podSelector": {"matchLabels": {"app": app}}}]


def test_the_api_servers_proxy_reaches_that_pod(world):
    for name in ("peer-0", "peer-1"):
        answer = api.raw("GET", f"{api.path(world.namespace, 'pods', f'{name}:80')}/proxy/").data
        assert answer.decode().split()[::2] == [name, world.at[name]]


def test_a_policy_holds_for_what_enters_a_pod(world, policy):
    policy("peer", ingress=[{"from": pods_of("real")}])
    until_calls(world, {("real", "peer-0"): True, ("client", "peer-0"): False})
    policy("peer", ingress=[{"from": pods_of("client"), "ports": [{"port": "talk"}]}])
    until_calls(world, {("real", "peer-0"): False, ("client", "peer-0"): True})
    assert (
        world.call("client", world.at["peer-0"], 80) == world.call("real", "peers", 80) == REFUSED
    )
    policy("real", ingress=[{"from": pods_of("peer")}])
    until_calls(world, {("peer-0", "real"): True, ("client", "real"): False})


def test_a_policy_holds_for_what_enters_a_pod_on_its_nodes_network(world, policy):
    world.add("open", worlds.SLURM, cases.PORT, on_node=True)
    address = world.at["open"] = world.ready("open")
    site = layout.host_address(hosts.index_of(h.controller()))

    def site_gets_in():
        script = f"import socket; socket.create_connection(('{address}', {cases.PORT}), 1)"
        return not h.on(h.controller(), f'python3 -c "{script}" 2>&1 || true', "lab2")

    def diverted():
        return f"to {address} " in h.on(h.hosts_in("cloud-workers")[0], "ip rule")

    worlds.open_firewalls()
    assert site_gets_in()
    policy("open", ingress=[{"from": pods_of("real")}])
    h.until("the site to be kept out", lambda: not site_gets_in(), 30)
    h.until("the gateway to divert", diverted, 30)
    until_calls(world, {("real", "open"): True, ("client", "open"): False})
    blocks = [{"ipBlock": {"cidr": f"{site}/32"}}]
    policy("open", ingress=[{"from": pods_of("client") + blocks}])
    until_calls(world, {("real", "open"): False, ("client", "open"): True})
    h.until("the site to get in", site_gets_in, 30)
    assert h.condition(world.pods["open"], "Ready")["status"] == "True"
    h.run("delete", "pod", "open", f"--namespace={world.namespace}")
    del world.at["open"]
    h.until("the diversion to end", lambda: not diverted(), 30)


def test_a_policy_holds_for_what_leaves_a_pod_also_outside_the_cluster(world, policy):
    site = layout.host_address(hosts.index_of(h.controller()))

    def greeted():
        return "SSH" in world.run("client", "sh", "-c", f"echo | nc -w 2 {site} 22 2>&1; true")

    assert greeted()
    policy("client", egress=[{"to": pods_of("peer")}])
    until_calls(world, {("client", "peer-0"): True, ("client", "real"): False})
    h.until("the site to be out of reach", lambda: not greeted(), 30)
    policy("client", egress=[{"to": [{"ipBlock": {"cidr": f"{site}/32"}}]}])
    h.until("the site to be within reach", greeted, 30)
    until_calls(world, {("client", "peer-0"): False})


def test_a_pod_follows_a_services_endpoints(world):
    world.service("moving", "real")
    for app, names in (("real", {"real"}), ("peer", {"peer-0", "peer-1"}), ("none", {REFUSED})):
        patch = json.dumps({"spec": {"selector": {"app": app}}})
        h.run("patch", "service", "moving", f"--namespace={world.namespace}", "--patch", patch)
        h.until(f"{names}", lambda names=names: world.call("client", "moving", 80) in names, 30)


def test_another_account_of_the_node_has_no_way_into_the_cluster(world):
    node = h.slurm(f"squeue -h -j {h.job_of(world.pods['client'])} -o %N")
    for address in (world.at["real"], world.at["peer-0"]):
        script = f"import socket; print(socket.socket().connect_ex(('{address}', {cases.PORT})))"
        assert h.on(node, f'timeout 2 python3 -c "{script}" || true', "lab2") != "0"


def test_no_port_takes_a_ticket_that_the_directory_has_not_signed(world):
    body = world.pods["peer-0"]
    identity = [world.namespace, "peer-0", body["metadata"]["uid"]]
    journal = layout.SHARED / f"sluice/lab1/pods/{identity[2]}/journal.jsonl"
    port = json.loads(journal.read_text().splitlines()[-1])["network"]["port"]
    worker = world.pods["real"]["status"]["hostIP"]
    asked = {"source": world.at["client"], "until": 2**40}
    to_pod = asked | {"pod": identity, "to": [world.at["peer-0"], 80]}
    to_real = asked | {"gateway": worker, "to": [world.at["real"], cases.PORT]}
    directory, gateway = (layout.ADDRESS, lines.DIRECTORY_PORT), (worker, lines.GATEWAY_PORT)
    for place, ticket in (
        ((body["status"]["hostIP"], port), to_pod),
        (gateway, to_real),
        (gateway, {"pod": identity}),
        (directory, to_pod),
        (directory, {"gateway": worker}),
    ):
        with local_lab.run_inside(lambda place=place: socket.create_connection(place, 5)) as line:
            text = json.dumps(ticket)
            with pytest.raises(ConnectionError):
                lines.call(line, text, lines.sign("a guess", text))


@pytest.mark.parametrize("part", ["gateway", "vkubelet"])
def test_pods_go_on_and_connect_again_after_a_crash(world, part):
    if part == "gateway":
        h.on(h.hosts_in("cloud-workers")[0], "systemctl kill --signal=KILL gateway")
    else:
        services.kill(part)
        services.resume(part)
    pairs = ("client", "real"), ("real", "peer-0"), ("client", "peer-1")
    until_calls(world, dict.fromkeys(pairs, True))
    assert {name: world.ready(name) for name in world.at} == world.at
    counts = (
        body["status"]["containerStatuses"][0]["restartCount"] for body in world.pods.values()
    )
    assert not any(counts)


def deployment(name, replicas, script, **container):
    spec = h.shell(name, script, **container)["spec"]
    spec |= {"restartPolicy": "Always", "terminationGracePeriodSeconds": 0}
    labels = {"app": name, "test": "e2e"}
    template = {"metadata": {"labels": labels}, "spec": spec}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return h.thing("Deployment", name, "apps/v1", spec=spec)


def until_running(app, count):
    def running():
        found = h.items("pods", f"--selector=app={app}")
        found = [body for body in found if h.condition(body, "Ready").get("status") == "True"]
        return len(found) == count and found

    return h.until(f"{count} pods of {app}", running)


def test_more_servers_have_one_port_than_there_are_nodes_and_a_probe_reaches_only_its_pod():
    script = "mkdir -p /w; hostname > /w/who; exec httpd -f -p 8888 -h /w"
    probed = {"readinessProbe": {"tcpSocket": {"port": 8888}, "periodSeconds": 1}}
    h.apply(deployment("same-port", 5, script, ports=[{"containerPort": 8888}], **probed))
    for body in until_running("same-port", 5):
        name = body["metadata"]["name"]
        answer = api.raw("GET", f"{api.path('default', 'pods', f'{name}:8888')}/proxy/who")
        assert answer.data.decode() == f"{name}\n"
    h.apply(h.shell("deaf", "trap exit TERM; sleep 999 & wait", **probed))
    h.until("its probe to fail", lambda: h.event_messages("deaf", "Unhealthy"))
    assert h.condition(h.get("pod", "deaf"), "Ready")["status"] == "False"
    h.delete("deployments,pods", "--selector=test=e2e")


def test_a_host_port_allows_one_pod_for_each_node():
    ports = [{"containerPort": 28887, "hostPort": 28887}]
    h.apply(deployment("host-port", 3, "exec httpd -f -p 28887", ports=ports))
    running = until_running("host-port", 2)
    nodes = {layout.host_address(hosts.index_of(node)) for node in h.hosts_in("hpc-compute")}
    assert {body["status"]["podIP"] for body in running} == nodes

    def waiting():
        submitted = (
            h.condition(b, "sluice.dev/Submitted") for b in h.items("pods", "-lapp=host-port")
        )
        return any("Each node of partition batch" in x.get("message", "") for x in submitted)

    h.until("the third to say why it waits", waiting)
    h.run("delete", "pod", running[0]["metadata"]["name"])
    assert {body["status"]["podIP"] for body in until_running("host-port", 2)} == nodes
    h.delete("deployments,pods", "--selector=test=e2e")


def test_a_pod_has_no_address_while_something_else_answers_at_its_port():
    nodes, port = h.hosts_in("hpc-compute"), 28888
    for node in nodes:
        h.on(
            node,
            f"systemd-run -q --collect --unit=other systemd-socket-activate -l {port} true",
        )
        h.until("the other listener", lambda node=node: h.on(node, f"ss -Hltn sport = :{port}"))
    try:
        h.apply(h.idle("late", ports=[{"containerPort": port, "hostPort": port}]))
        assert (
            f"{port}/TCP is taken"
            in h.until("why", lambda: h.event_messages("late", "NodePorts"))[0]
        )
        status = h.get("pod", "late")["status"]
        assert (status["phase"], status.get("podIP")) == ("Pending", None)
    finally:
        for node in nodes:
            h.on(node, "systemctl stop other")
    status = h.until_phase("late", "Running")["status"]
    assert status["podIP"] == status["hostIP"]
    h.run("delete", "pod", "late")


def test_only_its_own_account_can_use_the_name_server_of_a_pod_on_the_node():
    on_node = {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"}
    h.apply(h.idle("asker", spec=on_node))
    node = h.slurm(f"squeue -h -j {h.job_of(h.until_phase('asker', 'Running'))} -o %N")
    name = "kubernetes.default.svc.cluster.local"
    h.run("exec", "asker", "--", "nslookup", "-type=a", name)
    (port,) = re.findall(r"127.0.0.1:(\d+).*sluice-network", h.on(node, "ss -Hlunp"))
    script = f"""python3 - <<'END' 2>&1 || true
import socket
asker = socket.socket(type=socket.SOCK_DGRAM)
asker.settimeout(2)
asker.sendto({cases.query(name, 1)!r}, ("127.0.0.1", {port}))
print(socket.inet_ntoa(asker.recv(999)[-4:]))
END"""
    assert h.on(node, script, "lab1") == "10.96.0.1"
    assert h.on(node, script, "lab2").endswith("timed out")
    h.run("delete", "pod", "asker")


def test_the_admin_can_keep_pods_on_their_nodes_address():
    h.pod_policy(network="Node")
    try:
        body = h.finish(h.pod("on-node", "nslookup", "kubernetes.default.svc.cluster.local"))
    finally:
        h.pod_policy(network=None)
    assert body["status"]["podIP"] == body["status"]["hostIP"]
    assert "10.96.0.1\n" in h.run("logs", "on-node")


def test_a_gang_reaches_services_and_itself_under_any_policy_and_has_each_name_once(world):
    url = f"http://real-service.{world.namespace}"
    script = f'grep -cw "$(hostname)" /etc/hosts; wget -qO- {url} | cut -d" " -f1; '
    script += f"[ $RANK = 0 ] && exec nc -l -p {cases.PORT} -e true; "
    script += f"until nc $MASTER_ADDR {cases.PORT} 2>/dev/null; do sleep 0.2; done"
    nobody = {"podSelector": {"matchLabels": {"job-name": "addr"}}, "policyTypes": ["Ingress"]}
    h.apply(h.thing("NetworkPolicy", "addr", "networking.k8s.io/v1", spec=nobody))
    worlds.open_firewalls()
    spec = {"completionMode": "Indexed", "completions": 2, "parallelism": 2, "backoffLimit": 0}
    job = h.thing(
        "Job", "addr", "batch/v1", spec=spec | {"template": {"spec": h.shell("", script)["spec"]}}
    )
    job["metadata"]["annotations"] = {"sluice.dev/gang": "true"}
    h.apply(job)
    h.run("wait", "--for=condition=Complete", "job/addr", "--timeout=60s")
    h.run("delete", "networkpolicy", "addr")
    for body in h.items("pods", "--selector=job-name=addr"):
        assert body["status"]["podIP"] == body["status"]["hostIP"]
        assert h.run("logs", body["metadata"]["name"]) == "1\nreal\n"

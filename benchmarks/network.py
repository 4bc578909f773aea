"""Times each path of the pods' network beside the node's own sockets and pasta, in the lab."""

import concurrent.futures
import contextlib
import json
import pathlib
import re
import shutil
import statistics
import sys
from collections.abc import Iterator
from typing import Any

from sluice.lab import cgroups, hosts, layout
from sluice.lab.build import cache, programs
from tests.e2e import api
from tests.e2e import harness as h
from tests.e2e.network import worlds

# Open in a compute node's firewall.
PORT = 25000
SERVICES = 5000
_METER = "/shared/network_meter.py"
_NODE, _OUTSIDE = "Node to node", "Pod to a node"
# The least share of the node's throughput.
_TARGETS = {
    _OUTSIDE: 0.9,
    "Pod to pod": 0.7,
    "Pod to a real pod's Service": 0.7,
    "Real pod to pod": 0.7,
}
_MORE_MILLISECONDS, _MORE_START_SECONDS = 1, 0.1
_TIME_RUNNER = """
import json, os, shutil, subprocess, sys, time
runner, spool, field = sys.argv[1:]
workload, times = json.load(open(f"{spool}/workload.json")), {True: [], False: []}
workload["containers"][0] |= {"command": ["true"], "args": []}
for turn in range(30):
    copy, joined = f"{spool}-{turn}", turn % 2 == 0
    os.mkdir(copy)
    shutil.copy(f"{spool}/doorbell.json", copy)
    with open(f"{copy}/workload.json", "w") as file:
        file.write(json.dumps(workload).replace(f'"{field}":', f'"{field * joined}":'))
    began = time.monotonic()
    subprocess.run(["python3", "-E", "-S", runner, copy], check=True)
    times[joined].append(time.monotonic() - began)
    shutil.rmtree(copy)
print(json.dumps([times[True], times[False]]))
"""


def add(world: Any, name: str, placement: dict[str, Any], not_on: str = "") -> str:
    mounts = [{"name": "shared", "mountPath": "/shared"}]
    body = h.pod(name, "python3", _METER, str(PORT), image="lab.test/python:3", volumeMounts=mounts)
    body["metadata"] = {"name": name, "labels": {"app": name}}
    body["metadata"]["annotations"] = {"slurm.sluice.dev/exclude": not_on} if not_on else {}
    del body["spec"]["runtimeClassName"]
    volumes = [{"name": "shared", "hostPath": {"path": "/shared"}}]
    body["spec"] |= {"volumes": volumes, "terminationGracePeriodSeconds": 0, **placement}
    world.create(body)
    return str(world.ready(name))


def from_pod(world: Any, pod: str, address: str) -> list[float]:
    return list(json.loads(world.run(pod, "python3", _METER, address, str(PORT))))


def from_node(node: str, address: str, prefix: str = "") -> list[float]:
    return list(json.loads(h.on(node, f"{prefix} python3 {_METER} {address} {PORT}", "lab1")))


@contextlib.contextmanager
def meter_on(node: str) -> Iterator[str]:
    specs = ["passt"]
    passt = cache.cached("passt", "Downloading pasta", [specs], lambda f: programs.conda(specs, f))
    shutil.copy(passt / "bin/pasta", layout.SHARED)
    shutil.copy(pathlib.Path(__file__).with_name("network_meter.py"), layout.SHARED)
    h.on(node, f"systemd-run -q --collect --unit=meter python3 {_METER} {PORT}")
    try:
        yield layout.host_address(hosts.index_of(node))
    finally:
        h.on(node, f"systemctl stop meter; rm {_METER} /shared/pasta")


def paths(world: Any, near: str, far: str, outside: str) -> dict[str, list[float]]:
    pod = add(world, "far", worlds.SLURM, near)
    add(world, "near", worlds.SLURM, far)
    real, other = add(world, "real", {}), add(world, "other", {})
    service = world.service("real", "real", ports=[{"port": PORT}])["spec"]["clusterIP"]
    h.until("the Service", lambda: world.run("near", "sh", "-c", f"echo | nc {service} {PORT}"), 10)
    found = {
        _NODE: from_node(near, outside),
        "pasta to a node": from_node(near, outside, "/shared/pasta --quiet --config-net --"),
        "Real pod to real pod, on one node": from_pod(world, "real", other),
        _OUTSIDE: from_pod(world, "near", outside),
        "Pod to pod": from_pod(world, "near", pod),
        "Pod to a real pod's Service": from_pod(world, "near", service),
        "Real pod to pod": from_pod(world, "real", pod),
    }
    with worlds.no_route():
        add(world, "cut-off", worlds.SLURM, far)
        found["With no route: pod to pod"] = from_pod(world, "cut-off", pod)
        found["With no route: pod to a real pod"] = from_pod(world, "cut-off", real)
        found["With no route: real pod to pod"] = from_pod(world, "real", pod)
    return found


def start_seconds(world: Any, node: str, without: str) -> list[float]:
    """The runner by itself, with one field of its workload and without, by turns."""
    home = layout.SHARED / "sluice/lab1"
    runner = max(home.glob("runners/*/*.py"), key=lambda path: path.stat().st_mtime)
    spool = home / "pods" / world.pods["near"]["metadata"]["uid"]
    inside = (f"/shared/{path.relative_to(layout.SHARED)}" for path in (runner, spool))
    script = f"SLURM_JOB_USER=lab1 python3 - {' '.join(inside)} {without} <<'END'{_TIME_RUNNER}END"
    return [statistics.median(times) for times in json.loads(h.on(node, script, "lab1"))]


def mebibytes(pid: int) -> float:
    found = re.search(r"Pss:\s+(\d+)", pathlib.Path(f"/proc/{pid}/smaps_rollup").read_text())
    return int(found[1]) / 1024 if found else 0


def footprint(world: Any, node: str) -> str:
    def requests() -> int:
        text = api.raw("GET", "/metrics").data.decode()
        kinds = 'resource="(services|endpointslices|networkpolicies|namespaces)"'
        rows = re.findall(
            rf'^apiserver_request_total.*{kinds}.*verb="(GET|LIST)".* (\d+)$', text, re.M
        )
        return sum(int(row[2]) for row in rows)

    service = api.request("GET", api.path(world.namespace, "services", "real"))["spec"]["clusterIP"]
    before, (_, delay) = requests(), from_pod(world, "near", service)
    named = (
        p
        for p in cgroups.processes(node)
        if pathlib.Path(f"/proc/{p}/comm").read_text() == "sluice-network\n"
    )
    return (
        f"a connection {delay:.2f} ms, {requests() - before} reads of those kinds meanwhile, "
        f"the virtual kubelet {sum(map(mebibytes, cgroups.processes('vkubelet'))):.0f} MiB, "
        f"a pod's network {max(map(mebibytes, named)):.0f} MiB"
    )


@contextlib.contextmanager
def many_services() -> Iterator[None]:
    def create(number: int) -> None:
        name = f"service-{number}"
        crowd.create(
            {"kind": "Service", "metadata": {"name": name}, "spec": {"ports": [{"port": 80}]}}
        )
        part = {
            "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
            "addressType": "IPv4",
            "ports": [{"name": "", "port": 80}],
            "endpoints": [{"addresses": [f"10.78.250.{n}"]} for n in (1, 2, 3)],
        }
        api.request(
            "POST", f"/apis/discovery.k8s.io/v1/namespaces/{crowd.namespace}/endpointslices", part
        )

    # Its rules for them would take both cores, and no pod on Slurm needs it to reach a Service.
    worker = h.hosts_in("cloud-workers")[0]
    h.on(worker, "systemctl kill --signal=STOP kube-proxy")
    try:
        with worlds.empty() as crowd, concurrent.futures.ThreadPoolExecutor(4) as pool:
            list(pool.map(create, range(SERVICES)))
            yield
    finally:
        h.on(worker, "systemctl kill --signal=CONT kube-proxy")


def main() -> None:
    near, far = h.hosts_in("hpc-compute")[:2]
    with meter_on(far) as outside, worlds.empty() as world:
        found = paths(world, near, far, outside)
        speed, delay = found[_NODE]
        print(f"{'Path':36} Gbit/s  of the node's  a connection  more")
        for name, (gigabits, milliseconds) in found.items():
            share, more = gigabits / speed, milliseconds - delay
            missed = name in _TARGETS and (share < _TARGETS[name] or more > _MORE_MILLISECONDS)
            print(
                f"{name:36} {gigabits:6.2f} {share:14.0%} {milliseconds:10.2f} ms {more:5.2f}",
                "MISSED" * missed,
            )
        joined, alone = start_seconds(world, near, without="network")
        missed = joined - alone > _MORE_START_SECONDS
        print(f"A pod's run: {joined:.3f} s, and {alone:.3f} s with no network", "MISSED" * missed)
        print(f"With a few Services: {footprint(world, near)}")
        if "--few-services" not in sys.argv:
            with many_services():
                print(f"With {SERVICES:,} Services: {footprint(world, near)}")


if __name__ == "__main__":
    main()

"""What is remembered so that large clusters stay cheap must also be forgotten in time."""

import argparse
import time

import pytest
import yaml

from capi_provider.bootstrap.configs import ConfigReconciler
from capi_provider.hosts.profiling.nodes import NodeLabeller
from capi_provider.infrastructure.machines import MachineReconciler
from sluice.core import names
from sluice.core.control.caching import Store
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.kube import kubeconfigs, workloads
from sluice.core.kube.credentials import Credentials
from sluice.core.resources import kinds
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Key
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.runner import formats
from slurm_bridge.server.jobs import spool_worker
from slurm_bridge.server.state.feed import Feed
from slurm_bridge.server.state.monitor import Monitor
from slurm_bridge.slurm.backends.commands import Commands
from slurm_bridge.slurm.budgets import Budget
from tests.unit import builders
from vkubelet.bridges.links import Link


def test_a_partitions_gpu_types_follow_its_nodes():
    link = Link(Key("default", "hpc"), "us", lambda key: None, None)
    for type_ in ("a100", "h100"):
        nodes = [pb.Node(name="n1", partitions=["gpu"], gpu_types=[type_])]
        link._absorb(pb.Update(cluster=pb.Cluster(known=True, nodes=nodes)))
        assert (link.gpu_types("gpu"), link.gpu_types("cpu")) == ({type_}, set())


async def test_a_nodes_address_follows_slurm():
    monitor = Monitor(Commands(Budget()), Feed(), 1)
    for address in ("10.0.0.1", "10.0.0.2"):
        monitor._publish(pb.Cluster(nodes=[pb.Node(name="n1", address=address)]))
        assert (await monitor.address_of("n1"), await monitor.address_of("n2")) == (address, "")


def test_a_new_token_is_in_use_within_a_second(monkeypatch):
    text = kubeconfigs.render("any", "http://127.0.0.1:1", "", "old")
    credentials = Credentials(yaml.safe_load(text))

    def at(second):
        monkeypatch.setattr(time, "monotonic", lambda: second)
        return credentials.authorization()

    assert at(0) == "Bearer old"
    credentials._config.get_api_key_with_prefix = lambda name: "Bearer new"
    assert [at(0.9), at(1)] == ["Bearer old", "Bearer new"]


def stored(resource, version):
    body = resource.to_json()
    body["metadata"] |= {"namespace": "default", "uid": "u", "resourceVersion": str(version)}
    return body


def test_an_object_is_parsed_once_for_each_of_its_states():
    store = Store()
    store.put(stored(builders.host("a"), 1))
    assert store.models(Host, "default")[0] is store.models(Host, "default")[0]
    assert store.models(Host, "other") == []
    store.put(stored(builders.host("a", "Claimed"), 2))
    assert store.models(Host, "default")[0].status.phase == "Claimed"
    store.remove(store.all()[0])
    assert store.models(Host, "default") == []


def test_a_claim_wakes_only_its_machine_and_a_release_all_that_wait():
    runtime, woken = Runtime(argparse.Namespace(), Scope()), set()
    reconciler = MachineReconciler(runtime, None, None)
    reconciler.queue.add = lambda key: woken.add(key.name)
    for machine in (builders.machine("holder", chosen="a"), builders.machine("waiter")):
        reconciler.store.put(stored(machine, 1))

    def wakes(version, **spec):
        woken.clear()
        runtime.store(Host.KIND).put(stored(builders.host("a", **spec), version))
        return set(woken)

    assert wakes(1) == {"holder", "waiter"}
    assert wakes(2, claim={"id": "abcdef012345", "machine": "holder"}) == {"holder"}
    assert wakes(3) == {"holder", "waiter"}


def machine_body(version=1, **metadata):
    identity = {"namespace": "default", "name": "m", "uid": "m", "resourceVersion": str(version)}
    bootstrap = {"configRef": {"kind": "SlurmConfig", "name": "m"}}
    spec = {"clusterName": "hpc", "providerID": "ours", "bootstrap": bootstrap}
    spec["infrastructureRef"] = {"kind": "SluiceMachine", "name": "m"}
    return {"metadata": identity | metadata, "spec": spec, "status": {"nodeRef": {"name": "n"}}}


@pytest.mark.parametrize(
    ("provider_id", "labels", "connects"),
    [("ours", {}, False), ("ours", {names.PROFILED_LABEL: "true"}, True), ("theirs", {}, True)],
)
async def test_a_cached_node_that_is_in_step_needs_no_connection(provider_id, labels, connects):
    async def read_secret(key):
        return None

    runtime = Runtime(argparse.Namespace(read_secret=read_secret), Scope())
    labeller = NodeLabeller(runtime)
    labeller._claimed_hosts.host_of = lambda machine: builders.host("a").to_json()
    metadata = {"name": "n", "uid": "n", "resourceVersion": "1", "labels": labels}
    runtime.store(kinds.NODE).put({"metadata": metadata, "spec": {"providerID": provider_id}})
    runtime.store(kinds.MACHINE).put(machine_body())
    if connects:
        with pytest.raises(workloads.NoKubeconfig):
            await labeller._reconcile(Key("default", "m"))
    else:
        assert await labeller._reconcile(Key("default", "m")) == 300


def test_a_machine_wakes_its_config_only_until_that_has_data():
    runtime, woken = Runtime(argparse.Namespace(), Scope()), []
    reconciler = ConfigReconciler(runtime)
    reconciler.queue.add = woken.append
    runtime.store(kinds.MACHINE).put(machine_body())
    assert woken == [Key("default", "m")]
    reconciler.store.put(machine_body() | {"status": {"dataSecretName": "m"}})
    woken.clear()
    runtime.store(kinds.MACHINE).put(machine_body(2, generation=2))
    assert woken == []


@pytest.mark.parametrize("lines", [0, 1, 50_000])
def test_a_journals_last_line_is_found_whatever_its_length(tmp_path, lines):
    (tmp_path / formats.JOURNAL).write_text("".join(f'{{"n": {n}}}\n' for n in range(lines)))
    assert spool_worker.reports([str(tmp_path)]) == [f'{{"n": {lines - 1}}}' if lines else ""]

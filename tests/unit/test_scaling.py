"""What is remembered so that large clusters stay cheap must also be forgotten in time."""

import time

import yaml

from sluice.kube import kubeconfigs
from sluice.kube.credentials import Credentials
from sluice.resources.kinds import Key
from slurm_bridge.server.feed import Feed
from slurm_bridge.server.monitor import Monitor
from slurm_bridge.v1 import bridge_pb2 as pb
from vkubelet.links import Link


def test_a_partitions_gpu_types_follow_its_nodes():
    link = Link(Key("default", "hpc"), "us", lambda link: None, None)
    for type_ in ("a100", "h100"):
        nodes = [pb.Node(name="n1", partitions=["gpu"], gpu_types=[type_])]
        link._absorb(pb.Update(cluster=pb.Cluster(known=True, nodes=nodes)))
        assert (link.gpu_types("gpu"), link.gpu_types("cpu")) == ({type_}, set())


async def test_a_nodes_address_follows_slurm():
    monitor = Monitor(None, Feed(), 1)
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

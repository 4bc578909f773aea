"""Runs the virtual kubelet: one process for every SlurmBridge and all their Nodes."""

import asyncio
import dataclasses
import ipaddress
import logging
from collections.abc import Awaitable
from typing import NamedTuple

from sluice.core.control import tasks
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.kube import policies
from sluice.core.kube.client import ApiError, Client
from sluice.core.kube.credentials import Credentials
from sluice.core.resources.kinds import Key
from slurm_bridge.protocol import bridge_pb2 as pb
from vkubelet import admission, census
from vkubelet.api.certificates import Certificates, Listener
from vkubelet.api.server import KubeletApi
from vkubelet.api.tunnels import Tunnels
from vkubelet.api.webhooks import Webhooks
from vkubelet.attaching.carrying import Arrivals
from vkubelet.bridges.links import Link
from vkubelet.bridges.placements import Placements
from vkubelet.bridges.reconciler import BridgeReconciler
from vkubelet.directory.server import Directory
from vkubelet.network.keys import Keys
from vkubelet.network.plans import Network
from vkubelet.nodes.writer import NodeWriter
from vkubelet.pods.mirrors import MirrorReconciler
from vkubelet.pods.reconciler import PodReconciler
from vkubelet.provisioning import Provisioner

log = logging.getLogger(__name__)


class PodNetwork(NamedTuple):
    addresses: ipaddress.IPv4Network
    # Where the Secrets with its keys are.
    namespace: str


@dataclasses.dataclass(frozen=True)
class Connections:
    links: dict[Key, Link] = dataclasses.field(default_factory=dict)
    arrivals: Arrivals = dataclasses.field(default_factory=Arrivals)


async def run(
    credentials: Credentials,
    listener: Listener,
    elected: Awaitable[object],
    watch_filter: str = "",
    pod_network: PodNetwork | None = None,
) -> None:
    async with Client(credentials) as api:
        certificates = Certificates(api, listener)
        certificates.load()
        runtime = Runtime(api, Scope("", watch_filter))
        # A standby gets its certificate too, so that a takeover waits for no signer.
        acting = _act(runtime, listener, certificates, Connections(), elected, pod_network)
        await tasks.first_of(certificates.keep_fresh(), acting)


async def run_as_guest(
    credentials: Credentials, listener: Listener, watch_filter: str, connections: Connections
) -> None:
    """On a person's machine, so nothing in the cluster may depend on it, as on a webhook."""
    async with Client(credentials) as api:
        certificates = Certificates(api, listener)
        certificates.load()
        try:
            await _act(Runtime(api, Scope("", watch_filter)), listener, certificates, connections)
        finally:
            while connections.links:
                connections.links.popitem()[1].close()


async def _act(
    runtime: Runtime,
    listener: Listener,
    certificates: Certificates,
    connections: Connections,
    elected: Awaitable[object] | None = None,
    pod_network: PodNetwork | None = None,
) -> None:
    """A guest has no election."""

    def record_changed(link: Link, record: pb.Pod) -> None:
        pods.record_changed(link, record)
        if directory:
            directory.record_changed(record)

    links, arrivals = connections.links, connections.arrivals
    writer = NodeWriter(runtime, listener.address, listener.port)
    placements, tunnels = Placements(runtime, links), Tunnels()
    network = await _join(runtime, pod_network) if pod_network else None
    directory = Directory(runtime, network, placements, tunnels) if network else None
    pods = PodReconciler(runtime, placements, network)
    BridgeReconciler(runtime, writer, links, record_changed, arrivals)
    MirrorReconciler(runtime, placements)
    Provisioner(runtime, placements)
    webhooks = Webhooks(runtime, listener, certificates) if elected else None
    census.follow(placements, certificates)
    if elected:
        await elected
        await policies.install(runtime.api, admission.__name__)
    kubelet = KubeletApi(runtime.api, placements, tunnels, arrivals)
    ports = [kubelet.serve(listener, certificates, webhooks)]
    ports += [directory.serve(listener.address)] if directory else []
    await runtime.run(writer.renew_leases(), pods.sources.poll(), *ports)


async def _join(runtime: Runtime, wanted: PodNetwork) -> Network:
    while True:
        try:
            return Network(
                runtime, wanted.addresses, await Keys.load(runtime.api, wanted.namespace)
            )
        except ApiError as error:
            log.warning("Waiting for the keys of the pods' network: %s", error)
            await asyncio.sleep(2)

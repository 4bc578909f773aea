"""Runs the virtual kubelet: one process for every SlurmBridge and all their Nodes."""

from collections.abc import Awaitable

from sluice.control import tasks
from sluice.control.runtime import Runtime, Scope
from sluice.kube.client import Client
from sluice.kube.credentials import Credentials
from sluice.resources.kinds import Key
from vkubelet.api.certificates import Certificates, Listener
from vkubelet.api.server import KubeletApi
from vkubelet.bridges import BridgeReconciler
from vkubelet.census import Census
from vkubelet.links import Link
from vkubelet.mirrors import MirrorReconciler
from vkubelet.node_writer import NodeWriter
from vkubelet.placements import Placements
from vkubelet.pods import PodReconciler


async def run(
    credentials: Credentials, listener: Listener, elected: Awaitable[object], watch_filter: str = ""
) -> None:
    async with Client(credentials) as api:
        certificates = Certificates(api, listener)
        certificates.load()
        # A standby gets its certificate too, so that a takeover waits for no approval.
        acting = _act(Runtime(api, Scope("", watch_filter)), listener, certificates, elected)
        await tasks.first_of(certificates.keep_fresh(), acting)


async def _act(
    runtime: Runtime, listener: Listener, certificates: Certificates, elected: Awaitable[object]
) -> None:
    links: dict[Key, Link] = {}
    writer = NodeWriter(runtime, listener.address, listener.port)
    placements = Placements(runtime, links)
    pods = PodReconciler(runtime, placements)
    BridgeReconciler(runtime, writer, links, pods.record_changed)
    MirrorReconciler(runtime, placements)
    Census(placements, certificates)
    await elected
    port = KubeletApi(runtime.api, placements).serve(listener, certificates)
    await runtime.run(writer.renew_leases(), pods.sources.poll(), port)

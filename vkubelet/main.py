"""Runs the virtual kubelet: one process for every SlurmBridge and all their Nodes."""

from collections.abc import Awaitable

from sluice.core.control import tasks
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.kube.client import Client
from sluice.core.kube.credentials import Credentials
from sluice.core.resources.kinds import Key
from vkubelet import census
from vkubelet.api.certificates import Certificates, Listener
from vkubelet.api.server import KubeletApi
from vkubelet.bridges.links import Link
from vkubelet.bridges.placements import Placements
from vkubelet.bridges.reconciler import BridgeReconciler
from vkubelet.nodes.writer import NodeWriter
from vkubelet.pods.mirrors import MirrorReconciler
from vkubelet.pods.reconciler import PodReconciler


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
    census.follow(placements, certificates)
    await elected
    port = KubeletApi(runtime.api, placements).serve(listener, certificates)
    await runtime.run(writer.renew_leases(), pods.sources.poll(), port)

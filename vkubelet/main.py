"""Runs the virtual kubelet: one process for every SlurmBridge and all their Nodes."""

from collections.abc import Awaitable

from sluice.control.runtime import Runtime, Scope
from sluice.kube.client import Client
from sluice.kube.credentials import Credentials
from sluice.resources.kinds import Key
from vkubelet.api.certificates import Listener
from vkubelet.api.server import KubeletApi
from vkubelet.bridges import BridgeReconciler
from vkubelet.links import Link
from vkubelet.mirrors import MirrorReconciler
from vkubelet.node_writer import NodeWriter
from vkubelet.placements import Placements
from vkubelet.pods import PodReconciler


async def run(credentials: Credentials, listener: Listener, elected: Awaitable[object]) -> None:
    await elected
    async with Client(credentials) as api:
        runtime = Runtime(api, Scope())
        links: dict[Key, Link] = {}
        writer = NodeWriter(runtime, listener.address, listener.port)
        placements = Placements(runtime, links)
        pods = PodReconciler(runtime, placements)
        BridgeReconciler(runtime, writer, links, pods.record_changed)
        MirrorReconciler(runtime, placements)
        port = KubeletApi(api, placements).serve(listener)
        await runtime.run(writer.renew_leases(), pods.sources.poll(), port)

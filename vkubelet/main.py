"""Runs the virtual kubelet: one process for every SlurmBridge and all their Nodes."""

from sluice.control.runtime import Runtime, Scope
from sluice.kube.client import Client
from sluice.kube.credentials import Credentials
from sluice.resources.kinds import Key
from vkubelet.bridges import BridgeReconciler
from vkubelet.kubelet_api import KubeletApi, Listener
from vkubelet.links import Link
from vkubelet.node_writer import NodeWriter
from vkubelet.pods import PodReconciler


async def run(credentials: Credentials, listener: Listener) -> None:
    async with Client(credentials) as api:
        runtime = Runtime(api, Scope())
        links: dict[Key, Link] = {}
        writer = NodeWriter(runtime, listener.address, listener.port)
        pods = PodReconciler(runtime, links)
        BridgeReconciler(runtime, writer, links, pods.record_changed)
        await runtime.run(writer.renew_leases(), KubeletApi(runtime, links).serve(listener))

"""Reconciles SlurmBridges: keeps the connection, and the virtual Nodes that mirror it."""

import collections
from collections.abc import Callable

from sluice.core import names
from sluice.core.control.reconciling import Problem, Reconciler, Waiting
from sluice.core.control.runtime import Runtime
from sluice.core.kube import events
from sluice.core.resources import kinds
from sluice.core.resources.bootstrap import Role
from sluice.core.resources.bridges import BridgedMachine, SlurmBridge
from sluice.core.resources.kinds import Json, Key
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol.client import BridgeError
from vkubelet.attaching.carrying import Arrivals
from vkubelet.bridges import placements, routes
from vkubelet.bridges.links import Link
from vkubelet.nodes import virtual
from vkubelet.nodes.writer import NodeWriter
from vkubelet.translation import networks

# Secrets are not watched, so this is how soon a renewed certificate is used.
_RESYNC_SECONDS = 60.0
_MAX_RDMA_NAMES = 32
_IN_USE = (
    "InUse",
    "Pods run as usual, as its control plane still needs it. It is made afresh once it has no pod. "
    "To remove it for good, delete the Cluster.",
)
_LEFT_BEHIND = (
    "LeftBehind",
    "Its control plane has moved or gone, and pods run as usual. It goes once you have deleted the "
    "last of them, including those that have ended.",
)


class BridgeReconciler(Reconciler[SlurmBridge]):
    model = SlurmBridge

    def __init__(
        self,
        runtime: Runtime,
        writer: NodeWriter,
        links: dict[Key, Link],
        on_pod: Callable[[Link, pb.Pod], None],
        arrivals: Arrivals,
    ) -> None:
        super().__init__(runtime)
        self._writer = writer
        self._links = links
        self._on_pod = on_pod
        self._arrivals = arrivals
        self._owner = ""
        self._pods = runtime.store(kinds.POD)
        runtime.watch(kinds.NODE, self.queue, _bridge_of)
        self._rdma = collections.Counter[str]()
        self._pods.subscribe(self._pod_changed)

    def _pod_changed(self, old: Json | None, new: Json | None) -> None:
        """The scheduler places a pod only where each resource is offered by its very name."""
        if (before := _rdma_of(old)) != (after := _rdma_of(new)):
            offered = set(self._rdma)
            self._rdma += collections.Counter(after)
            self._rdma -= collections.Counter(before)
            for key in self._links if offered != set(self._rdma) else ():
                self.queue.add(key)

    def manages(self, bridge: SlurmBridge) -> bool:
        ours = super().manages(bridge)
        if not ours and (link := self._links.pop(bridge.key, None)):
            link.close()
        return ours

    async def reconcile(self, bridge: SlurmBridge) -> float:
        link = await self._connect(bridge)
        if not link.connected and (doorway := _doorway(bridge)):
            # A person's session needs a Node, and one that has this process's address.
            if self._writer.owned_by(bridge.key):
                await self._writer.mark_unreachable(bridge.key, link.outage)
            else:
                await self._writer.sync(bridge.key, doorway)
        if link.connected is None:
            # After a restart, what was last seen stands until the first attempt has ended.
            current = bridge.status.observed_generation == bridge.metadata.generation
            if current and bridge.status.is_true("Ready"):
                return _RESYNC_SECONDS
            raise Waiting("Connecting", f"{link.outage}.")
        if link.cluster.known:
            rdma = [name for name, _ in self._rdma.most_common(_MAX_RDMA_NAMES)]
            nodes = virtual.desired(bridge, link.cluster, link.outage, rdma)
            await self._writer.sync(bridge.key, nodes or _doorway(bridge))
            bridge.status.slurm_version = link.cluster.slurm_version
            bridge.status.backend = link.cluster.backend.name or None
            bridge.status.backend_detail = link.cluster.backend.detail or None
            bridge.status.findings = list(link.cluster.findings) or None
            bridge.status.nodes = len(virtual.present(link.cluster))
            self.rest(bridge, bridge.status.nodes)
        else:
            await self._writer.mark_unreachable(bridge.key, link.outage)
        if link.login_needed:
            message = f"{link.outage}. Jobs go on meanwhile, and nothing is lost."
            await self._tell_queued_pods(bridge, link.login_needed, message)
            raise Problem(link.login_needed, message, retry=_RESYNC_SECONDS)
        if link.outage:
            part = "the login" if bridge.spec.ssh else "sluice-bridge"
            advice = f"Running jobs are not affected. Check slurmctld and {part}."
            wait = Problem if bridge.status.slurm_version else Waiting
            raise wait("SlurmUnreachable", f"{link.outage}. {advice}", retry=_RESYNC_SECONDS)
        bridge.set_condition("Ready", True, "Connected")
        return _RESYNC_SECONDS

    async def _tell_queued_pods(self, bridge: SlurmBridge, reason: str, message: str) -> None:
        """They keep their last known status. A pod with no job says by itself why it waits."""
        ready = bridge.status.condition("Ready")
        if ready and ready.reason == reason:
            return
        await self.show(bridge, Problem(reason, message))
        for pod in self._pods_of(bridge, "Pending"):
            if names.JOB_ID_ANNOTATION in pod["metadata"].get("annotations", {}):
                await events.post(
                    self.api, kinds.POD, pod["metadata"], reason, message, warning=True
                )

    def _pods_of(self, bridge: SlurmBridge, *phases: str) -> list[Json]:
        nodes = {Key.of(node).name for node in self._writer.owned_by(bridge.key)}
        here = (pod for pod in self._pods.all() if pod["spec"].get("nodeName") in nodes)
        return [pod for pod in here if pod["status"]["phase"] in phases]

    def _may_have_jobs(self, bridge: SlurmBridge, link: Link) -> bool:
        """Not if it had none when last seen, or nobody could delete it without a login."""
        unended = any(not pod.job.ended for pod in link.pods.values())
        unknown = bool(bridge.status.slurm_version and not link.cluster.known)
        return unknown or unended or bool(self._pods_of(bridge, "Pending", "Running"))

    async def finalize(self, bridge: SlurmBridge) -> None:
        if not placements.winds_down(bridge.metadata.to_json()):
            await self._serve_while_used(bridge)
            return
        try:
            link = await self._connect(bridge)
        except Problem:
            link = None
        if link and link.connected is None:
            raise Waiting("Connecting", f"{link.outage}.")
        # A cluster that Sluice built goes with its bridge, but an attached one keeps its jobs.
        if link and link.outage and bridge.spec.ssh and self._may_have_jobs(bridge, link):
            await self._writer.mark_unreachable(bridge.key, link.outage)
            advice = "Its pods' jobs may still run. To leave them, remove the finalizer."
            raise Problem("SlurmUnreachable", f"{link.outage}. {advice}")
        if link and not link.outage:
            await _wind_down(link)
        await self._writer.sync(bridge.key, [])

    async def _serve_while_used(self, bridge: SlurmBridge) -> None:
        conditions = list(bridge.status.conditions)
        await self.reconcile(bridge)
        bridge.status.conditions = conditions  # Or Ready would flap with each look.
        link = self._links[bridge.key]
        # One that waits for its image or its gang has no job yet.
        waiting = any(map(_wants_a_job, self._pods_of(bridge, "Pending")))
        if link.pods or waiting or not link.connected:
            left = bridge.metadata.annotations.get(names.PLANE_ANNOTATION) == ""
            raise Waiting(*(_LEFT_BEHIND if left else _IN_USE), retry=2)

    async def forget(self, key: Key) -> None:
        if link := self._links.pop(key, None):
            link.close()
        await self._writer.sync(key, [])

    async def _connect(self, bridge: SlurmBridge) -> Link:
        if not self._owner:
            system = await self.api.get(kinds.NAMESPACE, Key("", "kube-system"))
            self._owner = system["metadata"]["uid"]
        try:
            found = await routes.of(self.api, bridge, self._owner, self._arrivals)
        except Problem:
            if bridge.key in self._links:
                return self._links[bridge.key]
            raise
        if bridge.key not in self._links:
            self._links[bridge.key] = Link(bridge.key, self._owner, self.queue.add, self._on_pod)
        link = self._links[bridge.key]
        link.connect(found)
        return link


def _doorway(bridge: SlurmBridge) -> list[virtual.VirtualNode]:
    """A person's session comes by the proxy of a Node, so one stands in until partitions have."""
    if not (bridge.spec.ssh and bridge.spec.ssh.person):
        return []
    alone = bridge.model_copy(deep=True)
    alone.spec.machines = [BridgedMachine(name="login", providerID="", role=Role.CONTROLLER)]
    return virtual.desired(alone, pb.Cluster(), "Nobody has logged in yet")


async def _wind_down(link: Link) -> None:
    """Wait for running jobs, cancel queued ones, and leave no spool behind."""
    live = [pod for pod in link.pods.values() if not pod.job.ended]
    try:
        for pod in live:
            if pod.job.state in ("", "PENDING"):
                await link.client.cancel(pod.uid, 0, only_if_pending=True)
        for uid in () if live else list(link.pods):
            await link.client.forget(uid)
    except BridgeError as error:
        raise Waiting("Deleting", f"{error}.", retry=2) from None
    if live:
        jobs = ", ".join(f"{pod.job.id} ({pod.namespace}/{pod.name})" for pod in live[:10])
        raise Waiting("Deleting", f"Waiting for jobs {jobs}.", retry=1)


def _wants_a_job(pod: Json) -> bool:
    mirror = names.MIRROR_LABEL in pod["metadata"].get("labels", {})
    return pod["spec"].get("runtimeClassName") == names.RUNTIME_CLASS and not mirror


def _rdma_of(pod: Json | None) -> list[str]:
    ours = pod and pod["spec"].get("runtimeClassName") == names.RUNTIME_CLASS
    return networks.rdma_resources(pod["spec"]) if pod and ours else []


def _bridge_of(node: Json) -> list[Key]:
    key = virtual.bridge_of(node)
    return [key] if key else []

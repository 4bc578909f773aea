"""Reconciles SlurmControlPlanes: keys, controllers, configuration, nodes and the SlurmBridge."""

import collections
import dataclasses
from collections.abc import Iterator

from capi_provider.slurm import conf, controllers, draining, keys, members, paths
from capi_provider.slurm.links import Links
from capi_provider.slurm.members import Member
from sluice import names
from sluice.control.reconciling import ClusterReconciler, Problem, Waiting
from sluice.control.runtime import Runtime
from sluice.resources import base, bridges, kinds
from sluice.resources.bootstrap import Role
from sluice.resources.bridges import SlurmBridge
from sluice.resources.controlplane import Initialization, SlurmControlPlane
from sluice.resources.kinds import Json, Key
from slurm_bridge import wellknown
from slurm_bridge.client import BridgeError, Refused
from slurm_bridge.v1 import bridge_pb2 as pb

_IDLE_SECONDS = 10.0
_BUSY_SECONDS = 1.0


@dataclasses.dataclass
class _Scope:
    """What the phases of one reconcile share."""

    plane: SlurmControlPlane
    cluster: Key
    machines: list[Member]
    keeper: keys.Keeper
    links: Links
    reply: pb.SyncNodesReply | None = None
    # Why Slurm cannot be asked, while `reply` is None.
    outage: Waiting = dataclasses.field(default_factory=lambda: Waiting("Starting", ""))
    busy: bool = False

    @property
    def controllers(self) -> list[Member]:
        return [member for member in self.machines if member.role is Role.CONTROLLER]

    @property
    def workers(self) -> list[Member]:
        return [member for member in self.machines if member.role is not Role.CONTROLLER]

    @property
    def serving(self) -> list[Member]:
        return [member for member in self.controllers if member.provisioned and member.held]


class ControlPlaneReconciler(ClusterReconciler[SlurmControlPlane]):
    model = SlurmControlPlane
    summary = "Available"

    def __init__(self, runtime: Runtime, system_namespace: str) -> None:
        super().__init__(runtime)
        self._system_namespace = system_namespace
        self._machines = runtime.store(kinds.MACHINE)
        self._bridges = runtime.store(SlurmBridge.KIND)
        self._links: dict[Key, Links] = collections.defaultdict(Links)
        runtime.watch(kinds.MACHINE, self.queue, self._plane_of, members.what_matters)
        runtime.watch(SlurmBridge.KIND, self.queue, self._plane_of, lambda body: body["spec"])

    async def reconcile(self, plane: SlurmControlPlane) -> float:
        scope = self._scope(plane, Key.of(self.cluster(plane)))
        plane.status.external_managed_control_plane = True
        cluster_keys = await scope.keeper.ensure_keys(in_use=bool(scope.machines))
        await scope.keeper.ensure_kubeconfig(self._system_namespace)
        await scope.keeper.ensure_bridge_certificate(cluster_keys)
        await self._serve(scope, cluster_keys)
        await self._publish_bridge(scope)
        await self._report_controllers(scope)
        await self._scale_controllers(scope)
        if scope.reply is None:
            raise scope.outage
        await self._report_available(scope, scope.reply)
        return _BUSY_SECONDS if scope.busy else _IDLE_SECONDS

    async def finalize(self, plane: SlurmControlPlane) -> None:
        """Slurm goes last: the workers need it to drain, and the pods to end."""
        cluster = self.cluster_key(plane)
        if cluster is None:
            return
        scope = self._scope(plane, cluster)
        if scope.workers:
            await self._serve(scope, await scope.keeper.ensure_keys(in_use=True))
            message = "Slurm stays until its other Machines are gone. Delete the whole Cluster."
            raise Waiting("Deleting", message, retry=_BUSY_SECONDS)
        if self._bridges.get(cluster):
            await self.api.delete(SlurmBridge.KIND, cluster)
            raise Waiting(
                "Deleting", f"Waiting for SlurmBridge {cluster.name} to remove its Nodes."
            )
        await scope.links.keep_only([])
        for member in scope.controllers:
            await self.api.delete(kinds.MACHINE, member.key)
            if member.held:
                await members.let_go(self.api, member)
        if scope.controllers:
            raise Waiting("Deleting", "Waiting for the controller Machines to go.")
        await scope.keeper.release_keys()

    async def forget(self, key: Key) -> None:
        await self._links.pop(key, Links()).keep_only([])

    def _scope(self, plane: SlurmControlPlane, cluster: Key) -> _Scope:
        machines = members.of_cluster(self._machines, cluster)
        keeper = keys.Keeper(self.api, plane, cluster)
        return _Scope(plane, cluster, machines, keeper, self._links[plane.key])

    async def _serve(self, scope: _Scope, cluster_keys: keys.Keys) -> None:
        """Configure Slurm and sync its nodes. A bad setting must not hold up a drain."""
        await scope.links.keep_only(scope.serving)
        scope.outage = _waiting_for_controller(scope)
        request = draining.request(scope.machines)
        rejection = ""
        for controller in scope.serving:
            try:
                bridge = await scope.links.open(controller, cluster_keys)
                try:
                    await bridge.configure(self._render(scope))
                except (conf.InvalidSetting, Refused) as error:
                    rejection = str(error)
                await self._report_configured(scope.plane, rejection)
                scope.reply = scope.reply or await bridge.sync_nodes(request)
            except BridgeError as error:
                initialized = scope.plane.status.initialization is not None
                reason = "SlurmUnreachable" if initialized else "Starting"
                cause = f"slurmctld cannot start: {rejection}" if rejection else error
                logs = "`journalctl -u slurmctld -u sluice-bridge`"
                message = f"{cause}. See {logs} on {controller.node_name}."
                retry = 5.0 if rejection else _BUSY_SECONDS if initialized else 0.3
                scope.outage = (Problem if initialized else Waiting)(reason, message, retry=retry)
        waits = await draining.settle(self.api, scope.machines, scope.reply, scope.outage.message)
        reason = "Draining" if waits else "NotDraining"
        scope.plane.set_condition("Draining", bool(waits), reason, " ".join(waits))
        known = {node.name for node in scope.reply.cluster.nodes} if scope.reply else set()
        scope.busy = bool(waits or set(request.members) - known)

    def _render(self, scope: _Scope) -> dict[str, str]:
        hosts = [conf.Controller(member.node_name, member.address) for member in scope.serving]
        return conf.render(scope.cluster.name, scope.plane.spec, hosts)

    async def _report_configured(self, plane: SlurmControlPlane, rejection: str) -> None:
        if not rejection:
            plane.set_condition("Configured", True, "Applied")
            return
        message = f"{rejection.rstrip('.')}. Correct the spec; until then, Slurm stays as it was."
        if plane.set_condition("Configured", False, "InvalidConfiguration", message):
            await self.event(plane, "InvalidConfiguration", message, warning=True)

    async def _publish_bridge(self, scope: _Scope) -> None:
        if not scope.serving:
            return
        spec = bridges.SlurmBridgeSpec(
            endpoints=[base.Endpoint(host=m.address, port=wellknown.PORT) for m in scope.serving],
            tls_secret_ref=bridges.SecretReference(name=keys.bridge_secret(scope.cluster).name),
            pods=scope.plane.spec.pods,
            machines=[
                bridges.BridgedMachine(name=m.node_name, provider_id=m.provider_id, role=m.role)
                for m in scope.machines
                if m.provisioned and m.held
            ],
        ).to_json()
        existing = self._bridges.get(scope.cluster)
        if existing is None or existing["spec"] != spec:
            inherited = scope.plane.metadata.labels.keys() & {names.WATCH_FILTER_LABEL}
            labels = {name: scope.plane.metadata.labels[name] for name in inherited}
            metadata = {
                **scope.cluster._asdict(),
                "labels": {**labels, names.CLUSTER_NAME_LABEL: scope.cluster.name},
                "ownerReferences": [scope.plane.reference(controller=True)],
            }
            await self.api.apply(SlurmBridge.KIND, {"metadata": metadata, "spec": spec})

    async def _scale_controllers(self, scope: _Scope) -> None:
        plane = scope.plane
        for member in scope.controllers:
            if member.deleting and member.held:
                if member.provider_id and scope.workers:
                    await draining.hold(
                        self.api, member, "HoldsTheQueue", "The queue is on this Machine."
                    )
                else:
                    await members.let_go(self.api, member)
            elif not member.provider_id and not controllers.is_up_to_date(plane, member):
                await self.api.delete(kinds.MACHINE, member.key)
        if not scope.controllers:
            name = await controllers.create(self.api, plane, scope.cluster, scope.controllers)
            await self.event(plane, "ControllerCreated", f"Created Machine {name}.")

    async def _report_controllers(self, scope: _Scope) -> None:
        plane, status = scope.plane, scope.plane.status
        current = [m for m in scope.controllers if controllers.is_up_to_date(plane, m)]
        status.selector = controllers.selector(scope.cluster)
        status.replicas = len(scope.controllers)
        status.ready_replicas = sum(m.is_true("Ready") for m in scope.controllers)
        status.available_replicas = sum(m.is_true("Available") for m in scope.controllers)
        status.up_to_date_replicas = len(current)
        port = paths.SLURMCTLD_PORT
        status.controllers = [base.Endpoint(host=m.address, port=port) for m in scope.serving]
        for member in scope.controllers:
            if not member.deleting:
                if status.observed_generation != plane.metadata.generation:
                    await controllers.update_in_place(self.api, plane, scope.cluster, member)
                reason = "UpToDate" if member in current else "NotUpToDate"
                await members.set_condition(self.api, member, "UpToDate", member in current, reason)

    async def _report_available(self, scope: _Scope, reply: pb.SyncNodesReply) -> None:
        plane = scope.plane
        if (
            plane.status.controllers
            and plane.spec.control_plane_endpoint != plane.status.controllers[0]
        ):
            endpoint = plane.status.controllers[0].to_json()
            await self.update(plane, {"spec": {"controlPlaneEndpoint": endpoint}})
        plane.status.initialization = Initialization(control_plane_initialized=True)
        plane.status.slurm_version = reply.cluster.slurm_version
        plane.set_condition("Available", True, "Available")

    def _plane_of(self, body: Json) -> Iterator[Key]:
        name = body["metadata"].get("labels", {}).get(names.CLUSTER_NAME_LABEL, "")
        key = Key.of(body).sibling(name)
        for plane in self.store.all(key.namespace):
            if plane["metadata"].get("labels", {}).get(names.CLUSTER_NAME_LABEL) == name:
                yield Key.of(plane)


def _waiting_for_controller(scope: _Scope) -> Waiting:
    for member in scope.controllers:
        cause = member.condition("InfrastructureReady").get("message") or "It is starting."
        return Waiting("WaitingForController", f"Waiting for Machine {member.key.name}. {cause}")
    return Waiting("WaitingForController", "There is no controller Machine yet.")

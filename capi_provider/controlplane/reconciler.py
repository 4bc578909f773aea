"""Reconciles SlurmControlPlanes: keys, controllers, configuration, nodes and the SlurmBridge."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence

from capi_provider import members
from capi_provider.bootstrap import keys
from capi_provider.controlplane import (
    arrivals,
    attendance,
    controllers,
    draining,
    publishing,
    rollouts,
    serving,
)
from capi_provider.controlplane.links import Links
from capi_provider.controlplane.scope import Scope
from capi_provider.controlplane.spares import Spares
from sluice.agent.slurm_setup import paths
from sluice.core import metrics, names
from sluice.core.control.reconciling import ClusterReconciler, Problem, Waiting, intent
from sluice.core.control.runtime import Runtime
from sluice.core.resources import base, kinds
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.controlplane import Initialization, SlurmControlPlane, Version
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json, Key
from sluice.core.resources.sites import Site

_IDLE_SECONDS = 10.0
_BUSY_SECONDS = 1.0
_ARRIVING_SECONDS = 0.5
_HOLDS_THE_QUEUE = (
    "The queue is on this Machine's own disk, since spec.stateDir is not set, and running jobs "
    "would end without it. The Machine goes when the Cluster is deleted. To give the queue and "
    f"the accounts up before that, remove the annotation {names.SLURM_DRAIN_HOOK}."
)


class ControlPlaneReconciler(ClusterReconciler[SlurmControlPlane]):
    model = SlurmControlPlane
    summary = "Available"

    def __init__(self, runtime: Runtime, system_namespace: str) -> None:
        super().__init__(runtime)
        self._system_namespace = system_namespace
        self._machines = runtime.store(kinds.MACHINE)
        self._publisher = publishing.Publisher(runtime)
        self._spares = Spares(runtime)
        self._server = serving.Server(runtime, self._spares)
        self._links: dict[Key, Links] = collections.defaultdict(Links)
        metrics.NODE_FAULTS.follow(lambda: attendance.count(self._machines))
        runtime.watch(kinds.MACHINE, self.queue, self._plane_of, members.what_matters)
        runtime.watch(SlurmBridge.KIND, self.queue, publishing.plane_of, lambda body: body["spec"])
        runtime.watch(kinds.NODE, self.queue, self._plane_of_node, draining.is_cordoned)
        runtime.watch(Host.KIND, self.queue, self._plane_of_host, _traits)
        runtime.watch(Site.KIND, self.queue, self.store.keys_beside, intent)
        runtime.watch(kinds.MACHINE_DEPLOYMENT, self.queue, self._plane_of_group, _template)

    async def reconcile(self, plane: SlurmControlPlane) -> float:
        scope = self._scope(plane, Key.of(self.cluster(plane)))
        plane.status.external_managed_control_plane = True
        bridge = self._publisher.reference(scope)
        key_store = keys.KeyStore(self.api, plane, scope.cluster)
        scope, cluster_keys = await self._with_keys(scope, key_store)
        await key_store.ensure_kubeconfig(self._system_namespace)
        await key_store.ensure_bridge_certificate(cluster_keys, bridge)
        arrivals.require_addresses(scope)
        await arrivals.record_ages(self.api, scope)
        outcome = await self._serve(scope, cluster_keys)
        await self._publisher.publish(scope)
        self.rest(plane, len(scope.machines))
        await self._report_controllers(scope)
        await self._roll_controllers(scope, outcome.conversion)
        if outcome.reply is None:
            raise outcome.outage
        primary = (plane.status.controllers or [])[0]
        if plane.spec.control_plane_endpoint != primary:
            await self.update(plane, {"spec": {"controlPlaneEndpoint": primary.to_json()}})
        plane.status.initialization = Initialization(control_plane_initialized=True)
        plane.status.slurm_version = outcome.reply.cluster.slurm_version
        plane.status.versions = [Version(version=v)] if (v := plane.spec.version) else None
        plane.set_condition("Available", True, "Available")
        return _BUSY_SECONDS if outcome.busy else _IDLE_SECONDS

    async def while_paused(self, plane: SlurmControlPlane) -> float | None:
        """Replace a kubeconfig that was moved here, before Cluster API resumes and reads it.

        It would stay connected to the old management cluster, which has no Nodes for it.
        """
        cluster = self.cluster_key(plane)
        if cluster is None or not arrivals.has_just_arrived(plane):
            return None
        # Or clusterctl would write over ours.
        if await self.api.find(kinds.SECRET, keys.kubeconfig_secret(cluster)) is None:
            return _ARRIVING_SECONDS
        await keys.KeyStore(self.api, plane, cluster).ensure_kubeconfig(self._system_namespace)
        return None

    async def finalize(self, plane: SlurmControlPlane) -> None:
        """Slurm goes last: the workers need it to drain, and the pods to end."""
        cluster = self.cluster_key(plane)
        if cluster is None:
            return
        scope, key_store = self._scope(plane, cluster), keys.KeyStore(self.api, plane, cluster)
        if scope.workers:
            await self._serve(scope, await key_store.ensure_keys(in_use=True))
            message = "Slurm stays until its other Machines are gone. Delete the whole Cluster."
            raise Waiting("Deleting", message, retry=_BUSY_SECONDS)
        if self._publisher.own(scope):
            await self._publisher.close(cluster)
            message = f"SlurmBridge {cluster.name} is removing its Nodes."
            raise Waiting("Deleting", message, retry=_IDLE_SECONDS)
        for member in scope.controllers:
            await self.api.delete(kinds.MACHINE, member.key)
            if member.held:
                await members.let_go(self.api, member)
        if scope.controllers:
            raise Waiting("Deleting", "Waiting for the controller Machines to go.")
        await key_store.release_keys()

    async def forget(self, key: Key) -> None:
        await self._links.pop(key, Links()).keep_only([])
        await self._publisher.leave(key)

    def _scope(self, plane: SlurmControlPlane, cluster: Key) -> Scope:
        return Scope(plane, cluster, members.of_cluster(self._machines, cluster))

    async def _with_keys(self, scope: Scope, key_store: keys.KeyStore) -> tuple[Scope, keys.Keys]:
        old = await key_store.ensure_keys(in_use=bool(scope.machines))
        rolled_out = controllers.are_up_to_date(dataclasses.replace(scope, renewal=old.renewal))
        new = await key_store.renew_authority(old, rolled_out=rolled_out)
        if new.renewal != old.renewal:
            message = "Prolonged the bridge's authority. Only a new controller Machine can take it."
            await self.event(scope.plane, "AuthorityRenewed", message)
        return dataclasses.replace(scope, renewal=new.renewal), new

    async def _serve(self, scope: Scope, cluster_keys: keys.Keys) -> serving.Outcome:
        plane = scope.plane
        outcome = await self._server.serve(scope, self._links[plane.key], cluster_keys)
        reason = "Draining" if outcome.drains else "NotDraining"
        plane.set_condition("Draining", bool(outcome.drains), reason, " ".join(outcome.drains))
        if outcome.reply:
            await attendance.report(self.api, scope.workers, outcome.reply)
            await self._report_features(plane, outcome.reply.lost_features)
        if outcome.conversion:
            plane.set_condition("Configured", False, "ConvertingAccounts", outcome.conversion)
        elif outcome.rejection == "":
            plane.set_condition("Configured", True, "Applied")
        elif outcome.rejection:
            cause = outcome.rejection.rstrip(".")
            message = f"{cause}. Correct the spec; until then, Slurm stays as it was."
            await self.report(plane, "Configured", Problem("InvalidConfiguration", message))
        return outcome

    async def _report_features(self, plane: SlurmControlPlane, lost: Sequence[str]) -> None:
        message = (
            f"Queued jobs ask for {', '.join(lost)}, which no Host has any more. They wait until "
            "one has. To run one elsewhere, use `scontrol update JobId=ID Features=`."
        )
        if not lost:
            plane.set_condition("FeaturesLost", False, "NoneLost")
        elif plane.set_condition("FeaturesLost", True, "JobsWait", message):
            await self.event(plane, "FeaturesLost", message, warning=True)

    async def _roll_controllers(self, scope: Scope, conversion: str) -> None:
        plane = scope.plane
        shared = plane.spec.state_dir is not None
        for member in scope.controllers:
            if member.deleting and member.held:
                if member.provider_id and conversion:
                    await draining.hold(self.api, member, "ConvertingAccounts", conversion)
                elif member.provider_id and plane.spec.control_plane_endpoint and not shared:
                    await draining.hold(self.api, member, "HoldsTheQueue", _HOLDS_THE_QUEUE)
                else:
                    await members.let_go(self.api, member)
        states = [controllers.state(scope, member, self._spares) for member in scope.controllers]
        # A new controller has no good configuration to fall back on.
        replaceable = shared and plane.status.is_true("Configured")
        _report_rollout(plane, states, replaceable)
        step = rollouts.next_step(states, plane.spec.replicas, replaceable=replaceable)
        if step and step.verb is rollouts.Verb.CREATE:
            name = await controllers.create(self.api, scope)
            await self.event(plane, "ControllerCreated", f"Created Machine {name}.")
        elif step:
            await self.event(plane, "ControllerDeleted", f"Deleting Machine {step.name}.")
            await self.api.delete(kinds.MACHINE, scope.cluster.sibling(step.name))

    async def _report_controllers(self, scope: Scope) -> None:
        plane, status = scope.plane, scope.plane.status
        current = [m for m in scope.controllers if controllers.is_up_to_date(scope, m)]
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
                    fields = controllers.in_place_fields(plane, scope.cluster, member.key.name)
                    await self.api.apply(kinds.MACHINE, fields)
                reason = "UpToDate" if member in current else "NotUpToDate"
                await members.set_condition(self.api, member, "UpToDate", member in current, reason)

    def _plane_of(self, body: Json) -> Iterator[Key]:
        name = body["metadata"].get("labels", {}).get(names.CLUSTER_NAME_LABEL, "")
        return self.parts_of(Key.of(body).sibling(name))

    def _plane_of_node(self, node: Json) -> Iterator[Key]:
        labels = node["metadata"].get("labels", {})
        namespace, name = labels.get(names.BRIDGE_NAMESPACE_LABEL), labels.get(names.BRIDGE_LABEL)
        if namespace and name:
            yield from self.parts_of(Key(namespace, name))

    def _plane_of_group(self, group: Json) -> Iterator[Key]:
        """Slurm refuses jobs for a group with no Machine until it has placeholders."""
        return self.parts_of(Key.of(group).sibling(group["spec"]["clusterName"]))

    def _plane_of_host(self, host: Json) -> Iterator[Key]:
        return self.parts_of(Key.of(host).sibling(host["spec"].get("claim", {}).get("cluster", "")))


def _report_rollout(
    plane: SlurmControlPlane, states: list[rollouts.Controller], replaceable: bool
) -> None:
    outdated = ", ".join(item.name for item in states if not item.up_to_date)
    if not outdated:
        plane.set_condition("RollingOut", False, "NotRollingOut")
    elif replaceable:
        plane.set_condition("RollingOut", True, "RollingOut", f"Replacing {outdated}.")
    else:
        cause = "Configured is not True" if plane.spec.state_dir else "there is no spec.stateDir"
        message = f"{outdated} is out of date, but is not replaced, because {cause}."
        plane.set_condition("RollingOut", False, "Blocked", message)


def _traits(host: Json) -> object:
    return host.get("status", {}).get("profile", {}).get("labels"), host["spec"].get("site")


def _template(group: Json) -> object:
    return group["spec"]["template"]

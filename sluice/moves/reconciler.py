"""Carries out the move that a Host's spec asks for.

A Machine's deletion cannot be undone, so the Host is drained first, while the move can still be
cancelled. Only then is the move committed, and the two MachineDeployments scaled.
"""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping

from capi_provider.members import Member
from sluice.core import names
from sluice.core.control.runtime import Runtime
from sluice.core.kube import events, workloads
from sluice.core.kube.client import ApiError, Conflict, NotFound
from sluice.core.resources import bodies, kinds
from sluice.core.resources.hosts import POOL, Host, HostPhase, Move, MovePhase, MoveStatus
from sluice.core.resources.infrastructure import BOOTSTRAP_FAILED
from sluice.core.resources.kinds import Json, Key
from sluice.moves import evicting, snapshots
from sluice.moves.snapshots import Snapshot

# Pods and paused Clusters are not watched from here.
_POLL_SECONDS = 1.0
# The scheduler may still bind a pod that it placed just before it saw the taint.
_BINDING_SECONDS = 0.5

Progress = tuple[MovePhase, str]


class MoveReconciler:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._api = runtime.api
        self._hosts = runtime.store(Host.KIND)
        for kind in snapshots.KINDS:
            runtime.store(kind)
        queue = runtime.queue("Move", self._reconcile)
        runtime.watch(Host.KIND, queue, _if_ever_moved)
        runtime.watch(kinds.MACHINE, queue, self._moving_hosts)

    async def _reconcile(self, key: Key) -> float | None:
        host = self._hosts.parse(Host, key)
        if host is None or not self._runtime.scope.covers(host) or host.status.is_true("Paused"):
            return None
        move = host.spec.move
        if move is None:
            await self._tidy(host)
            return None
        phase, message = await (self._advance if move.committed else self._prepare)(host, move)
        status = MoveStatus(id=move.id, to=move.to or "", phase=phase, message=message)
        await self._report(host, status)
        if phase.final:
            await self._withdraw(host, move)
        return _POLL_SECONDS

    def _pool(self, host: Host) -> Snapshot:
        return Snapshot.cached(self._runtime, host.key.namespace)

    async def _prepare(self, host: Host, move: Move) -> Progress:
        pool, set_aside = self._pool(host), host.status.phase is HostPhase.SET_ASIDE
        opted_out = host.spec.profiling and not host.spec.profiling.enabled
        # An instance's profile, which a group may have requirements of, follows its admission.
        if host.spec.instance and not (host.status.profile or set_aside or opted_out):
            return MovePhase.WAITING, "The machine is being made."
        if set_aside:
            return MovePhase.FAILED, _unusable(host, None) or ""
        if objection := pool.objection(host, move.to):
            return MovePhase.FAILED, objection
        if not host.online:
            await self._change(host, host.wish(online=True))
            return MovePhase.WAITING, "The Host is being switched on."
        holder = pool.holder(host)
        leaving = holder if holder and not holder.deleting else None
        source = snapshots.group_of(leaving) if leaving else None
        if leaving and (wait := await self._drain(leaving, move)):
            return MovePhase.DRAINING, wait
        if wait := pool.delay(move.to) or pool.delay(source) or _unusable(host, holder):
            return MovePhase.WAITING, wait
        commit = {"committed": True, "source": source, "machine": leaving and leaving.key.name}
        # Conditional on the Host as it was read, so that either this or a cancel wins.
        await self._change(host, {"move": commit})
        return MovePhase.RELEASING, "The Host is empty."

    async def _change(self, host: Host, spec: Json) -> None:
        await self._api.patch(Host.KIND, host.key, bodies.if_unchanged(host, {"spec": spec}))

    async def _drain(self, machine: Member, move: Move) -> str | None:
        """Return what is waited for, or None once nothing runs on the Machine."""
        wanted = {names.DRAIN_ANNOTATION: move.id, names.DRAIN_DEADLINE_ANNOTATION: move.deadline}
        if not machine.asked_to_drain:
            admins = machine.annotations.get(names.DRAIN_DEADLINE_ANNOTATION)
            wanted[names.EARLIER_DEADLINE_ANNOTATION] = admins
        if any(machine.annotations.get(name) != value for name, value in wanted.items()):
            await self._annotate(machine, wanted)
        if snapshots.is_slurm(machine.body["spec"]) and machine.provider_id:
            drained = machine.condition(names.DRAINED_CONDITION)
            done = drained.get("status") == "True"
            return None if done else drained.get("message") or "Draining in Slurm."
        if not machine.node:
            return None
        try:
            async with workloads.connect(self._api, machine.cluster) as workload:
                if await evicting.close(workload, machine.node) and move.by:
                    await asyncio.sleep(_BINDING_SECONDS)
                # One list, so that no pod is evicted that has not been looked at.
                pods = await evicting.pods_on(workload, machine.node, move.by)
                if not move.evict:
                    # Cluster API would evict those that have ended, and not look again for 20 s.
                    return evicting.running(pods) or await evicting.evict(workload, pods)
                # Such a pod may have come between the Balancer's look and the taint.
                if move.by and (wait := evicting.anchors(pods)):
                    return wait
                # Such rules are Cluster API's to apply, when it deletes the Machine.
                if await self._api.items(kinds.DRAIN_RULE, machine.key.namespace):
                    return None
                return await evicting.evict(workload, pods)
        except Conflict:
            raise
        except ApiError as error:
            return f"It is not known whether pods run here. {error}."

    async def _advance(self, host: Host, move: Move) -> Progress:
        pool = self._pool(host)
        if not host.online:
            await self._change(host, host.wish(online=True))
        old = pool.machines.get(move.machine or "")
        if move.source and old and not Member(old).deleting:
            if wait := pool.delay(move.source):
                return MovePhase.WAITING, wait
            await self._remove(Member(old), pool.groups.get(move.source), move)
        if move.to is None:
            free = MovePhase.DONE, "The Host is free."
            return _progress(host, move, pool) if host.spec.claim else free
        if objection := pool.objection_to_group(move.to):
            return MovePhase.FAILED, objection
        if not is_scaled(pool.groups[move.to], move):
            if wait := pool.delay(move.to):
                return MovePhase.WAITING, wait
            await self._scale(pool.groups[move.to], move, +1)
        elif _is_unwanted(host, move.to, pool):
            return MovePhase.FAILED, f"{move.to} was scaled down again, so the Host stays free."
        return _progress(host, move, pool)

    async def _remove(self, machine: Member, group: Json | None, move: Move) -> None:
        if names.DELETE_MACHINE_ANNOTATION not in machine.annotations:
            await self._annotate(machine, {names.DELETE_MACHINE_ANNOTATION: move.id})
        if group and not is_scaled(group, move):
            await self._scale(group, move, -1)
        # The annotation only ranks, and others may rank as high. Deleting leaves no choice.
        await self._api.delete(kinds.MACHINE, machine.key, uid=machine.body["metadata"]["uid"])

    async def _scale(self, group: Json, move: Move, change: int) -> None:
        """One write changes the replicas and records that, so a crash can repeat neither."""
        notes = {names.SCALED_ANNOTATION_PREFIX + move.id: f"{change:+}"}
        spec = {"replicas": max(0, group["spec"]["replicas"] + change)}
        patch = bodies.if_unchanged(group, {"metadata": {"annotations": notes}, "spec": spec})
        await self._api.patch(kinds.MACHINE_DEPLOYMENT, Key.of(group), patch)

    async def _tidy(self, host: Host) -> None:
        """Take away the marks of a move that has ended, however it did."""
        pool = self._pool(host)
        holder, last = pool.holder(host), host.status.move
        if holder and holder.asked_to_drain and not holder.deleting:
            if holder.node and not snapshots.is_slurm(holder.body["spec"]):
                async with workloads.connect(self._api, holder.cluster) as workload:
                    await evicting.reopen(workload, holder.node)
            marks = dict.fromkeys((names.DRAIN_ANNOTATION, names.EARLIER_DEADLINE_ANNOTATION))
            admins = holder.annotations.get(names.EARLIER_DEADLINE_ANNOTATION)
            await self._annotate(holder, marks | {names.DRAIN_DEADLINE_ANNOTATION: admins})
        if last and not last.phase.final:
            ending = {"phase": MovePhase.CANCELLED, "message": "The request was withdrawn."}
            await self._report(host, last.model_copy(update=ending))
        moves = (body["spec"].get("move", {}).get("id") for body in self._hosts.all())
        live = {f"{names.SCALED_ANNOTATION_PREFIX}{id_}" for id_ in moves}
        for group in pool.groups.values():
            notes = group["metadata"].get("annotations", {})
            if spent := {n for n in notes if n.startswith(names.SCALED_ANNOTATION_PREFIX)} - live:
                unmarked = dict.fromkeys(spent)
                await self._api.annotate(kinds.MACHINE_DEPLOYMENT, Key.of(group), unmarked)

    async def _report(self, host: Host, status: MoveStatus) -> None:
        old = host.status.move
        if status == old:
            return
        patch = {"status": {"move": status.to_json()}}
        await self._api.patch(Host.KIND, host.key, patch, subresource="status")
        if old is None or (old.id, old.phase) != (status.id, status.phase):
            reason, message = f"Move{status.phase}", f"To {status.to or POOL}: {status.message}"
            failed = status.phase is MovePhase.FAILED
            metadata = host.metadata.to_json()
            await events.post(self._api, Host.KIND, metadata, reason, message, warning=failed)

    async def _withdraw(self, host: Host, move: Move) -> None:
        latest = self._hosts.parse(Host, host.key)
        if latest and latest.spec.move and latest.spec.move.id == move.id:
            await self._change(latest, {"move": None})

    async def _annotate(self, machine: Member, annotations: Mapping[str, str | None]) -> None:
        with contextlib.suppress(NotFound):
            await self._api.annotate(kinds.MACHINE, machine.key, annotations)

    def _moving_hosts(self, machine: Json) -> Iterator[Key]:
        name = machine["spec"]["infrastructureRef"]["name"]
        draining = Member(machine).asked_to_drain
        for body in self._hosts.all(Key.of(machine).namespace):
            concerned = draining or "move" in body["spec"]
            if concerned and body["spec"].get("claim", {}).get("machine") == name:
                yield Key.of(body)


def _if_ever_moved(host: Json) -> list[Key]:
    return [Key.of(host)] if "move" in host["spec"] or "move" in host.get("status", {}) else []


def is_scaled(group: Json, move: Move) -> bool:
    return names.SCALED_ANNOTATION_PREFIX + move.id in group["metadata"].get("annotations", {})


def _is_unwanted(host: Host, to: str, pool: Snapshot) -> bool:
    """Whether the group has all the Hosts that it wants without this one."""
    if host.spec.claim:
        return False
    holders = filter(None, (pool.holder(Host.model_validate(body)) for body in pool.hosts.values()))
    held = sum(snapshots.group_of(item) == to and not item.deleting for item in holders)
    return bool(held >= pool.groups[to]["spec"]["replicas"])


def _unusable(host: Host, holder: Member | None) -> str | None:
    ready = host.status.condition("Ready")
    if host.spec.claim and not host.spec.claim.released and holder is None:
        return f"The Host is claimed by {host.spec.claim.machine}, which has no Machine."
    if ready is None or (ready.status != "True" and host.status.phase is not HostPhase.CLEANING):
        return f"The Host is not ready. {ready.message if ready else ''}"
    if host.status.profile and host.status.profile.drained:
        return f"The Host is drained for an anomaly. See `sluice profile {host.key.name}`."
    return None


def _progress(host: Host, move: Move, pool: Snapshot) -> Progress:
    holder, ready = pool.holder(host), host.status.condition("Ready")
    if holder is None and host.spec.claim and host.spec.claim.released:
        return MovePhase.CLEANING, ready.message if ready and ready.message else "Cleaning."
    if holder is None:
        return MovePhase.JOINING, _unusable(host, None) or f"Waiting for a Machine of {move.to}."
    name = holder.key.name
    if holder.deleting or snapshots.group_of(holder) != move.to:
        return MovePhase.RELEASING, f"Cluster API is deleting Machine {name}."
    infrastructure = holder.condition("InfrastructureReady")
    if infrastructure.get("reason") == BOOTSTRAP_FAILED:
        return MovePhase.FAILED, f"Machine {name}: {infrastructure['message']}"
    if holder.is_true("Ready"):
        return MovePhase.DONE, f"The Host is Machine {name}."
    if holder.is_true(names.NODE_FAULT_CONDITION):
        fault = holder.condition(names.NODE_FAULT_CONDITION)["message"]
        return MovePhase.JOINING, f"Machine {name} is waiting for its Node. {fault}"
    step = "is waiting for its Node" if holder.provider_id else "is being bootstrapped"
    return MovePhase.JOINING, f"Machine {name} {step}."

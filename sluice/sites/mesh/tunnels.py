"""Keeps each Host's tunnels. Each Host is its own piece of work, so none waits for another."""

import dataclasses
import random
import time

import pydantic

from sluice.core import names
from sluice.core.control.reconciling import Problem, Waiting
from sluice.core.control.runtime import Runtime
from sluice.core.kube import events
from sluice.core.kube.client import merge_patch
from sluice.core.resources import base, kinds
from sluice.core.resources.hosts import Host
from sluice.core.resources.infrastructure import SluiceMachine
from sluice.core.resources.kinds import Json, Key
from sluice.core.resources.meshes import MeshStatus, PublicKey
from sluice.core.resources.sites import Site
from sluice.sites.mesh import planning
from sluice.sites.mesh.sending import Sender

# For this long, a new peer's silence is no fault, and a new Host's bootstrap waits for it.
_GRACE_SECONDS = 20
_SOONEST_SECONDS, _LATEST_SECONDS = 1, 60
_RETRY_SECONDS = 5


class _Report(base.Model):
    """A host's answer goes on to its peers' command lines, so it is checked."""

    public_key: PublicKey
    heard: list[str]


@dataclasses.dataclass
class _Visit:
    request: Json
    # When this claim's tunnels first stood, and when the request last changed.
    joined: float | None
    changed: float
    due: float = 0.0
    reply: Json = dataclasses.field(default_factory=dict)


class Tunnels:
    def __init__(self, runtime: Runtime, sender: Sender) -> None:
        self._runtime = runtime
        self._sender = sender
        self._sites = runtime.store(Site.KIND)
        self._machines = runtime.store(SluiceMachine.KIND)
        self._hosts = runtime.store(Host.KIND)
        self._clusters = runtime.store(kinds.CLUSTER)
        self._visits: dict[Key, _Visit] = {}
        queue = runtime.queue("Mesh", self.reconcile, concurrency=256)
        runtime.watch(Host.KIND, queue, self._mates, _what_matters)
        runtime.watch(Site.KIND, queue, self._claimed, _network)
        runtime.watch(kinds.CLUSTER, queue, self._claimed, _is_paused)

    async def reconcile(self, key: Key) -> float | None:
        body = self._hosts.get(key)
        if body is None or not self._in_use(key.namespace):
            self._visits.pop(key, None)
            return None
        host = Host.model_validate(body)
        if not self._may_touch(host):
            return None
        if plan := self._plan(host):
            return await self._join(host, plan)
        self._visits.pop(key, None)
        return await self._leave(host, host.status.mesh) if host.status.mesh else None

    def require_connected(self, host: Host) -> None:
        """Hold a bootstrap back, by raising Waiting, until its Host can reach the other Sites."""
        status = planning.current_status(host)
        if status and status.admitted:
            return
        # What an earlier claim left must go first, as its routes could cut this cluster off.
        if host.status.mesh is None and self._plan(host) is None:
            return
        mesh, message = host.status.mesh, f"Host {host.key.name} waits for its WireGuard tunnels."
        wait = Problem if mesh and mesh.troubled else Waiting
        detail = mesh.message if mesh else ""
        raise wait("WaitingForTunnels", f"{message} {detail}".strip(), retry=_RETRY_SECONDS)

    def _in_use(self, namespace: str) -> bool:
        """A quick look, which spares most pools the planning."""
        hosts = self._hosts.all(namespace)
        wished = ("wireguard" in site.get("spec", {}) for site in self._sites.all(namespace))
        built = ("mesh" in host.get("status", {}) for host in hosts)
        sited = ("site" in host["spec"] for host in hosts)
        return any(wished) or any(built) or (any(sited) and any(map(_is_public, hosts)))

    def _plan(self, host: Host) -> planning.Plan | None:
        namespace = host.key.namespace
        if not self._in_use(namespace):
            return None
        sites = {site.key.name: site for site in self._sites.models(Site, namespace)}
        return planning.plan(host, self._hosts.models(Host, namespace), sites)

    def _controllers(self, namespace: str) -> set[str]:
        """The names of the SluiceMachines that belong to a control plane."""
        machines = (body["metadata"] for body in self._machines.all(namespace))
        return {m["name"] for m in machines if names.CONTROL_PLANE_LABEL in m.get("labels", {})}

    def _may_touch(self, host: Host) -> bool:
        if not self._runtime.scope.covers(host) or host.status.is_true("Paused"):
            return False
        claim = host.spec.claim
        if claim is None or claim.lease:
            return True
        # In `clusterctl move`, Hosts vanish and appear one by one, while their Cluster is paused.
        cluster = self._clusters.get(host.key.sibling(claim.cluster))
        # The tunnels of a released Host are the cleaning's to remove.
        return not claim.released and cluster is not None and not _is_paused(cluster)

    async def _join(self, host: Host, plan: planning.Plan) -> float | None:
        status = planning.current_status(host) or MeshStatus(claim_id=plan.me.claim)
        status = status.model_copy(update={"peers": len(plan.peers), "settings": plan.me.settings})
        if fault := plan.me.fault:
            await self._publish(host, status, fault.reason, fault.message)
            return None
        if planning.current_status(host) is None:
            # Before the host is touched, so that whatever is done there is undone.
            await self._publish(host, status, status.reason, "")
        if not plan.me.reachable:
            self._visits.pop(host.key, None)
            message = "The tunnels stay as they are until the Host is Ready."
            await self._publish(host, status, "HostNotReady", message)
            return None
        visit, now = self._visit(host.key, plan.request()), time.monotonic()
        if now >= visit.due:
            visit.reply = await self._sender.ask(host, {"action": "join", "plan": visit.request})
            visit.due = 0.0
        reason, message = self._judge(host, plan, visit, status)
        await self._publish(host, status, reason, message)
        now = time.monotonic()
        if not visit.due:
            # Soon after a change, and then ever less often.
            pause = _LATEST_SECONDS if reason == "Connected" else (now - visit.changed) / 3
            pause = min(max(pause, _SOONEST_SECONDS), _LATEST_SECONDS)
            visit.due = now + pause * random.uniform(1, 1.2)
        return max(visit.due - now, 0)

    def _visit(self, key: Key, request: Json) -> _Visit:
        last = self._visits.get(key)
        if last is None or last.request != request:
            joined = last.joined if last and last.request["claim"] == request["claim"] else None
            self._visits[key] = _Visit(request, joined, time.monotonic())
        return self._visits[key]

    def _judge(
        self, host: Host, plan: planning.Plan, visit: _Visit, status: MeshStatus
    ) -> tuple[str, str]:
        """Take the host's answer into `status`, and return the reason and the message."""
        if "reason" in visit.reply:
            return str(visit.reply["reason"]), str(visit.reply.get("message"))
        try:
            report = _Report.model_validate(visit.reply)
        except pydantic.ValidationError:
            return "TunnelFailed", "The host gave no valid public key. Check its `wg` program."
        now, heard = time.monotonic(), set(report.heard)
        if visit.joined is None:
            visit.joined = visit.changed = now
        status.public_key = report.public_key
        status.admitted = status.admitted or plan.admits(
            heard,
            self._controllers(host.key.namespace),
            late=now > visit.joined + _GRACE_SECONDS,
        )
        if not (silent := plan.silent(heard)):
            return "Connected", ""
        early = now < visit.changed + _GRACE_SECONDS and status.reason != "PeersSilent"
        if early or all(peer.starting for peer in silent):
            return "Connecting", f"Waiting for {planning.listed(silent)}."
        return "PeersSilent", (
            f"There is no tunnel to {planning.listed(silent)}. See their Meshed conditions, and "
            f"check that UDP passes between the Sites, here to port {visit.request['port']}."
        )

    async def _leave(self, host: Host, status: MeshStatus) -> float | None:
        """Cleaning has done it already, unless the claim goes on or was ended by force."""
        if not planning.is_reachable(host):
            return None
        reply = await self._sender.ask(host, {"action": "leave", "claim": status.claim_id})
        if "reason" in reply:
            message = f"The tunnels are not removed yet. {reply.get('message')}"
            await self._publish(host, status.model_copy(), "CannotLeave", message)
            return _LATEST_SECONDS / 4
        await self._write(host, None)
        if planning.current_status(host):
            await self._event(
                host, "TunnelsRemoved", "No Host of its cluster needs a tunnel to it."
            )
        return None

    async def _publish(self, host: Host, status: MeshStatus, reason: str, message: str) -> None:
        before = host.status.mesh
        status.reason, status.message = reason, message[: base.MAX_MESSAGE_LENGTH]
        await self._write(host, status)
        if status.troubled and (before is None or before.reason != reason):
            await self._event(host, reason, message, warning=True)

    async def _write(self, host: Host, status: MeshStatus | None) -> None:
        old, new = ({"mesh": s.to_json()} if s else {} for s in (host.status.mesh, status))
        if patch := merge_patch(old, new):
            await self._runtime.api.patch_status(Host.KIND, host.key, patch, host.metadata.uid)
        if status:
            host.status.mesh = status.model_copy()

    async def _event(self, host: Host, reason: str, message: str, *, warning: bool = False) -> None:
        metadata = host.metadata.to_json()
        await events.post(self._runtime.api, Host.KIND, metadata, reason, message, warning=warning)

    def _mates(self, host: Json) -> list[Key]:
        key, cluster = Key.of(host), _cluster(host)
        own = [key] if key in self._visits or "mesh" in host.get("status", {}) else []
        if cluster is None or not self._in_use(key.namespace):
            return own
        return own + [Key.of(b) for b in self._hosts.all(key.namespace) if _cluster(b) == cluster]

    def _claimed(self, body: Json) -> list[Key]:
        namespace = Key.of(body).namespace
        hosts = self._hosts.all(namespace) if self._in_use(namespace) else []
        return [Key.of(host) for host in hosts if _cluster(host)]


def _cluster(host: Json) -> str | None:
    return host["spec"].get("claim", {}).get("cluster") or None


def _is_public(host: Json) -> bool:
    addresses = host.get("status", {}).get("facts", {}).get("addresses", [])
    return any(map(planning.is_public, addresses))


def _network(site: Json) -> list[object]:
    return [site.get("spec", {}).get(field) for field in ("wireguard", "trustedNetwork", "driver")]


def _is_paused(cluster: Json) -> bool:
    return bool(cluster.get("spec", {}).get("paused"))


def _what_matters(host: Json) -> list[object]:
    spec, status = host["spec"], host.get("status", {})
    mesh = status.get("mesh", {})
    states = [c["status"] for c in status.get("conditions", []) if c["type"] in ("Ready", "Paused")]
    return [
        *(spec.get(field) for field in ("claim", "site", "hostKey")),
        *(mesh.get(field) for field in ("publicKey", "settings")),
        host["metadata"].get("annotations", {}).get(names.WIREGUARD_ENDPOINT_ANNOTATION),
        status.get("facts", {}).get("addresses"),
        host["metadata"].get("deletionTimestamp"),
        status.get("phase"),
        states,
    ]

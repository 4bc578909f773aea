"""Finds the virtual Node, the SlurmBridge and the link of a pod."""

from collections.abc import Mapping

from sluice.core import names
from sluice.core.control.queueing import WorkQueue
from sluice.core.control.reconciling import Problem, Waiting
from sluice.core.control.runtime import Runtime
from sluice.core.resources import kinds
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.controlplane import SlurmControlPlane
from sluice.core.resources.kinds import Json, Key
from sluice.core.resources.pods import PodPolicy
from slurm_bridge.protocol.client import BridgeError
from vkubelet.bridges.links import Link
from vkubelet.nodes import virtual
from vkubelet.nodes.shards import Shard


class Placements:
    def __init__(self, runtime: Runtime, links: Mapping[Key, Link]) -> None:
        self.links = links
        self.pods = runtime.store(kinds.POD)
        self.nodes = runtime.store(kinds.NODE)
        self._bridges = runtime.store(SlurmBridge.KIND)
        self.shard = Shard(runtime)
        self._policies: dict[Key, tuple[Json, PodPolicy]] = {}

    def find(self, key: Key) -> tuple[Json, Json, Key] | None:
        """The pod, its Node and its bridge, if it is on one of this process's virtual Nodes."""
        pod = self.pods.get(key)
        node = self.nodes.get(Key("", pod["spec"].get("nodeName", ""))) if pod else None
        bridge = virtual.bridge_of(node) if node else None
        return (pod, node, bridge) if pod and node and bridge and self.shard.has(bridge) else None

    def on_handover(self, queue: WorkQueue[Key]) -> None:
        """Queue the pods when a SlurmBridge comes here from another process."""

        def changed(old: Json | None, new: Json | None) -> None:
            if old and new and self.shard.covers(new) and not self.shard.covers(old):
                for pod in self.pods.all():
                    queue.add(Key.of(pod))

        self._bridges.subscribe(changed)

    def link(self, bridge: Key) -> Link:
        link = self.links.get(bridge)
        if link is None or link.connected is None:
            raise Waiting("Connecting", "", retry=0.2)
        if not link.connected:
            raise BridgeError(link.outage)
        return link

    def policy(self, key: Key, *, for_new_pod: bool = False) -> PodPolicy:
        bridge = self._bridges.get(key)
        if bridge is None or (for_new_pod and winds_down(bridge["metadata"])):
            raise deleted(key)
        if key not in self._policies or self._policies[key][0] is not bridge:
            self._policies[key] = (bridge, PodPolicy.model_validate(bridge["spec"].get("pods", {})))
        return self._policies[key][1]


def deleted(bridge: Key) -> Problem:
    return Problem("BridgeDeleted", f"SlurmBridge {bridge} is being deleted.")


def winds_down(metadata: Json) -> bool:
    """A control plane's SlurmBridge does so only when told. Otherwise its pods come first."""
    notes = metadata.get("annotations", {})
    # A stored one has an owner, until the manager gives it the annotation instead.
    owners = [owner["kind"] for owner in metadata.get("ownerReferences", [])]
    of_a_plane = names.PLANE_ANNOTATION in notes or SlurmControlPlane.KIND.name in owners
    kept = of_a_plane and names.CLOSING_ANNOTATION not in notes
    return "deletionTimestamp" in metadata and not kept

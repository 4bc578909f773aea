"""Makes a PersistentVolume on the shared file system for each claim of Sluice's StorageClasses."""

import contextlib
import posixpath

from sluice.core import names
from sluice.core.control.reconciling import Problem, Waiting
from sluice.core.control.runtime import Runtime
from sluice.core.kube import events
from sluice.core.kube.client import Conflict, NotFound
from sluice.core.resources import kinds
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.kinds import Json, Key, Kind
from sluice.core.resources.pods import PodPolicy
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol.client import BridgeError, Busy
from slurm_bridge.runner.inputs import shared_paths
from vkubelet.admission import people
from vkubelet.bridges.placements import Placements
from vkubelet.nodes import virtual
from vkubelet.translation import volumes
from vkubelet.translation.inputs import Refusal

# Kubernetes' own: whom a claim waits for, where its first pod is to go, and who made a volume.
_WANTED = "volume.kubernetes.io/storage-provisioner"
_SELECTED = "volume.kubernetes.io/selected-node"
_MADE_BY = "pv.kubernetes.io/provisioned-by"
_UNSUPPORTED = ("dataSource", "dataSourceRef", "selector")
_RETRY_SECONDS = 10.0
_ERRORS = (Waiting, Refusal, BridgeError, NotFound)


class Provisioner:
    def __init__(self, runtime: Runtime, placements: Placements) -> None:
        self._api, self._placements = runtime.api, placements
        self._claims = runtime.store(kinds.VOLUME_CLAIM)
        self._volumes = runtime.store(kinds.PERSISTENT_VOLUME)
        self._bridges = runtime.store(SlurmBridge.KIND)
        # By uid, so that a failure that lasts is told once.
        self._told: dict[str, str] = {}
        making = runtime.queue("VolumeClaim", self._provide, concurrency=8)
        removing = runtime.queue("Volume", self._reclaim, concurrency=4)
        runtime.watch(kinds.VOLUME_CLAIM, making, lambda x: [Key.of(x)] if _waits(x) else [])
        runtime.watch(kinds.PERSISTENT_VOLUME, removing, lambda x: [Key.of(x)] if _ours(x) else [])

    async def _provide(self, key: Key) -> float | None:
        claim = self._claims.get(key)
        if not claim or not _waits(claim) or self._volumes.get(Key("", _name_for(claim))):
            return None
        try:
            storage = await self._api.get(kinds.STORAGE_CLASS, Key("", _class_of(claim)))
            bridge = self._bridge_for(claim, storage.get("parameters", {}))
            if self._placements.shard.has(bridge):
                await self._make(claim, storage, bridge)
        except _ERRORS as error:
            return await self._fail(kinds.VOLUME_CLAIM, claim, "ProvisioningFailed", error)
        self._told.pop(claim["metadata"]["uid"], None)
        return None

    async def _make(self, claim: Json, storage: Json, bridge: Key) -> None:
        spec, (namespace, name) = claim["spec"], Key.of(claim)
        block = ["volumeMode: Block"] if spec.get("volumeMode") == "Block" else []
        if fields := [*block, *filter(spec.get, _UNSUPPORTED)]:
            raise Problem("", f"A volume is an empty folder. Remove {', '.join(fields)}.")
        policy = self._placements.policy(bridge, for_new_pod=True)
        users = (x for x in self._placements.pods.all(namespace) if name in volumes.claims_of(x))
        first = min(users, key=lambda pod: pod["metadata"]["creationTimestamp"], default=None)
        account = await people.account_for(self._api, policy, namespace, first)
        if policy.spool_dir and not policy.volume_dir:
            remedy = "Ask the admin to name a folder that lasts, in spec.pods.volumeDir."
            raise Problem("", f"A volume in spec.pods.spoolDir could be purged. {remedy}")
        parent = policy.volume_dir or ""
        volume = pb.Volume(name=_name_for(claim), account=account, parent=parent)
        path = await self._placements.link(bridge).client.make_volume(volume)
        notes = {
            _MADE_BY: names.PROVISIONER,
            names.VOLUME_BRIDGE_ANNOTATION: str(bridge),
            names.VOLUME_PARENT_ANNOTATION: parent,
            names.VOLUME_PATH_ANNOTATION: path,
            names.ACCOUNT_ANNOTATION: account,
        }
        holder = kinds.VOLUME_CLAIM.reference(name, claim["metadata"]["uid"])
        body = {
            "metadata": {
                "name": volume.name,
                "annotations": notes,
                "finalizers": [names.FINALIZER],
            },
            "spec": {
                "accessModes": spec["accessModes"],
                "capacity": {"storage": spec["resources"]["requests"]["storage"]},
                "claimRef": holder | {"namespace": namespace},
                "storageClassName": _class_of(claim),
                "persistentVolumeReclaimPolicy": storage["reclaimPolicy"],
                "nodeAffinity": {"required": {"nodeSelectorTerms": _nodes_that_have(bridge)}},
                **_source(path, policy, storage),
            },
        }
        with contextlib.suppress(Conflict):
            await self._api.create(kinds.PERSISTENT_VOLUME, body)

    def _bridge_for(self, claim: Json, parameters: Json) -> Key:
        if unknown := parameters.keys() - {"bridge"}:
            raise Problem("", f"Its class may have the parameter bridge, but not {min(unknown)}.")
        if named := parameters.get("bridge"):
            namespace, _, name = named.rpartition("/")
            if self._bridges.get(key := Key(namespace or "default", name)) is None:
                raise Problem("", f"Its class names SlurmBridge {key}, which does not exist.")
            return key
        node = self._placements.nodes.get(Key("", _notes(claim).get(_SELECTED, "")))
        if node and (bridge := virtual.bridge_of(node)):
            return bridge
        usual = [x for x in self._bridges.all() if not x["spec"].get("onlyWhenSelected")]
        if len(usual := usual or list(self._bridges.all())) != 1:
            remedy = "Give its class the parameter bridge, as NAMESPACE/NAME."
            raise Problem("", f"There are {len(usual)} Slurm clusters to choose from. {remedy}")
        return Key.of(usual[0])

    async def _reclaim(self, key: Key) -> float | None:
        volume = self._volumes.get(key)
        if not volume or volume.get("status", {}).get("phase") in (None, "Pending", "Bound"):
            return None
        metadata, notes = volume["metadata"], _notes(volume)
        bridge = Key(*notes[names.VOLUME_BRIDGE_ANNOTATION].split("/"))
        retained = volume["spec"]["persistentVolumeReclaimPolicy"] != "Delete"
        over = "deletionTimestamp" in metadata or (
            volume["status"]["phase"] == "Released" and not retained
        )
        if not over or not self._placements.shard.has(bridge):
            return None
        try:
            if not retained:
                self._placements.policy(bridge)
                request = pb.Volume(name=key.name, account=notes[names.ACCOUNT_ANNOTATION])
                request.parent = notes[names.VOLUME_PARENT_ANNOTATION]
                await self._placements.link(bridge).client.remove_volume(request)
        except _ERRORS as error:
            return await self._fail(kinds.PERSISTENT_VOLUME, volume, "VolumeFailedDelete", error)
        self._told.pop(metadata["uid"], None)
        await self._api.delete(kinds.PERSISTENT_VOLUME, key, uid=metadata["uid"])
        done = {"uid": metadata["uid"], "$deleteFromPrimitiveList/finalizers": [names.FINALIZER]}
        with contextlib.suppress(NotFound):
            await self._api.patch(kinds.PERSISTENT_VOLUME, key, {"metadata": done}, strategic=True)
        return None

    async def _fail(self, kind: Kind, body: Json, reason: str, error: Exception) -> float:
        if not (message := str(error)) or isinstance(error, Busy):
            return 1
        if self._told.get(body["metadata"]["uid"]) != message:
            self._told[body["metadata"]["uid"]] = message
            await events.post(self._api, kind, body["metadata"], reason, message, warning=True)
        return _RETRY_SECONDS


def _source(path: str, policy: PodPolicy, storage: Json) -> Json:
    """How a kubelet mounts it."""
    exports = [x for x in policy.shared_paths if x.nfs and shared_paths.contains(x.path, path)]
    if rule := max(exports, key=lambda rule: len(rule.path), default=None):
        server, _, export = str(rule.nfs).partition(":/")
        below = posixpath.join("/", export, posixpath.relpath(path, rule.path))
        return {
            "nfs": {"server": server, "path": below},
            "mountOptions": storage.get("mountOptions"),
        }
    # The type keeps a node that lacks the file system from writing to its own disk.
    return {"hostPath": {"path": path, "type": "Directory"}}


def _nodes_that_have(bridge: Key) -> list[Json]:
    labels = {names.BRIDGE_LABEL: bridge.name, names.BRIDGE_NAMESPACE_LABEL: bridge.namespace}
    its = [{"key": key, "operator": "In", "values": [value]} for key, value in labels.items()]
    real = [{"key": names.NODE_ROLE_LABEL, "operator": "DoesNotExist"}]
    return [{"matchExpressions": its}, {"matchExpressions": real}]


def _notes(body: Json) -> dict[str, str]:
    return dict(body["metadata"].get("annotations", {}))


def _waits(claim: Json) -> bool:
    settled = claim["spec"].get("volumeName") or "deletionTimestamp" in claim["metadata"]
    return _notes(claim).get(_WANTED) == names.PROVISIONER and not settled


def _ours(volume: Json) -> bool:
    return _notes(volume).get(_MADE_BY) == names.PROVISIONER


def _name_for(claim: Json) -> str:
    return f"pvc-{claim['metadata']['uid']}"


def _class_of(claim: Json) -> str:
    old = _notes(claim).get("volume.beta.kubernetes.io/storage-class")
    return old or str(claim["spec"]["storageClassName"])

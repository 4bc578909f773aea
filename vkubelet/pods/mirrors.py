"""Shows Slurm's own jobs as pods. Nothing here, and nothing done to such a pod, changes a job."""

import contextlib
import re

from sluice.core import clock, names
from sluice.core.control.reconciling import Waiting, intent
from sluice.core.control.runtime import Runtime
from sluice.core.kube import events
from sluice.core.kube.client import ApiError, NotFound, merge_patch
from sluice.core.resources import kinds
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.kinds import Json, Key
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol.client import BridgeError
from vkubelet.bridges.placements import Placements
from vkubelet.nodes import virtual
from vkubelet.pods import statuses

_PERIOD_SECONDS, _REFUSED_SECONDS = 3.0, 60.0
_CONTAINER = {"name": "job", "image": "slurm-job"}
_AMOUNT = re.compile(r"(?:^|,)(cpu|mem)=(\d+(?:\.\d+)?)([KMGTP]?)(?=,|$)")


class MirrorReconciler:
    def __init__(self, runtime: Runtime, placements: Placements) -> None:
        self._api, self._placements = runtime.api, placements
        self._bridges = runtime.store(SlurmBridge.KIND)
        queue = runtime.queue("Mirror", self._reconcile)
        runtime.watch(SlurmBridge.KIND, queue, lambda body: [Key.of(body)], intent)

    async def _reconcile(self, key: Key) -> float | None:
        if not self._placements.shard.has(key):
            return None
        bridge = self._bridges.get(key)
        if bridge is None or "mirror" not in bridge["spec"]:
            await self._sync(key, [])
            return None
        try:
            listed = await self._placements.link(key).client.list_jobs()
            wanted = [manifest(key, bridge["spec"]["mirror"]["namespace"], j) for j in listed.jobs]
            # A pod on a Node that does not exist would only be collected again.
            nodes = self._placements.nodes
            await self._sync(key, [p for p in wanted if nodes.get(Key("", p["spec"]["nodeName"]))])
        except (Waiting, BridgeError):
            pass  # The mirrors stay as they are, and the SlurmBridge tells of the outage.
        except ApiError as error:
            if error.status not in (403, 404, 422):
                raise
            message = f"Cannot mirror jobs: {error}. Check spec.mirror.namespace and its policies."
            kind, metadata = SlurmBridge.KIND, bridge["metadata"]
            await events.post(self._api, kind, metadata, "MirrorRefused", message, warning=True)
            return _REFUSED_SECONDS
        return _PERIOD_SECONDS

    async def _sync(self, bridge: Key, wanted: list[Json]) -> None:
        by_key = {Key.of(pod): pod for pod in wanted}
        ours = [
            p for p in self._placements.pods.all() if is_one(p) and virtual.bridge_of(p) == bridge
        ]
        for pod in ours:
            new = by_key.pop(Key.of(pod), None)
            # A pod cannot come back from its end, but a requeued job does.
            if new is None or (_has_ended(pod) and not _has_ended(new)):
                await self._api.delete(
                    kinds.POD, Key.of(pod), uid=pod["metadata"]["uid"], grace_seconds=0
                )
            else:
                await self._update(pod, new)
        for key, new in by_key.items():
            if not _has_ended(new) and self._placements.pods.get(key) is None:
                await self._update(await self._api.create(kinds.POD, new), new)

    async def _update(self, pod: Json, new: Json) -> None:
        old = {
            "metadata": {"annotations": pod["metadata"].get("annotations", {})},
            "status": pod["status"],
        }
        annotations = old["metadata"]["annotations"] | new["metadata"]["annotations"]
        status = {name: value for name, value in (pod["status"] | new["status"]).items() if value}
        if patch := merge_patch(old, {"metadata": {"annotations": annotations}, "status": status}):
            with contextlib.suppress(NotFound):
                await self._api.patch(kinds.POD, Key.of(pod), patch, subresource="status")


def is_one(pod: Json) -> bool:
    return (
        names.MIRROR_LABEL in pod["metadata"].get("labels", {})
        and "runtimeClassName" not in pod["spec"]
    )


def manifest(bridge: Key, namespace: str, listed: pb.ListedJob) -> Json:
    facts = {"name": listed.name, "user": listed.user, "state": listed.job.state}
    facts |= {"partition": listed.partition, "nodes": listed.nodes, "resources": listed.resources}
    annotations = {names.MIRROR_ANNOTATION_PREFIX + name: text for name, text in facts.items()}
    requests = {
        "cpu" if name == "cpu" else "memory": amount + ("" if name == "cpu" else f"{unit or 'M'}i")
        for name, amount, unit in _AMOUNT.findall(listed.resources)
    }
    return {
        "metadata": {
            "namespace": namespace,
            "name": f"{bridge.name}-job-{virtual.dns_label(listed.job.id.replace('_', '-'))}",
            "labels": {
                names.MIRROR_LABEL: virtual.label_value(listed.user),
                names.BRIDGE_LABEL: bridge.name,
                names.BRIDGE_NAMESPACE_LABEL: bridge.namespace,
            },
            "annotations": {
                names.MIRROR_POD_ANNOTATION: "slurm",
                names.JOB_ID_ANNOTATION: listed.job.id,
                **annotations,
            },
        },
        "spec": {
            "nodeName": virtual.node_name(bridge, names.PARTITION_ROLE, listed.partition),
            "containers": [_CONTAINER | {"resources": {"requests": requests}}],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "tolerations": [{"operator": "Exists"}],
        },
        "status": _status(listed),
    }


def _status(listed: pb.ListedJob) -> Json:
    job = listed.job
    reason = job.state.title().replace("_", "")
    why = "" if job.reason in ("", "None") else f" ({job.reason})"
    where = f" on {listed.nodes}" if listed.nodes else ""
    ending = "Succeeded" if job.state == "COMPLETED" else "Failed"
    phase = ending if job.ended else "Pending" if job.state == "PENDING" else "Running"
    has_started = job.starts_at and phase != "Pending"
    return {
        "phase": phase,
        # kubectl shows this as the status.
        "reason": reason,
        "message": f"Slurm job {job.id} of {listed.user} is {job.state}{why}{where}.",
        "startTime": clock.format_time(job.starts_at) if has_started else None,
    }


def _has_ended(pod: Json) -> bool:
    return pod["status"]["phase"] in statuses.ENDED_PHASES

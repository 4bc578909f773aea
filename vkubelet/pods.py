"""Reconciles the pods on virtual Nodes, and cancels the jobs of pods that are gone."""

import logging

from sluice import clock, names
from sluice.control.queueing import WorkQueue
from sluice.control.reconciling import Problem, Waiting, intent
from sluice.control.runtime import Runtime
from sluice.kube import events
from sluice.kube.client import NotFound
from sluice.resources import kinds
from sluice.resources.bridges import PodPolicy, SlurmBridge
from sluice.resources.kinds import Json, Key
from slurm_bridge.client import BridgeError, Refused
from slurm_bridge.v1 import bridge_pb2 as pb
from vkubelet import conditions, nodes, statuses, translation
from vkubelet.links import Link

_RETRY_SECONDS = 2.0
_ORPHAN_GRACE_SECONDS = 2
log = logging.getLogger(__name__)


class PodReconciler:
    def __init__(self, runtime: Runtime, links: dict[Key, Link]) -> None:
        self._api = runtime.api
        self._links = links
        self._pods = runtime.store(kinds.POD)
        self._nodes = runtime.store(kinds.NODE)
        self._bridges = runtime.store(SlurmBridge.KIND)
        self._queue = runtime.queue("Pod", self._reconcile)
        self._orphans: WorkQueue[tuple[Link, str]] = runtime.queue("Job", self._reap)
        runtime.watch(kinds.POD, self._queue, lambda pod: [Key.of(pod)], _what_matters)
        self._pods.subscribe(self._pod_changed)

    def record_changed(self, link: Link, record: pb.Pod) -> None:
        key = Key(record.namespace, record.name)
        pod = self._pods.get(key)
        if pod and pod["metadata"]["uid"] == record.uid:
            self._queue.add(key)
        else:
            self._orphans.add((link, record.uid))

    def _pod_changed(self, old: Json | None, new: Json | None) -> None:
        uid = old["metadata"]["uid"] if old else None
        if uid and (new is None or new["metadata"]["uid"] != uid):
            for link in self._links.values():
                if uid in link.pods:
                    self._orphans.add((link, uid))

    async def _reconcile(self, key: Key) -> float | None:
        pod = self._pods.get(key)
        node = self._nodes.get(Key("", pod["spec"].get("nodeName", ""))) if pod else None
        bridge = nodes.bridge_of(node) if node else None
        if pod is None or node is None or bridge is None:
            return None
        try:
            if pod["metadata"].get("deletionTimestamp"):
                await self._terminate(pod, node, bridge)
            elif pod["status"]["phase"] not in statuses.ENDED_PHASES:
                await self._run(pod, node, bridge)
        except Problem as problem:
            await self._publish(pod, statuses.refusal(problem.reason, problem.message))
        except Waiting as wait:
            await self._report_wait(pod, wait)
            return wait.retry
        except BridgeError as error:
            message = f"{error}. Sluice keeps trying; see SlurmBridge {bridge}."
            await self._report_wait(pod, Waiting("SlurmUnreachable", message))
            return _RETRY_SECONDS
        return None

    async def _run(self, pod: Json, node: Json, bridge: Key) -> None:
        partition = _partition_for(pod, node)
        link = self._link(bridge)
        record = link.pods.get(pod["metadata"]["uid"])
        if record is None or not record.HasField("job"):
            record = await self._submit(pod, partition, link)
        await self._publish(pod, statuses.compute(pod, record), record.job.id)

    async def _submit(self, pod: Json, partition: str, link: Link) -> pb.Pod:
        uid = pod["metadata"]["uid"]
        if statuses.was_submitted(pod):
            request, refused = pb.SubmitRequest(uid=uid, must_exist=True), "JobLost"
        else:
            request, refused = self._request(pod, partition, link), "SubmitRefused"
        try:
            record = await link.client.submit(request)
        except Refused as error:
            raise Problem(refused, str(error)) from None
        # The stream may already have brought something newer.
        if uid not in link.pods or not link.pods[uid].HasField("job"):
            link.pods[uid] = record
        return link.pods[uid]

    def _request(self, pod: Json, partition: str, link: Link) -> pb.SubmitRequest:
        bridge, namespace = self._bridges.get(link.key), pod["metadata"]["namespace"]
        if bridge is None or bridge["metadata"].get("deletionTimestamp"):
            raise Problem("BridgeDeleted", f"SlurmBridge {link.key} is being deleted.")
        policy = PodPolicy.model_validate(bridge["spec"].get("pods", {}))
        account = policy.account_of(namespace)
        if account is None:
            remedy = f"Ask the admin to add it to spec.pods.accounts of {link.key}."
            raise Problem("NamespaceNotMapped", f"Namespace {namespace} has no account. {remedy}")
        try:
            request = translation.translate(pod)
        except translation.Unsupported as error:
            raise Problem("UnsupportedField", str(error)) from None
        request.owner, request.bridge_address = link.owner, link.client.host
        request.account, request.spool_dir = account, policy.spool_dir or ""
        request.partition = partition
        return request

    async def _terminate(self, pod: Json, node: Json, bridge: Key) -> None:
        metadata = pod["metadata"]
        if _could_have_job(pod, node):
            link = self._link(bridge)
            record = link.pods.get(metadata["uid"])
            if record and record.job.ended and pod["status"]["phase"] not in statuses.ENDED_PHASES:
                await self._publish(pod, statuses.compute(pod, record), record.job.id)
            elif record and not record.job.ended:
                await _cancel(link, record.uid, metadata.get("deletionGracePeriodSeconds", 0))
                return
        # Once the pod is gone, its record is an orphan, and is forgotten as one.
        await self._api.delete(kinds.POD, Key.of(pod), uid=metadata["uid"], grace_seconds=0)

    async def _reap(self, orphan: tuple[Link, str]) -> float | None:
        link, uid = orphan
        record = link.pods.get(uid)
        if record is None or self._links.get(link.key) is not link:
            return None
        # Only the API server's own word is enough to cancel a job on.
        pod = await self._api.find(kinds.POD, Key(record.namespace, record.name))
        if pod and pod["metadata"]["uid"] == uid:
            return None
        try:
            if record.job.ended:
                await link.client.forget(uid)
            else:
                await _cancel(link, uid, _ORPHAN_GRACE_SECONDS)
        except BridgeError as error:
            log.warning("Job %s of a deleted pod: %s", record.job.id, error)
            return _RETRY_SECONDS
        return None

    def _link(self, bridge: Key) -> Link:
        link = self._links.get(bridge)
        if link is None or link.connected is None:
            raise Waiting("Connecting", "", retry=0.2)
        if not link.connected:
            raise BridgeError(link.outage)
        return link

    async def _report_wait(self, pod: Json, wait: Waiting) -> None:
        # A pod that has a job keeps its last known status; its Node tells of the outage.
        if not wait.message or statuses.was_submitted(pod):
            return
        if await self._publish(pod, statuses.waiting(wait.reason, wait.message)):
            await self._event(pod, wait.reason, wait.message, warning=True)

    async def _publish(self, pod: Json, status: Json, job_id: str = "") -> bool:
        """Write what differs, and return whether anything did."""
        old = pod["status"]
        patch = {k: v for k, v in status.items() if k != "conditions" and (v or None) != old.get(k)}
        if changed := conditions.changed(old.get("conditions", []), status["conditions"]):
            patch["conditions"] = changed
        if not patch:
            return False
        metadata: Json = {"uid": pod["metadata"]["uid"]}
        if job_id:
            patch["startTime"] = old.get("startTime") or clock.now()
            metadata["annotations"] = {names.JOB_ID_ANNOTATION: job_id}
        body = {"metadata": metadata, "status": patch}
        try:
            await self._api.patch(
                kinds.POD, Key.of(pod), body, subresource="status", strategic=True
            )
        except NotFound:
            return False
        if job_id and not statuses.was_submitted(pod):
            await self._event(pod, "Submitted", _submitted_note(pod, job_id))
        expected = "deletionTimestamp" in pod["metadata"]
        if patch.get("phase") == "Failed" and status["reason"] and not expected:
            await self._event(pod, status["reason"], status["message"], warning=True)
        return True

    async def _event(self, pod: Json, reason: str, message: str, *, warning: bool = False) -> None:
        await events.post(self._api, kinds.POD, pod["metadata"], reason, message, warning=warning)


async def _cancel(link: Link, uid: str, grace_seconds: int) -> None:
    if uid not in link.cancelled:
        await link.client.cancel(uid, grace_seconds)
        link.cancelled.add(uid)


def _could_have_job(pod: Json, node: Json) -> bool:
    owners = {owner["kind"] for owner in pod["metadata"].get("ownerReferences", [])}
    opted_in = pod["spec"].get("runtimeClassName") == names.RUNTIME_CLASS
    return opted_in and "DaemonSet" not in owners and nodes.partition_of(node) is not None


def _partition_for(pod: Json, node: Json) -> str:
    # Left Pending, not failed: its controller would only make another, for ever.
    if not _could_have_job(pod, node):
        raise Waiting(
            "NotASlurmPod",
            "Only pods with runtimeClassName: slurm run here, on a partition's Node, and no "
            f"DaemonSet's. Keep this pod off Nodes with the label {names.NODE_ROLE_LABEL}.",
        )
    return nodes.partition_of(node) or ""


def _submitted_note(pod: Json, job_id: str) -> str:
    token = " Its service account token is not mounted." if translation.expects_token(pod) else ""
    return f"The pod is Slurm job {job_id}. It has no cluster DNS or Service variables.{token}"


def _what_matters(pod: Json) -> list[object]:
    # Ready too: the node controller clears it while the virtual kubelet is away.
    ready = [c["status"] for c in pod["status"].get("conditions", []) if c["type"] == "Ready"]
    ending = pod["metadata"].get("deletionGracePeriodSeconds")
    return [*intent(pod), pod["spec"].get("nodeName"), ending, ready]

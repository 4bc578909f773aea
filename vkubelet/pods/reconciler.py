"""Reconciles the pods on virtual Nodes: submits each once, follows it, and stops it."""

from sluice.core.control.reconciling import Problem, Waiting, intent
from sluice.core.control.runtime import Runtime
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol.client import BridgeError, Busy, Refused
from vkubelet.bridges.links import Link
from vkubelet.bridges.placements import Placements
from vkubelet.mapping import jobs
from vkubelet.nodes import virtual
from vkubelet.pods import gathering, holds, mirrors, refusals, statuses, strays, submissions
from vkubelet.pods.leftovers import Leftovers
from vkubelet.pods.orphans import Reaper
from vkubelet.pods.owners import Owners, controller_of
from vkubelet.pods.publishing import Publisher
from vkubelet.pods.quotas import require_counted
from vkubelet.pods.reports import Report
from vkubelet.pods.revisions import Reviser
from vkubelet.pods.sources import Sources
from vkubelet.translation import workloads
from vkubelet.translation.inputs import Refusal

_HELD_SECONDS = 30.0


class PodReconciler:
    def __init__(self, runtime: Runtime, placements: Placements) -> None:
        self._api = runtime.api
        self._placements = placements
        self.sources = Sources(runtime, self._source_changed)
        self._owners = Owners(runtime.api)
        self._publisher = Publisher(runtime)
        self._reviser = Reviser(runtime, placements, self.sources, self._publisher)
        self._reaper = Reaper(runtime, placements.links)
        self._queue = runtime.queue("Pod", self._reconcile)
        self._gatherer = gathering.Gatherer(runtime, placements, self._queue.add)
        self._refusals = refusals.Refusals(runtime, self._queue.add)
        self._leftovers = Leftovers(runtime, placements)
        self._strays = strays.Strays(runtime, placements, self._publisher)
        runtime.watch(kinds.POD, self._queue, lambda pod: [Key.of(pod)], _what_matters)
        runtime.watch(kinds.NODE, self._queue, self._pods_on, lambda node: node["metadata"]["uid"])
        placements.pods.subscribe(self._pod_changed)
        placements.on_handover(self._queue)
        placements.on_handover(self._reviser.queue)

    def record_changed(self, link: Link, record: pb.Pod) -> None:
        key = Key(record.namespace, record.name)
        pod = self._placements.pods.get(key)
        if pod and pod["metadata"]["uid"] == record.uid:
            self._queue.add(key)
        else:
            self._reaper.queue.add((link, record.uid))

    def _pods_on(self, node: Json) -> list[Key]:
        """A Node that someone has deleted is made again, and its pods may have news by then."""
        pods = self._placements.pods.all() if virtual.partition_of(node) else []
        return [Key.of(pod) for pod in pods if pod["spec"].get("nodeName") == Key.of(node).name]

    def _source_changed(self, pod: Key) -> None:
        self._queue.add(pod)
        self._reviser.queue.add(pod)

    def _pod_changed(self, old: Json | None, new: Json | None) -> None:
        if old is None or statuses.goes_on(old, new):
            return
        uid = old["metadata"]["uid"]
        self._gatherer.release(uid)
        self._reviser.release(uid)
        self._publisher.release(uid)
        if new is None or new["metadata"]["uid"] != uid:
            self._reaper.pod_gone(uid)

    async def _reconcile(self, key: Key) -> float | None:
        if (found := self._placements.find(key)) is None:
            return None
        pod, node, bridge = found
        try:
            if pod["metadata"].get("deletionTimestamp"):
                await self._terminate(pod, node, bridge)
            elif pod["status"]["phase"] not in statuses.ENDED_PHASES and not mirrors.is_one(pod):
                await self._run(pod, node, bridge)
        except (Problem, Refusal) as problem:
            return await self._refuse(pod, problem.reason, str(problem))
        except Waiting as wait:
            await self._report_wait(pod, wait)
            return wait.retry
        except BridgeError as error:
            outage = submissions.unreachable(error, bridge)
            await self._report_wait(pod, outage)
            return outage.retry
        return None

    async def _run(self, pod: Json, node: Json, bridge: Key) -> None:
        if strays.is_one(pod, node):
            await self._strays.show(pod, node)
            return
        link = self._placements.link(bridge)
        record = link.pods.get(pod["metadata"]["uid"])
        if self._leftovers.takes(pod, link) and not (record and record.report):
            # Its status stays, as it is about to be deleted.
            self._gatherer.release(pod["metadata"]["uid"])
            return
        if record is None or not record.HasField("job"):
            record = await self._submit(pod, node, link)
        if delay := await self._show(pod, record):
            raise Waiting("PutOff", "", retry=delay)

    async def _refuse(self, pod: Json, reason: str, message: str) -> float | None:
        # A lost job, or a gang that has lost a pod, is an outcome that the controller must hear.
        outcome = statuses.was_submitted(pod) or reason == gathering.INCOMPLETE
        if outcome or not controller_of(pod):
            await self._publisher.status(pod, statuses.refusal(reason, message))
            return None
        self._gatherer.release(pod["metadata"]["uid"])
        await self._report_wait(pod, Problem(reason, message))
        return self._refusals.note(pod)

    async def _show(self, pod: Json, record: pb.Pod) -> float:
        report = Report.of(record)
        # A bridge that has just started has not read the journal yet.
        if report.containers or report.outcome or record.job.ended or not refusals.has_run(pod):
            status = statuses.compute(pod, record, report)
            self._publisher.adopt(pod, status, report.events)
            self._publisher.events(pod, report.events)
            return await self._publisher.status(pod, status, record.job.id)
        return 0

    async def _submit(self, pod: Json, node: Json, link: Link) -> pb.Pod:
        uid = pod["metadata"]["uid"]
        if statuses.was_submitted(pod):
            request, member = pb.SubmitRequest(uid=uid, must_exist=True), None
        else:
            self._gatherer.hold(uid)
            self._refusals.hold(pod)
            request, member = await self._request(pod, node, link)
        try:
            submissions.note(link, await link.client.submit(request))
        except (Refused, Busy) as error:
            refused = "JobLost" if request.must_exist else "SubmitRefused"
            raise submissions.explained(error, refused) from None
        self._reviser.sent(pod, request.workload)
        if member and not link.pods[uid].HasField("job"):
            if statuses.goes_on(pod, self._placements.pods.get(member.pod)):
                self._gatherer.add(member)
                self._gatherer.hold(uid)
            raise Waiting("Gone", "")
        return link.pods[uid]

    async def _request(
        self, pod: Json, node: Json, link: Link
    ) -> tuple[pb.SubmitRequest, gathering.Member | None]:
        policy = self._placements.policy(link.key, for_new_pod=True)
        namespace = pod["metadata"]["namespace"]
        account = policy.account_of(namespace)
        if account is None:
            remedy = f"Ask the admin to add it to spec.pods.accounts of {link.key}."
            raise Problem("NamespaceNotMapped", f"Namespace {namespace} has no account. {remedy}")
        workloads.check(pod, policy)
        partition = virtual.partition_of(node) or ""
        place = jobs.Place(node, partition, link.gpu_types(partition))
        owners = await self._owners.of(pod)
        job = jobs.plan(pod, owners, policy, place)
        for warning in job.warnings:
            self._publisher.warn(pod, "OptionIgnored", warning)
        translation = await self._reviser.translate(pod, policy)
        if translation.refusals:
            raise translation.refusals[0]
        for name in translation.useless_pull_secrets:
            message = f"Pull Secret {name} is missing, or has no login in valid Docker JSON."
            self._publisher.warn(pod, "FailedToRetrieveImagePullSecret", message)
        # With a record, an sbatch may have gone through, and only Submit finds out.
        tried = pod["metadata"]["uid"] in link.pods
        if not tried:
            await require_counted(self._api, namespace, job.uncounted)
        if not tried and (held := holds.report(pod, translation.workload)):
            await self._hold(pod, held)
        request = workloads.request(pod, translation.encode())
        request.owner, request.bridge_address = link.owner, link.client.host
        request.account, request.spool_dir = account, policy.spool_dir or ""
        request.partition = partition
        request.stamp = self._reviser.stamp(request.uid, request.workload)
        request.options.update(job.options)
        alone = self._gatherer.goes_alone(request.uid)
        member = None if alone else gathering.member(pod, owners, job, link.key)
        request.stage = member is not None
        return request, member

    async def _hold(self, pod: Json, held: Report) -> None:
        status = statuses.without_job(pod, held)
        status["conditions"] += statuses.waiting("Held", held.events[0].message)["conditions"]
        self._publisher.events(pod, held.events)
        await self._publisher.status(pod, status)
        raise Waiting("Held", "", retry=min(holds.seconds_left(pod, held), _HELD_SECONDS))

    async def _terminate(self, pod: Json, node: Json, bridge: Key) -> None:
        metadata = pod["metadata"]
        self._gatherer.release(metadata["uid"])
        if not strays.is_one(pod, node):
            link = self._placements.link(bridge)
            record = link.pods.get(metadata["uid"])
            if record and not record.job.ended:
                await link.cancel(record.uid, metadata.get("deletionGracePeriodSeconds", 0))
            if pod["status"]["phase"] not in statuses.ENDED_PHASES:
                if record is None or (record.job.ended and not (record.job.id or record.report)):
                    # A Job's controller waits for a last phase before it makes another pod.
                    await self._publisher.status(pod, statuses.refusal("", ""))
                elif record.HasField("job"):
                    await self._show(pod, record)
            if record and not record.job.ended:
                return
        # Once the pod is gone, its record is an orphan, and is forgotten as one.
        await self._api.delete(kinds.POD, Key.of(pod), uid=metadata["uid"], grace_seconds=0)

    async def _report_wait(self, pod: Json, wait: Waiting) -> None:
        # A pod that has a job keeps its last known status; its Node tells of the outage.
        if wait.message and not statuses.was_submitted(pod):
            self._publisher.warn(pod, wait.reason, wait.message)
            # kubectl shows the reason in place of Pending.
            shown = {"reason": wait.reason, "message": wait.message}
            shown = shown if isinstance(wait, Problem) else dict.fromkeys(shown, "")
            await self._publisher.status(pod, shown | statuses.waiting(wait.reason, wait.message))


def _what_matters(pod: Json) -> list[object]:
    ending = pod["metadata"].get("deletionGracePeriodSeconds")
    return [*intent(pod), pod["spec"].get("nodeName"), ending, statuses.readiness_inputs(pod)]

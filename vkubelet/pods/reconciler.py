"""Reconciles the pods on virtual Nodes: submits each once, follows it, and stops it."""

import contextlib
import time

from sluice.core import names
from sluice.core.control.reconciling import intent
from sluice.core.control.runtime import Runtime
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol.client import Busy, Refused
from slurm_bridge.runner import shapes
from vkubelet.admission import people
from vkubelet.bridges.links import Link
from vkubelet.bridges.placements import Placements
from vkubelet.mapping import dependencies, jobs, quotas
from vkubelet.network.plans import Network
from vkubelet.nodes import virtual
from vkubelet.pods import (
    earlier_jobs,
    gathering,
    groups,
    holds,
    mirrors,
    outcomes,
    pulls,
    refusals,
    revisions,
    statuses,
    strays,
)
from vkubelet.pods.leftovers import Leftovers
from vkubelet.pods.memories import Memories, Memory
from vkubelet.pods.networking import Networking
from vkubelet.pods.orphans import Reaper
from vkubelet.pods.outcomes import Done, Outcome, Refuse, Wait
from vkubelet.pods.owners import Owners, controller_of
from vkubelet.pods.ports import Ports
from vkubelet.pods.publishing import Publisher
from vkubelet.pods.queueing import Herald
from vkubelet.pods.reports import Event, Report
from vkubelet.pods.sources import Sources
from vkubelet.pods.unplaced import Unplaced
from vkubelet.translation import workloads

_HELD_SECONDS = 30.0


class PodReconciler:
    def __init__(
        self, runtime: Runtime, placements: Placements, network: Network | None = None
    ) -> None:
        self._api = runtime.api
        self._placements = placements
        self._memories = memories = Memories(placements.pods)
        self.sources = Sources(runtime, memories, self._source_changed)
        self._owners = Owners(runtime.api)
        self._publisher = Publisher(runtime, memories)
        self._herald = Herald(runtime, memories, self._publisher)
        Unplaced(runtime, placements, self._publisher)
        self._networking = Networking(network, placements)
        self._reviser = revisions.Reviser(
            runtime, placements, memories, self.sources, self._publisher, self._networking
        )
        if network:
            network.on_change = self._reviser.queue.add
        self._ports = Ports(runtime, placements)
        self._reaper = Reaper(runtime, placements.links)
        self._queue = runtime.queue("Pod", self._reconcile)
        self._pulls = pulls.Pulls(runtime, self._queue.add)
        self._gatherer = gathering.Gatherer(runtime, placements, memories, self._queue.add)
        self._refusals = refusals.Refusals(runtime, memories, self._queue.add)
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
        pods = self._placements.pods.all() if virtual.partition_of(node) is not None else []
        return [Key.of(pod) for pod in pods if pod["spec"].get("nodeName") == Key.of(node).name]

    def _source_changed(self, pod: Key) -> None:
        self._queue.add(pod)
        self._reviser.queue.add(pod)

    def _pod_changed(self, old: Json | None, new: Json | None) -> None:
        if old and (new is None or new["metadata"]["uid"] != old["metadata"]["uid"]):
            self._reaper.pod_gone(old["metadata"]["uid"])

    async def _reconcile(self, key: Key) -> float | None:
        if (found := self._placements.find(key)) is None:
            return None
        pod, node, bridge = found
        try:
            outcome = await self._step(pod, node, bridge)
        except outcomes.ERRORS as error:
            outcome = outcomes.of_error(error, bridge)
        if isinstance(outcome, Refuse):
            return await self._refuse(pod, outcome)
        if isinstance(outcome, Wait):
            await self._explain(pod, outcome)
        return outcome.retry

    async def _step(self, pod: Json, node: Json, bridge: Key) -> Outcome:
        if pod["metadata"].get("deletionTimestamp"):
            await self._terminate(pod, node, bridge)
            return Done()
        if pod["status"]["phase"] in statuses.ENDED_PHASES or mirrors.is_one(pod):
            return Done()
        if strays.is_one(pod, node):
            await self._strays.show(pod, node)
            return Done()
        return await self._run(pod, node, self._placements.link(bridge))

    async def _run(self, pod: Json, node: Json, link: Link) -> Outcome:
        memory = self._memories.of(pod)
        record = link.pods.get(memory.uid)
        if self._leftovers.takes(pod, link) and not (record and record.report):
            # Its status stays, as it is about to be deleted.
            self._gatherer.remove(memory)
            return Done()
        if record and record.HasField("job"):
            shown = await self._show(pod, link, record)
            with contextlib.suppress(*outcomes.ERRORS):
                await self._pull_for_runner(pod, memory, node, link, record)
            return shown
        if statuses.was_submitted(pod):
            request = pb.SubmitRequest(uid=memory.uid, must_exist=True)
            return await self._submit(pod, memory, link, request)
        if obstacle := self._gatherer.obstacle(memory) or self._refusals.obstacle(pod):
            return obstacle
        return await self._start(pod, memory, node, link)

    async def _refuse(self, pod: Json, refusal: Refuse) -> float | None:
        # A lost job, or a gang that has lost a pod, is an end that the controller must hear of.
        final = statuses.was_submitted(pod) or refusal.reason == gathering.INCOMPLETE
        if final or not controller_of(pod):
            await self._publisher.status(pod, statuses.refusal(refusal.reason, refusal.message))
            return None
        self._gatherer.remove(self._memories.of(pod))
        await self._explain(pod, refusal)
        return self._refusals.note(pod)

    async def _show(self, pod: Json, link: Link, record: pb.Pod) -> Done:
        report = Report.of(record)
        # A bridge that has just started has not read the journal yet.
        if report.containers or report.outcome or record.job.ended or not refusals.has_run(pod):
            address = self._networking.address_of(pod, link, record, report)
            status = statuses.compute(pod, record, report, address)
            self._publisher.adopt(pod, status, report.events)
            self._publisher.events(pod, report.events)
            self._herald.note(pod, record)
            if put_off := await self._publisher.status(pod, status, record.job.id):
                return Done(retry=put_off)
        return Done()

    async def _pull_for_runner(
        self, pod: Json, memory: Memory, node: Json, link: Link, record: pb.Pod
    ) -> None:
        """Its node may have no way to the registry, but its next try looks in the cache first."""
        if record.job.ended or not pulls.has_failed_in(record):
            memory.pull_failed_at = None
            return
        memory.pull_failed_at = memory.pull_failed_at or time.time()
        policy = self._placements.policy(link.key)
        job = jobs.plan(pod, await self._owners.of(pod), policy, _place(node, link))
        workload = (await self._reviser.translate(pod, policy)).workload.copy()
        workload["createdAt"] = memory.pull_failed_at
        wish = pulls.request_for(policy, record.account, job)
        await self._pulls.news(memory, link, workload, wish, _machines(job, link))

    async def _start(self, pod: Json, memory: Memory, node: Json, link: Link) -> Outcome:
        policy = self._placements.policy(link.key, for_new_pod=True)
        namespace = pod["metadata"]["namespace"]
        account = await people.account_for(self._api, policy, namespace, pod)
        workloads.check(pod, policy)
        place = _place(node, link)
        owners = await self._owners.of(pod)
        job = jobs.plan(pod, owners, policy, place)
        for warning in job.warnings:
            self._publisher.warn(pod, "OptionIgnored", warning)
        own = bool(self._networking.assign(pod, policy, gang=job.gang is not None))
        translation = await self._reviser.translate(pod, policy)
        if translation.refusals:
            return outcomes.of_error(translation.refusals[0], link.key)
        for name in translation.useless_pull_secrets:
            message = f"Pull Secret {name} is missing, or has no login in valid Docker JSON."
            self._publisher.warn(pod, "FailedToRetrieveImagePullSecret", message)
        # With a record, an sbatch may have gone through, and only Submit finds out.
        tried = memory.uid in link.pods
        if not tried:
            await quotas.require_counted(self._api.items, namespace, job.uncounted)
            wish, machines = pulls.request_for(policy, account, job), _machines(job, link)
            news = await self._pulls.news(memory, link, translation.workload, wish, machines)
            if outcome := await self._await_inputs(pod, translation.workload, news):
                return outcome
        request = workloads.request(pod, translation.encode())
        request.owner, request.bridge_address = link.owner, link.client.host
        request.account, request.spool_dir = account, policy.spool_dir or ""
        request.partition = place.partition
        request.stamp = revisions.stamp_of(memory, request.workload)
        request.options.update(job.options)
        self._follow_earlier_jobs(request, link)
        request.machines.extend(job.machines)
        with self._ports.claim(pod, link, job, own=own) as apart:
            if apart:
                request.options["exclude"] = ",".join(
                    filter(None, [job.options.get("exclude"), *apart])
                )
            alone = not job.array and (memory.goes_alone or apart is not None)
            member = None if alone else groups.member(pod, owners, job, link.key, account)
            request.stage = member is not None
            return await self._submit(pod, memory, link, request, member)

    def _follow_earlier_jobs(self, request: pb.SubmitRequest, link: Link) -> None:
        def look_up(name: str) -> dependencies.Earlier:
            return earlier_jobs.look_up(name, self._placements.pods.all(request.namespace), link)

        if dependencies.PREFIX in request.options.get("dependency", ""):
            text = dependencies.resolve(request.options.pop("dependency"), look_up)
            request.options.update({"dependency": text} if text else {})

    async def _submit(
        self,
        pod: Json,
        memory: Memory,
        link: Link,
        request: pb.SubmitRequest,
        member: groups.Member | None = None,
    ) -> Outcome:
        try:
            link.note(await link.client.submit(request))
        except (Refused, Busy) as error:
            refused = "JobLost" if request.must_exist else "SubmitRefused"
            return outcomes.of_rejection(error, refused)
        revisions.note_sent(memory, request.workload)
        record = link.pods[memory.uid]
        if member is None or record.HasField("job"):
            return await self._show(pod, link, record)
        if memory.released:
            return Done()
        self._gatherer.add(memory, member)
        return self._gatherer.obstacle(memory) or Done()

    async def _await_inputs(
        self, pod: Json, workload: shapes.Workload, images: list[Event]
    ) -> Outcome | None:
        """None means that the pod is to be submitted."""
        if held := holds.report(pod, workload, images):
            status = statuses.without_job(pod, held)
            status["conditions"] += statuses.waiting("Held", held.events[0].message)["conditions"]
            self._publisher.events(pod, held.events)
            await self._publisher.status(pod, status)
            return Done(retry=min(holds.seconds_left(pod, held), _HELD_SECONDS))
        if pod["metadata"].get("annotations", {}).get(names.PULL_ONLY_ANNOTATION) != "true":
            self._publisher.events(pod, [event for event in images if event.warning])
            return None
        if images:
            return Refuse(images[0].reason, images[0].message)
        await self._publisher.status(pod, statuses.pulled())
        return Done()

    async def _terminate(self, pod: Json, node: Json, bridge: Key) -> None:
        metadata = pod["metadata"]
        self._gatherer.remove(self._memories.of(pod))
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
                    await self._show(pod, link, record)
            if record and not record.job.ended:
                return
        # Once the pod is gone, its record is an orphan, and is forgotten as one.
        await self._api.delete(kinds.POD, Key.of(pod), uid=metadata["uid"], grace_seconds=0)

    async def _explain(self, pod: Json, wait: Wait | Refuse) -> None:
        # A pod that has a job keeps its last known status; its Node tells of the outage.
        if wait.message and not statuses.was_submitted(pod):
            self._publisher.warn(pod, wait.reason, wait.message)
            # kubectl shows the reason in place of Pending.
            shown = {"reason": wait.reason, "message": wait.message}
            shown = shown if isinstance(wait, Refuse) else dict.fromkeys(shown, "")
            await self._publisher.status(pod, shown | statuses.waiting(wait.reason, wait.message))


def _place(node: Json, link: Link) -> jobs.Place:
    partition = virtual.partition_of(node) or ""
    return jobs.Place(node, partition, link.gpu_types(partition), link.unfit)


def _machines(job: jobs.Job, link: Link) -> list[str]:
    machines = link.machines(job.options.get("partition", ""))
    return [name for name in machines if name in job.machines or not job.machines]


def _what_matters(pod: Json) -> list[object]:
    ending = pod["metadata"].get("deletionGracePeriodSeconds")
    return [*intent(pod), pod["spec"].get("nodeName"), ending, statuses.readiness_inputs(pod)]

"""The frame around each kind's reconcile function: pause, finalizer, conditions and status."""

import abc
import asyncio
import contextlib
import time
from collections.abc import Iterator
from typing import ClassVar, Generic, TypeVar

from sluice.core import clock, names
from sluice.core.control.runtime import Runtime
from sluice.core.kube import events
from sluice.core.kube.client import ApiError, Conflict, NotFound, merge_patch
from sluice.core.resources import base, bodies, kinds
from sluice.core.resources.kinds import Json, Key

R = TypeVar("R", bound=base.Resource)

_INTENT_FIELDS = (
    "uid",
    "generation",
    "labels",
    "annotations",
    "ownerReferences",
    "deletionTimestamp",
)
_NEW_SECONDS = 10
_REST_SECONDS_A_PART, _LONGEST_REST_SECONDS = 0.005, 2.0


class Waiting(Exception):
    """Ends a reconcile early and says why. A watch or the `retry` delay starts the next one."""

    def __init__(self, reason: str, message: str, *, retry: float | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message
        self.retry = retry


class Problem(Waiting):
    """A wait that needs a person, so it also posts a warning event."""


class Starting(Waiting):
    """A wait that every new object has, so it is written only if it lasts.

    Cluster API answers each change of a condition with writes of its own.
    """


class Reconciler(abc.ABC, Generic[R]):
    model: type[R]
    # The condition that tells of a wait.
    summary: ClassVar[str] = "Ready"
    uses_finalizer: ClassVar[bool] = True
    concurrency: ClassVar[int] = 64

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.api = runtime.api
        self.kind = self.model.KIND
        self.store = runtime.store(self.kind)
        self.queue = runtime.queue(self.kind.name, self._run, concurrency=self.concurrency)
        self._rested_at: dict[Key, float] = {}
        # Our own status writes must not wake us, or a retry delay would mean nothing.
        runtime.watch(self.kind, self.queue, lambda body: [Key.of(body)], intent)

    @abc.abstractmethod
    async def reconcile(self, resource: R) -> float | None:
        """Move the world towards the spec. Return the seconds until the next look, if any."""

    async def finalize(self, resource: R) -> None:
        """Undo what `reconcile` did. Returning lets the object go."""

    async def while_paused(self, resource: R) -> float | None:
        """It must touch no machine. Return the seconds until the next look, if any."""

    async def forget(self, key: Key) -> None:
        """Drop whatever is held in memory for an object that is gone."""

    def pause_reason(self, resource: R) -> str | None:
        return f"The annotation {resource.paused_by} is set." if resource.paused_by else None

    def manages(self, resource: R) -> bool:
        return self.runtime.scope.covers(resource)

    def rest(self, resource: R, parts: int) -> None:
        """Put off the next reconcile of a whole, so that it takes many parts' changes at once."""
        seconds = min(parts * _REST_SECONDS_A_PART, _LONGEST_REST_SECONDS)
        self._rested_at[resource.key] = time.monotonic() + seconds

    async def update(self, resource: R, patch: Json) -> None:
        """Patch metadata or spec, provided that nobody else has since `resource` was read."""
        patch = bodies.if_unchanged(resource, patch)
        fresh = self.model.model_validate(await self.api.patch(self.kind, resource.key, patch))
        for field in self.model.model_fields.keys() - {"status"}:
            setattr(resource, field, getattr(fresh, field))

    async def event(self, resource: R, reason: str, message: str, *, warning: bool = False) -> None:
        metadata = resource.metadata.to_json()
        await events.post(self.api, self.kind, metadata, reason, message, warning=warning)

    async def report(self, resource: R, type_: str, wait: Waiting) -> None:
        """Make a condition False for this cause. A Problem that is news also gets an event."""
        news = resource.set_condition(type_, False, wait.reason, wait.message)
        if news and isinstance(wait, Problem):
            await self.event(resource, wait.reason, wait.message, warning=True)

    async def show(self, resource: R, wait: Waiting) -> None:
        """Say at once what is waited for, ahead of a slow step."""
        await self.report(resource, self.summary, wait)
        await self.publish(resource)

    async def publish(self, resource: R) -> None:
        """Write the status, if it has changed. Call it before a slow step to show that step."""
        patch = merge_patch(*resource.take_status_change())
        if not patch:
            return
        body = {"metadata": {"uid": resource.metadata.uid}, "status": patch}
        with contextlib.suppress(NotFound):
            written = await self.api.patch(self.kind, resource.key, body, subresource="status")
            fresh = base.Metadata.model_validate(written["metadata"])
            # If only statuses have changed, `update` need not fail on our own write.
            aside = {"resource_version": fresh.resource_version}
            if fresh == resource.metadata.model_copy(update=aside):
                resource.metadata = fresh

    async def _run(self, key: Key) -> float | None:
        if (left := self._rested_at.pop(key, 0) - time.monotonic()) > 0:
            await asyncio.sleep(left)
        # A live read: acting on a stale spec could touch a machine that is no longer ours.
        body = await self.api.find(self.kind, key)
        if body is None:
            await self.forget(key)
            return None
        self.store.put(body)
        resource = self.model.model_validate(body)
        if not self.manages(resource):
            return None
        try:
            return await self._step(resource)
        except Waiting as wait:
            if isinstance(wait, Starting) and "status" not in body and (left := _new_for(resource)):
                resource.take_status_change()
                return min(left, wait.retry or left)
            await self.report(resource, self.summary, wait)
            return wait.retry
        except Conflict:
            raise
        except Exception as error:
            refused = isinstance(error, ApiError) and 400 <= error.status < 500
            message = str(error) if refused else "Sluice is retrying; its log has the cause."
            resource.set_condition(self.summary, None, "InternalError", message)
            raise
        finally:
            await self.publish(resource)

    async def _step(self, resource: R) -> float | None:
        paused = self.pause_reason(resource)
        resource.set_condition(
            "Paused", paused is not None, "Paused" if paused else "NotPaused", paused or ""
        )
        if paused:
            return await self.while_paused(resource)
        held = names.FINALIZER in resource.metadata.finalizers
        if resource.deleting:
            if held:
                await self.finalize(resource)
                await self.update(resource, without_finalizer(resource.metadata.finalizers))
            return None
        if self.uses_finalizer and not held:
            finalizers = [*resource.metadata.finalizers, names.FINALIZER]
            await self.update(resource, {"metadata": {"finalizers": finalizers}})
        delay = await self.reconcile(resource)
        # Again, or a reconcile that has changed the spec would need another write for this.
        resource.set_condition("Paused", False, "NotPaused")
        resource.status.observed_generation = resource.metadata.generation
        return delay


class ClusterReconciler(Reconciler[R]):
    """A reconciler of objects that belong to a Cluster, and pause when it does."""

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self.clusters = runtime.store(kinds.CLUSTER)
        runtime.watch(kinds.CLUSTER, self.queue, lambda c: self.parts_of(Key.of(c)), _cluster_state)

    def cluster_key(self, resource: R) -> Key | None:
        name = resource.metadata.labels.get(names.CLUSTER_NAME_LABEL)
        return resource.key.sibling(name) if name else resource.owner(kinds.CLUSTER)

    def find_cluster(self, resource: R) -> Json | None:
        key = self.cluster_key(resource)
        return self.clusters.get(key) if key else None

    def cluster(self, resource: R) -> Json:
        cluster = self.find_cluster(resource)
        if cluster is None:
            raise Waiting("WaitingForCluster", f"No Cluster refers to this {self.kind.name} yet.")
        return cluster

    def pause_reason(self, resource: R) -> str | None:
        cluster = self.find_cluster(resource)
        if cluster and cluster.get("spec", {}).get("paused"):
            return f"Cluster {cluster['metadata']['name']} is paused."
        return super().pause_reason(resource)

    def parts_of(self, cluster: Key) -> Iterator[Key]:
        for resource in self.store.models(self.model, cluster.namespace):
            if self.cluster_key(resource) == cluster:
                yield resource.key


def without_finalizer(finalizers: list[str]) -> Json:
    return {"metadata": {"finalizers": [item for item in finalizers if item != names.FINALIZER]}}


def intent(body: Json) -> list[object]:
    """What changes with an object's spec or metadata, and not with its status."""
    return [body["metadata"].get(field) for field in _INTENT_FIELDS]


def _new_for(resource: base.Resource) -> float:
    """By another machine's clock, so an age that cannot be counts as old."""
    age = time.time() - clock.parse_time(resource.metadata.creation_timestamp)
    return _NEW_SECONDS - age if -1 < age < _NEW_SECONDS else 0


def _cluster_state(cluster: Json) -> list[object]:
    # A Cluster's conditions change with every Machine; only these fields concern its parts.
    return [*intent(cluster), cluster.get("status", {}).get("initialization")]

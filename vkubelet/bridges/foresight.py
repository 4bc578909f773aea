"""Lets `sluice explain` ask a cluster. It reads and makes dry runs, and so changes nothing."""

from sluice.core.kube.client import ApiError, Client
from sluice.core.resources import kinds
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.kinds import Json, Key, Kind
from sluice.core.resources.pods import PodPolicy
from vkubelet.bridges import placements
from vkubelet.mapping import partitions, surroundings
from vkubelet.mapping.manifests import Workload
from vkubelet.nodes import virtual
from vkubelet.translation.inputs import Refusal

# The dry run has failed for what the file may yet create, or for the caller's own rights.
_NO_VERDICT = ("not found", "cannot create resource", "no PriorityClass")
_CONTROLLERS = {"Deployment": "ReplicaSet", "CronJob": "Job"}


class Cluster(surroundings.Surroundings):
    """What the files have goes first, as it is about to be applied."""

    def __init__(
        self, api: Client, bodies: list[Json], namespace: str, policy: PodPolicy | None
    ) -> None:
        super().__init__(bodies, namespace, policy)
        self._api = api
        self._lists: dict[tuple[Kind, str], list[Json]] = {}
        # What the caller may not read.
        self.unread: set[str] = set()

    async def items(self, kind: Kind, namespace: str = "") -> list[Json]:
        if (kind, namespace) not in self._lists:
            narrowed = {"labelSelector": partitions.SELECTOR} if kind == kinds.NODE else {}
            try:
                self._lists[kind, namespace] = await self._api.items(kind, namespace, **narrowed)
            except ApiError as error:
                self._note(kind, error)
                self._lists[kind, namespace] = []
        return [*await super().items(kind, namespace), *self._lists[kind, namespace]]

    async def find(self, kind: Kind, key: Key) -> Json | None:
        return await super().find(kind, key) or await self._read(kind, key)

    def sees_all(self, kind: Kind) -> bool:
        return kind.plural not in self.unread

    async def policy(self, node: Json | None) -> PodPolicy | None:
        given = await super().policy(node)
        key = virtual.bridge_of(node) if node else None
        bridge = await self._read(SlurmBridge.KIND, key) if key and not given else None
        if not (key and bridge):
            return given
        if placements.winds_down(bridge["metadata"]):
            problem = placements.deleted(key)
            raise Refusal(problem.reason, problem.message)
        return PodPolicy.model_validate(bridge["spec"].get("pods", {}))

    async def admit(self, workload: Workload, warnings: list[str]) -> Json:
        """The dry run passes the webhook, the admission policies, LimitRanges and quotas."""
        pod = surroundings.draft(workload)
        metadata, made_up = pod["metadata"], surroundings.UNMADE
        for field in ("name", "uid", "resourceVersion"):
            metadata.pop(field, None)
        # The API server works it out from the class, and refuses a pod that brings its own.
        pod["spec"].pop("priority", None)
        metadata["generateName"] = f"{made_up}-"
        for owner in workload.owners[:1]:
            kind = _CONTROLLERS.get(owner["kind"], owner["kind"])
            reference = {"apiVersion": owner.get("apiVersion", "batch/v1"), "kind": kind}
            metadata["ownerReferences"] = [reference | {"name": made_up, "uid": made_up}]
        # A label that the file gives the namespace is not in force yet.
        spec = (guess := await super().admit(workload, warnings))["spec"]
        namespace = Key("", metadata["namespace"])
        if "runtimeClassName" in spec and await self._is_about_to_opt_in(namespace):
            pod["spec"]["runtimeClassName"] = spec["runtimeClassName"]
        body, path = {"apiVersion": "v1", "kind": "Pod", **pod}, kinds.POD.path(namespace.name)
        try:
            return await self._api.request("POST", path, body, query={"dryRun": "All"})
        except ApiError as error:
            if error.status not in (400, 403, 404, 422):
                raise
            if not any(words in str(error) for words in _NO_VERDICT):
                raise Refusal("NotAdmitted", str(error)) from None
            warnings.append(f"The API server could not try the pod: {error}.")
            return guess

    async def _is_about_to_opt_in(self, namespace: Key) -> bool:
        present = await self._read(kinds.NAMESPACE, namespace)
        return not surroundings.opts_in(present) and await self.has_opted_in(namespace.name)

    async def _read(self, kind: Kind, key: Key) -> Json | None:
        try:
            return await self._api.find(kind, key)
        except ApiError as error:
            self._note(kind, error)
            return None

    def _note(self, kind: Kind, error: ApiError) -> None:
        if error.status != 403:
            raise error
        self.unread.add(kind.plural)

"""Puts a Host's profile and site on the Node of the Machine that holds it, real or virtual."""

from collections.abc import Iterator

from capi_provider.claimed_hosts import ClaimedHosts
from capi_provider.hosts.profiling import records
from capi_provider.members import Member
from profiler import labels
from sluice.core import names
from sluice.core.control.runtime import Runtime
from sluice.core.kube import workloads
from sluice.core.resources import kinds
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json, Key

# Other clusters' Nodes are not watched, so a label that was taken off comes back after this long.
_RESYNC_SECONDS = 300
_RETRY_SECONDS = 5
_TAINT = {"key": names.ANOMALY_TAINT, "effect": "NoSchedule"}


class NodeLabeller:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._machines = runtime.store(kinds.MACHINE)
        self._clusters = runtime.store(kinds.CLUSTER)
        self._nodes = runtime.store(kinds.NODE)
        self._claimed_hosts = ClaimedHosts(runtime)
        queue = runtime.queue("ProfileNode", self._reconcile, concurrency=16)
        runtime.watch(kinds.MACHINE, queue, lambda body: [Key.of(body)], _of_machine)
        runtime.watch(Host.KIND, queue, self._holders, _of_host)

    async def _reconcile(self, key: Key) -> float | None:
        body = self._machines.get(key)
        if body is None or not (machine := Member(body)).node or machine.deleting:
            return None
        held = self._claimed_hosts.host_of(body)
        if held is None or not self._runtime.scope.covers(host := Host.model_validate(held)):
            return _RESYNC_SECONDS
        cluster = self._clusters.get(machine.cluster) or {}
        if cluster.get("spec", {}).get("paused") or host.status.is_true("Paused"):
            return _RESYNC_SECONDS
        profile, site = records.profile_of(held), host.spec.site
        # A virtual Node is in the cache, and a connection costs more than all the rest.
        local = self._nodes.get(Key("", machine.node))
        same = local and local["spec"].get("providerID") == machine.provider_id
        if local and same and not changes(local, profile, site):
            return _RESYNC_SECONDS
        async with workloads.connect(self._runtime.api, machine.cluster) as workload:
            node = await workload.find(kinds.NODE, Key("", machine.node))
            if node is None or node["spec"].get("providerID") != machine.provider_id:
                return _RETRY_SECONDS
            if patch := changes(node, profile, site):
                await workload.patch(kinds.NODE, Key.of(node), patch)
        return _RESYNC_SECONDS

    def _holders(self, host: Json) -> Iterator[Key]:
        name = host["spec"].get("claim", {}).get("machine")
        for body in self._machines.all(Key.of(host).namespace) if name else ():
            if body["spec"]["infrastructureRef"]["name"] == name:
                yield Key.of(body)


def changes(node: Json, profile: Json, site: str | None = None) -> Json:
    """The patch for a Node. Without a profile, it takes back what the manager has written."""
    patch = _profile_changes(node, profile)
    label = site if site and names.is_label_text(site) else None
    if node["metadata"].get("labels", {}).get(names.SITE_LABEL) != label:
        patch.setdefault("metadata", {}).setdefault("labels", {})[names.SITE_LABEL] = label
    return patch


def _profile_changes(node: Json, profile: Json) -> Json:
    metadata = node["metadata"]
    if not profile and names.PROFILED_LABEL not in metadata.get("labels", {}):
        return {}
    patch: Json = {"labels": {}, "annotations": {}} | labels.changes(metadata, profile)
    if bool(profile) != (names.PROFILED_LABEL in metadata.get("labels", {})):
        patch["labels"][names.PROFILED_LABEL] = "true" if profile else None
    drain, taints = bool(profile.get("drained")), node["spec"].get("taints", [])
    others = [taint for taint in taints if taint["key"] != names.ANOMALY_TAINT]
    spec: Json = {}
    if drain != (others != taints):
        spec["taints"] = [*others, _TAINT] if drain else others or None
        # Taints are one list, so the version guards those that others have just added.
        patch["resourceVersion"] = metadata["resourceVersion"]
    changed = {field: value for field, value in patch.items() if value}
    return {"metadata": changed, "spec": spec} if changed else {}


def _of_machine(body: Json) -> list[object]:
    return [body["metadata"]["uid"], Member(body).node]


def _of_host(body: Json) -> list[object]:
    profile = records.profile_of(body)
    return [
        profile.get("labels"),
        labels.exact(profile),
        profile.get("drained"),
        body["spec"].get("site"),
    ]

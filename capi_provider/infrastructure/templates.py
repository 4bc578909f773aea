"""Tells the cluster autoscaler what a template's machines would have, so it can scale from zero."""

from collections.abc import Sequence

from sluice.core.control.reconciling import intent
from sluice.core.control.runtime import Runtime
from sluice.core.kube.client import merge_patch
from sluice.core.resources.hosts import Host
from sluice.core.resources.infrastructure import NodeInfo, SluiceMachineTemplate, TemplateStatus
from sluice.core.resources.kinds import Json, Key

# A Host can cross a requirement with no change to its labels.
_RESYNC_SECONDS = 300
_GPU_RESOURCES = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu", "intel": "gpu.intel.com/i915"}


class TemplateReconciler:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._hosts = runtime.store(Host.KIND)
        self._templates = runtime.store(SluiceMachineTemplate.KIND)
        queue = runtime.queue(SluiceMachineTemplate.KIND.name, self._reconcile, concurrency=1)
        runtime.watch(SluiceMachineTemplate.KIND, queue, lambda body: [Key.of(body)], intent)
        runtime.watch(Host.KIND, queue, self._templates.keys_beside, _what_matters)

    async def _reconcile(self, key: Key) -> float | None:
        body = self._templates.get(key)
        if body is None:
            return None
        template = SluiceMachineTemplate.model_validate(body)
        hosts = map(Host.model_validate, self._hosts.all(key.namespace))
        status = assured(list(filter(template.spec.template.spec.accepts, hosts)))
        patch = merge_patch(body.get("status", {}), status.to_json())
        if patch and self._runtime.scope.covers(template):
            await self._runtime.api.patch_status(SluiceMachineTemplate.KIND, key, patch)
        return _RESYNC_SECONDS


def assured(hosts: Sequence[Host]) -> TemplateStatus:
    """The least of each resource, as a machine may get any of the Hosts."""
    known = [(host, host.status.facts) for host in hosts if host.status.facts]
    if not known:
        return TemplateStatus()
    capacity = {
        "cpu": str(min(facts.cpus for _, facts in known)),
        "memory": f"{min(facts.memory_mib for _, facts in known)}Mi",
    }
    for vendor, resource in _GPU_RESOURCES.items():
        if least := min(_gpus(host, vendor) for host, _ in known):
            capacity[resource] = str(least)
    architectures = {facts.architecture for _, facts in known}
    only = architectures.pop() if len(architectures) == 1 else None
    return TemplateStatus(capacity=capacity, node_info=NodeInfo(architecture=only))


def _gpus(host: Host, vendor: str) -> int:
    listed = host.status.profile.values.get("gpuDevices") if host.status.profile else None
    return sum(card["vendor"] == vendor for card in (listed.value or ())) if listed else 0


def _what_matters(host: Json) -> list[object]:
    status = host.get("status", {})
    profile = status.get("profile", {})
    gpus = profile.get("values", {}).get("gpus")
    return [host["metadata"].get("labels"), status.get("facts"), profile.get("labels"), gpus]

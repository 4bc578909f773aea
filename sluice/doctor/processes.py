"""Whether the manager and the virtual kubelet are at work, and what an outage would cost."""

from sluice.core import clock, names
from sluice.core.kube.client import ApiError, Client, NotFound
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key, Kind
from sluice.doctor import installation
from sluice.doctor.findings import Check, Finding, some

_HEALTH_CHECK = Kind(kinds.MACHINE.group, kinds.MACHINE.version, "MachineHealthCheck")
_PARTITIONS = f"{names.NODE_ROLE_LABEL}={names.PARTITION_ROLE}"
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


async def leader(check: Check, api: Client, lease: Key, now: float) -> list[Finding]:
    """A manager with a scope of its own has a Lease with a suffix, so any one of them will do."""
    leases = await api.items(kinds.LEASE, lease.namespace)
    specs = [item["spec"] for item in leases if item["metadata"]["name"].startswith(lease.name)]
    if not specs:
        remedy = "Start it. This is as it should be if it runs with --no-leader-elect."
        return [check.warning(f"There is no Lease {lease}.", remedy)]
    last = max(specs, key=lambda spec: spec.get("renewTime", ""))
    if any(_is_held(spec, now) for spec in specs):
        return []
    problem = f"Nobody has held Lease {lease} since {last.get('renewTime', 'it was made')}."
    return [check.failed(problem, "Start it, or read its log.")]


def _is_held(spec: Json, now: float) -> bool:
    if not (spec.get("holderIdentity") and spec.get("renewTime")):
        return False
    seconds: int = spec.get("leaseDurationSeconds", 0)
    return now < clock.parse_time(spec["renewTime"]) + seconds


async def kubelet_port(check: Check, api: Client) -> list[Finding]:
    """Through the API server, which is the way that `kubectl logs` takes."""
    for node in (await api.items(kinds.NODE, labelSelector=_PARTITIONS))[:1]:
        try:
            await api.fetch("GET", kinds.NODE.path(*Key.of(node), "proxy/healthz"))
        except ApiError as error:
            problem = f"kubectl logs and exec fail: {error}."
            if "x509" in str(error):
                return [check.failed(problem, await _certificate_remedy(api))]
            if error.status in (401, 403):
                remedy = "You and the API server's kubelet client both need `get` on nodes/proxy."
                return [check.failed(problem, remedy)]
            remedy = "Start the virtual kubelet, with an --address that the API server can reach."
            return [check.failed(problem, remedy)]
    return []


async def _certificate_remedy(api: Client) -> str:
    waiting = [
        request
        for request in await api.items(kinds.SIGNING_REQUEST)
        if request["spec"]["username"].endswith(":sluice-vkubelet") and not request.get("status")
    ]
    if not waiting:
        return "Give it a certificate for its --address from the kubelets' authority."
    return (
        "The virtual kubelet's log says why it could not approve its certificate. Mend that, or "
        f"run `kubectl certificate approve` for {some(Key.of(item).name for item in waiting)}."
    )


async def evictable_pods(check: Check, api: Client) -> list[Finding]:
    exposed = []
    for node in await api.items(kinds.NODE, labelSelector=_PARTITIONS):
        selector = f"spec.nodeName={Key.of(node).name},{_UNFINISHED}"
        exposed += [
            str(Key.of(pod))
            for pod in await api.items(kinds.POD, fieldSelector=selector)
            if not installation.outlasts_outage(pod["spec"].get("tolerations", []))
        ]
    problem = f"A long outage of the virtual kubelet would evict {some(exposed)}."
    remedy = "Take tolerationSeconds out of their tolerations."
    return [check.warning(problem, remedy)] if exposed else []


async def health_checks(check: Check, api: Client, cluster: Key) -> list[Finding]:
    try:
        found = await api.items(_HEALTH_CHECK, cluster.namespace)
    except NotFound:
        return []
    hasty = [
        Key.of(item).name
        for item in found
        for rule in item["spec"].get("checks", {}).get("unhealthyNodeConditions", [])
        if item["spec"]["clusterName"] == cluster.name and rule["status"] == "Unknown"
    ]
    problem = (
        f"MachineHealthCheck {some(hasty)} replaces every Machine if the virtual kubelet is away."
    )
    return [check.warning(problem, "Check for Ready being False, not Unknown.")] if hasty else []

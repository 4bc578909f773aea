"""Keeps real pods off emulated Nodes. A taint is not enough, as some pods tolerate everything."""

import asyncio

from simulator.clusters.sandboxes import Sandbox
from sluice.core.errors import SluiceError
from sluice.core.kube.client import ApiError, Client
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key, Kind

_DAEMON_SET = Kind("apps", "v1", "DaemonSet")
_MESSAGE = "That Node is emulated for a simulation, and runs nothing."
_TRIES, _PAUSE_SECONDS = 600, 0.1


async def refuse_if_wanted(api: Client) -> None:
    """Such a DaemonSet would count the Nodes as its own, and its rollouts would wait for them."""
    for body in await api.items(_DAEMON_SET):
        if goes_anywhere(body["spec"]["template"]["spec"]):
            raise SluiceError(
                f"DaemonSet {Key.of(body)} would put pods on emulated Nodes. Give it a "
                "nodeSelector, or leave out --kubeconfig to get a throwaway control plane."
            )


def goes_anywhere(spec: Json) -> bool:
    """Emulated Nodes have none of the usual labels, so any nodeSelector misses them."""
    blanket = [t for t in spec.get("tolerations", []) if not t.get("key")]
    tolerant = any(t.get("effect") in (None, "", "NoSchedule") for t in blanket)
    return tolerant and not spec.get("nodeSelector")


async def put_up(box: Sandbox) -> None:
    """Have the API server refuse to bind any other pod to the Nodes, and wait until it does."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    allowed = f"request.namespace == '{box.name}' || !object.target.name.startsWith('{box.name}-')"
    policy = {
        "failurePolicy": "Ignore",
        "matchConstraints": {"resourceRules": [rule | {"resources": ["pods/binding", "bindings"]}]},
        "validations": [{"expression": allowed, "message": _MESSAGE}],
    }
    await box.create(kinds.ADMISSION_POLICY, {"metadata": box.metadata(box.name), "spec": policy})
    binding = {"policyName": box.name, "validationActions": ["Deny"]}
    await box.create(kinds.ADMISSION_BINDING, {"metadata": box.metadata(box.name), "spec": binding})
    probe = {"metadata": {"name": box.name}, "target": {"name": f"{box.name}-0"}}
    for _ in range(_TRIES):
        try:
            path = kinds.POD.path("default", box.name, "binding")
            await box.api.request("POST", path, probe, query={"dryRun": "All"})
        except ApiError as error:
            if _MESSAGE in str(error):
                return
            if error.status != 404:
                raise
        await asyncio.sleep(_PAUSE_SECONDS)
    raise SluiceError(
        "The API server does not enforce admission policies. It must be 1.30 or later."
    )

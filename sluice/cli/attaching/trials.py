"""The check of a site: a true pod, made through Kubernetes like any other."""

import asyncio
import contextlib
import time

from sluice.cli import pull, tables
from sluice.cli.attaching import talk
from sluice.core import names
from sluice.core.errors import SluiceError
from sluice.core.kube.client import ApiError, Client
from sluice.core.resources import bodies, kinds
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.kinds import Json, Key
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol.client import BridgeError
from vkubelet.bridges.links import Link

_SCRIPT = 'echo "Hello from a pod on Slurm, on `uname -sm`."'
_ROUTINE = (
    "Scheduled",
    "FailedScheduling",
    "Submitted",
    "Queued",
    "Pulling",
    "Pulled",
    "Created",
    "Started",
    "Killing",
)
_STUCK = ("ImagePullBackOff", "InvalidImageName")
# A new Node has the first until Kubernetes has looked at it.
_TOLERATED = ("node.kubernetes.io/not-ready", names.UNSELECTED_TAINT)
_LOOK_SECONDS = 0.2
_RUN_SECONDS, _UNPLACED_SECONDS, _REMOVAL_SECONDS = 300, 20, 30


class StillQueued(SluiceError):
    pass


def pod_for(bridge: SlurmBridge, image: str | None, wait: int) -> Json:
    """With no image, it has no container."""
    policy, key = bridge.spec.pods, bridge.key
    namespace = key.namespace
    if not policy.account_of(namespace):
        namespace = min(policy.accounts, default=namespace)
    selector = {names.BRIDGE_LABEL: key.name, names.BRIDGE_NAMESPACE_LABEL: key.namespace}
    container = {"name": "check", "image": image or "none", "command": ["sh", "-c", _SCRIPT]}
    notes = {} if image else {names.MODULES_ANNOTATION: ""}
    return {
        "metadata": {
            "generateName": names.CHECK_PREFIX,
            "namespace": namespace,
            "annotations": notes,
        },
        "spec": {
            "runtimeClassName": names.RUNTIME_CLASS,
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "activeDeadlineSeconds": wait + _RUN_SECONDS,
            "nodeSelector": selector,
            "tolerations": [{"key": taint, "effect": "NoSchedule"} for taint in _TOLERATED],
            "containers": [container],
        },
    }


async def run(api: Client, wanted: Json, wait: int, link: Link | None) -> None:
    """`link` is for a virtual kubelet in this process, which the API server may not reach."""
    pod = await _create(api, wanted)
    key, uid = Key.of(pod), pod["metadata"]["uid"]
    talk.say(f"\nChecking with the pod {key}.")
    try:
        pod, failure = await _follow(api, key, wait)
        if _state(pod).get("terminated"):
            await _print_log(api, pod, link)
    finally:
        await api.delete(kinds.POD, key, uid=uid)
    await until_gone(api, kinds.POD, key)
    selector = f"involvedObject.uid={uid}"
    for event in await api.items(kinds.EVENT, key.namespace, fieldSelector=selector):
        if event["reason"] not in _ROUTINE:
            talk.mark("note", f"{event['reason']}: {event['message']}")
    await remove_events(api, pod)
    if failure:
        raise SluiceError(f"The pod has failed. {tables.printable(failure)}")
    if pod["status"]["phase"] != "Succeeded":
        raise StillQueued(
            f"The check has not passed: the pod had not run after {wait} s, and is withdrawn. "
            f"{tables.printable(_news(pod))} Try a longer --wait, or another --partition."
        )
    talk.mark("ok", "The pod has run, and succeeded.")


async def until_gone(api: Client, kind: kinds.Kind, key: Key) -> bool:
    deadline = time.monotonic() + _REMOVAL_SECONDS
    while (body := await api.find(kind, key)) and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(_LOOK_SECONDS)
    return body is None


async def remove_events(api: Client, body: Json) -> None:
    query = {"fieldSelector": f"involvedObject.uid={body['metadata']['uid']}"}
    with contextlib.suppress(ApiError):  # They expire by themselves.
        await api.request("DELETE", kinds.EVENT.path(Key.of(body).namespace), query=query)


async def _create(api: Client, pod: Json) -> Json:
    try:
        return await api.create(kinds.POD, pod)
    except ApiError as error:
        if error.status != 403:
            raise
    # Only where the namespace insists, as not every runtime or site can give these.
    strict = {"resources": {"limits": {"cpu": "1", "memory": "256Mi"}}}
    container = pod["spec"]["containers"][0] | pull.ADMISSIBLE | strict
    spec = pod["spec"] | {"containers": [container], "securityContext": {"runAsUser": 65534}}
    return await api.create(kinds.POD, pod | {"spec": spec})


async def _follow(api: Client, key: Key, wait: int) -> tuple[Json, str]:
    """Return the pod as it was last seen, and why it has failed, if it has."""
    began, told = time.monotonic(), ""
    while True:
        pod, age = await api.get(kinds.POD, key), time.monotonic() - began
        phase, placed = pod["status"]["phase"], bodies.condition(pod, "PodScheduled")
        if placed.get("reason") == "Unschedulable" and age > min(wait, _UNPLACED_SECONDS):
            return pod, f"No partition takes it: {placed['message']}"
        failure = _failure(pod)
        if failure or phase == "Succeeded" or age > wait + _RUN_SECONDS * (phase == "Running"):
            return pod, failure
        if (news := _news(pod)) not in ("", told):
            talk.mark("", told := news)
        await asyncio.sleep(_LOOK_SECONDS)


def _state(pod: Json) -> Json:
    return next((item["state"] for item in pod["status"].get("containerStatuses", [])), {})


def _failure(pod: Json) -> str:
    status, state = pod["status"], _state(pod)
    waiting, ended = state.get("waiting", {}), state.get("terminated", {})
    if status["phase"] == "Failed":
        cause = status if status.get("message") else ended
        detail = cause.get("message") or f"It ended with the code {ended.get('exitCode')}."
        return f"{cause.get('reason')}: {detail}"
    stuck = "Err" in waiting.get("reason", "") or waiting.get("reason") in _STUCK
    return f"{waiting['reason']}: {waiting.get('message', '')}" if stuck else ""


def _news(pod: Json) -> str:
    return str(bodies.condition(pod, names.SUBMITTED_CONDITION).get("message", ""))


async def _print_log(api: Client, pod: Json, link: Link | None) -> None:
    try:
        if link:
            request = pb.LogsRequest(uid=pod["metadata"]["uid"], container="check")
            log = b"".join([chunk.data async for chunk in link.client.logs(request)])
        else:
            log = await api.fetch("GET", kinds.POD.path(*Key.of(pod), "log"))
    except (ApiError, BridgeError) as error:
        talk.mark("note", f"Its log cannot be read: {error}. Run `sluice doctor`.")
        return
    for line in log.decode(errors="replace").splitlines()[-50:]:
        talk.mark("log", line)

"""Runs one pod on the real kubelet and on Slurm, and reduces each to what must agree.

docs/conformance.md describes the form of a case.
"""

import concurrent.futures
import contextlib
import functools
import ipaddress
import json
import os
import pathlib
import re
import secrets
from typing import NamedTuple

import yaml

from sluice.core.errors import SluiceError
from sluice.lab import commands
from tests.e2e import api
from tests.e2e import harness as h

CASES = pathlib.Path(
    os.environ.get("SLUICE_POD_CASES") or pathlib.Path(__file__).parent / "pod_cases"
)
KUBELET = {}
SLURM = {"runtimeClassName": "slurm"}
REFUSED = "UnsupportedByRuntime"
# As many as the demo's Slurm runs at once, so that no case waits in its queue.
_AT_ONCE = 14
# The kubelet's outcomes, so that a second Slurm cluster need not have them run again.
_recorded = {}
# Not Unhealthy or FailedMount: whether a first attempt fails is a matter of timing.
_STORY = {"Started", "FailedPostStartHook", "FailedPreStopHook"}
# Both sides go back and forth between each pair.
_ALTERNATING = {"ImagePullBackOff": "ErrImagePull", "RunContainerError": "CrashLoopBackOff"}
# In the lab, containerd does not hear of the kernel's kills, so it never says OOMKilled.
_ALIKE = _ALTERNATING | {"OOMKilled": "Error"}
_PATCH = {"Content-Type": "application/strategic-merge-patch+json"}
_EXPECT_SECONDS, _AGREE_SECONDS = 150, 40


class Side(NamedTuple):
    namespace: str
    placement: dict
    # Watched, as asking again and again for so many pods would cost more than running them.
    pods: dict
    events: dict


@functools.cache
def load():
    files = sorted(CASES.glob("*.yaml"))
    return {case["name"]: case for file in files for case in yaml.safe_load(file.read_bytes())}


@contextlib.contextmanager
def running(request, on_slurm):
    """Futures of the outcomes of the cases that the module's selected tests name."""
    tests = [item for item in request.session.items if item.module is request.module]
    params = [item.callspec.params for item in tests if hasattr(item, "callspec")]
    cases = [load()[found["case"]] for found in params if "case" in found]
    # Those that must wait go first, so that the others fill the time.
    cases.sort(key=lambda case: not re.search("deadline|back-off|python|delet", case["name"]))
    with _side("kubelet", KUBELET) as kubelet, _side("slurm", on_slurm) as slurm:
        sides = {"kubelet": kubelet, "slurm": slurm}
        pool = concurrent.futures.ThreadPoolExecutor(_AT_ONCE)
        try:
            yield {case["name"]: pool.submit(run, case, sides) for case in cases}
        finally:
            pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def _side(name, placement):
    namespace = f"{name}-{secrets.token_hex(3)}"
    h.run("create", "namespace", namespace)
    try:
        h.until("its certificate", lambda: h.get("configmap", "kube-root-ca.crt", "-n", namespace))
        h.until("its account", lambda: h.get("serviceaccount", "default", "-n", namespace))
        with api.watched(namespace, "pods") as pods, api.watched(namespace, "events") as events:
            yield Side(namespace, placement, pods, events)
    finally:
        h.run("delete", "namespace", "--wait=false", namespace)


def check(name, outcomes):
    seen = outcomes[name].result()
    assert meets(seen["kubelet"], _expected(load()[name])), seen["kubelet"]
    assert seen["slurm"] == seen["kubelet"]


def run(case, sides):
    """The outcome on each side, once both are as expected and agree, or else at the deadline."""
    name = case["name"]
    known = {"kubelet": _recorded[name]} if name in _recorded else {}
    live = {side: place for side, place in sides.items() if side not in known}

    steps = {side: list(case.get("then", [])) for side in live}

    def look():
        return known | {
            side: outcome(place, name) | {"steps left": len(steps[side])}
            for side, place in live.items()
        }

    def as_expected():
        if live["slurm"].pods[name]["status"].get("reason") == REFUSED:
            return look()
        for side, place in live.items():
            if steps[side] and _reached(place, name, steps[side][0]["when"]):
                _take(steps[side][0], place, name)
                del steps[side][0]
            elif side == "kubelet" and case.get("nudge") and not steps[side]:
                _nudge(place, name)
        # The phase alone takes no request, as the logs do.
        phases = (place.pods[name]["status"]["phase"] for place in live.values())
        seen = all(phase == case["expect"]["phase"] for phase in phases) and look()
        return seen and all(meets(found, _expected(case)) for found in seen.values()) and seen

    def agreed(seen):
        return seen["kubelet"] == seen["slurm"] and seen

    for place in live.values():
        _start(case, place)
    try:
        seen = commands.wait_for("the expected state", as_expected, _EXPECT_SECONDS)
        if seen["slurm"]["reason"] == REFUSED:
            return seen | {"refusal": live["slurm"].pods[name]["status"]["message"]}
        seen = agreed(seen) or commands.wait_for(
            "both to agree", lambda: agreed(look()), _AGREE_SECONDS
        )
        _recorded[name] = seen["kubelet"]
        return seen
    except SluiceError:
        return look()
    finally:
        for place in live.values():
            for pod in filter(place.pods.get, (name, f"{name}-peer")):
                # A step may have deleted it.
                with contextlib.suppress(SluiceError):
                    api.delete_pod(place.namespace, pod)


def outcome(side, name):
    pod = side.pods[name]
    status = pod["status"]
    kinds = ("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses")
    containers = [container for kind in kinds for container in status.get(kind, [])]
    conditions = [c for c in status.get("conditions", []) if not c["type"].startswith("sluice")]
    found = {
        "phase": status["phase"],
        "reason": status.get("reason"),
        "conditions": {c["type"]: (c["status"], c.get("reason")) for c in conditions},
        "containers": {c["name"]: _container(pod, c) for c in containers},
        "events": _events(side, name),
        "qosClass": status["qosClass"],
    }
    if status["phase"] == "Running":
        found["hostIP"] = (
            "hostIP" in status and f"v{ipaddress.ip_address(status['hostIP']).version}"
        )
    if "deletionTimestamp" in pod["metadata"]:
        path = f"{api.path(side.namespace, 'pods')}?fieldSelector=metadata.name={name}"
        found["gone"] = not api.request("GET", path)["items"]
    if f"{name}-peer" in side.pods:
        found["peer"] = api.log(side.namespace, f"{name}-peer").decode()
    return found


def meets(found, expected):
    if not isinstance(expected, dict):
        return found == expected
    return all(key in found and meets(found[key], value) for key, value in expected.items())


def _expected(case):
    return case["expect"] | {"steps left": 0}


def _start(case, side):
    """`<namespace>` stands for the side's namespace, and `<peer>` for the peer's address."""
    text = json.dumps(case).replace("<namespace>", side.namespace)
    for body in json.loads(text).get("objects", []):
        api.create(side.namespace, body)
    if "peer" in case:
        name = f"{case['name']}-peer"
        _create_pod({"name": name, "spec": json.loads(text)["peer"]}, side)
        ready = {"phase": "Running", "conditions": {"Ready": ("True", None)}}
        commands.wait_for("the peer", lambda: _reached(side, name, ready), _EXPECT_SECONDS)
        text = text.replace("<peer>", side.pods[name]["status"]["podIP"])
    _create_pod(json.loads(text), side)


def _reached(side, name, state):
    phase = side.pods[name]["status"]["phase"]
    return phase == state["phase"] and meets(outcome(side, name), state)


def _take(step, side, name):
    for body in step.get("create", []):
        api.create(side.namespace, body)
    for path, body in step.get("patch", {}).items():
        api.raw("PATCH", api.path(side.namespace, path), body, headers=_PATCH)
    if "exec" in step:
        h.run("exec", "-n", side.namespace, name, *step["exec"])
    for path in step.get("delete", []):
        api.raw("DELETE", api.path(side.namespace, path))


def _nudge(side, name):
    """A kubelet rewrites volumes once a minute, or when its pod changes."""
    change = {"metadata": {"annotations": {"nudge": secrets.token_hex(3)}}}
    _take({"patch": {f"pods/{name}": change}}, side, name)


def _create_pod(case, side):
    spec = {"restartPolicy": "Never", **case["spec"], **side.placement}
    for container in (*spec.get("initContainers", []), *spec["containers"]):
        container.setdefault("image", "lab.test/busybox:1")
    metadata = {**case.get("metadata", {}), "name": case["name"]}
    body = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
    # Unless the watch has been quicker.
    side.pods.setdefault(case["name"], api.create(side.namespace, body))


def _container(pod, status):
    metadata = pod["metadata"]
    found = _state(status["state"])
    # Once a container has ended again, a kubelet soon forgets its run before.
    found["last"] = found.get("state") != "terminated" and _state(status.get("lastState", {}))
    found |= {"restarts": status["restartCount"], "ready": status["ready"]}
    found["started"] = status.get("started", False)
    # A deleted pod's logs may go at any moment.
    if found.get("state") != "waiting" and "deletionTimestamp" not in metadata:
        with contextlib.suppress(SluiceError):
            text = api.log(metadata["namespace"], metadata["name"], f"container={status['name']}")
            found["log"] = text.decode(errors="backslashreplace")
    return found


def _state(state):
    for kind, detail in state.items():
        reason = _ALIKE.get(detail.get("reason"), detail.get("reason"))
        # The other messages are the runtime's own words.
        message = detail.get("message") if reason in ("Completed", "Error") else None
        return {
            "state": kind,
            "reason": reason,
            "exitCode": detail.get("exitCode"),
            "message": message,
        }
    return {}


def _events(side, name):
    own = (e for e in side.events.copy().values() if e["involvedObject"]["name"] == name)
    told = ((e["reason"], e["involvedObject"].get("fieldPath", "")) for e in own)
    return sorted({event for event in told if event[0] in _STORY})

"""Runs one pod on the real kubelet and on Slurm, and reduces each to what must agree."""

import contextlib
import copy
import os
import pathlib
import secrets

import yaml

from sluice.errors import SluiceError
from sluice_lab import commands
from tests.e2e import api
from tests.e2e import harness as h

CASES = pathlib.Path(
    os.environ.get("SLUICE_POD_CASES") or pathlib.Path(__file__).parent / "pod_cases"
)
_RUNTIMES = {"kubelet": {}, "slurm": {"runtimeClassName": "slurm"}}
# Not Unhealthy or FailedMount: whether a first attempt fails is a matter of timing.
_STORY = {"Started", "FailedPostStartHook", "FailedPreStopHook"}
# Both sides go back and forth between each pair.
_ALTERNATING = {"ImagePullBackOff": "ErrImagePull", "RunContainerError": "CrashLoopBackOff"}
# In the lab, containerd does not hear of the kernel's kills, so it never says OOMKilled.
_ALIKE = _ALTERNATING | {"OOMKilled": "Error"}
_EXPECT_SECONDS, _AGREE_SECONDS = 90, 15


def load():
    files = sorted(CASES.glob("*.yaml"))
    return {case["name"]: case for file in files for case in yaml.safe_load(file.read_bytes())}


@contextlib.contextmanager
def namespaces():
    made = {side: f"{side}-{secrets.token_hex(3)}" for side in _RUNTIMES}
    for name in made.values():
        h.run("create", "namespace", name)
        h.until("its certificate", lambda: h.get("configmap", "kube-root-ca.crt", "-n", name))  # noqa: B023
        h.until("its account", lambda: h.get("serviceaccount", "default", "-n", name))  # noqa: B023
    try:
        yield made
    finally:
        h.run("delete", "namespace", "--wait=false", *made.values())


def run(case, places):
    """The outcome on each side, once both are as expected and agree, or else at the deadline."""
    name = case["name"]

    def as_expected():
        for namespace in places.values():
            # The phase alone is much cheaper to ask for.
            if api.pod(namespace, name)["status"]["phase"] != case["expect"]["phase"]:
                return False
        return all(meets(found, case["expect"]) for found in look().values())

    def look():
        return {side: outcome(namespace, name) for side, namespace in places.items()}

    def agreed():
        seen = look()
        return seen if seen["kubelet"] == seen["slurm"] else None

    for side, namespace in places.items():
        for body in case.get("objects", []):
            api.create(namespace, body)
        api.create(namespace, _manifest(case, side))
    try:
        commands.wait_for("the expected state", as_expected, _EXPECT_SECONDS)
        return commands.wait_for("both sides to agree", agreed, _AGREE_SECONDS)
    except SluiceError:
        return look()
    finally:
        for namespace in places.values():
            api.delete_pod(namespace, name)


def outcome(namespace, name):
    status = api.pod(namespace, name)["status"]
    containers = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    conditions = [c for c in status.get("conditions", []) if not c["type"].startswith("sluice")]
    return {
        "phase": status["phase"],
        "reason": status.get("reason"),
        "conditions": {c["type"]: (c["status"], c.get("reason")) for c in conditions},
        "containers": {c["name"]: _container(namespace, name, c) for c in containers},
        "events": _events(namespace, name),
    }


def meets(found, expected):
    if not isinstance(expected, dict):
        return found == expected
    return all(key in found and meets(found[key], value) for key, value in expected.items())


def _manifest(case, side):
    spec = {"restartPolicy": "Never", **copy.deepcopy(case["spec"]), **_RUNTIMES[side]}
    for container in (*spec.get("initContainers", []), *spec["containers"]):
        container.setdefault("image", "lab.test/busybox:1")
    metadata = {**case.get("metadata", {}), "name": case["name"]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _container(namespace, pod, status):
    found = _state(status["state"])
    # Once a container has ended again, a kubelet soon forgets its run before.
    found["last"] = found.get("state") != "terminated" and _state(status.get("lastState", {}))
    found |= {"restarts": status["restartCount"], "ready": status["ready"]}
    found["started"] = status.get("started", False)
    if found.get("state") != "waiting":
        with contextlib.suppress(SluiceError):
            text = api.log(namespace, pod, f"container={status['name']}")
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


def _events(namespace, name):
    told = (
        (e["reason"], e["involvedObject"].get("fieldPath", "")) for e in api.events(namespace, name)
    )
    return sorted({event for event in told if event[0] in _STORY})

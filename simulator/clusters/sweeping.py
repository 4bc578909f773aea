"""Runs a sweep as an Indexed Job. Its inputs travel in a ConfigMap, and its results in the logs."""

import asyncio
import base64
import gzip
import json
import os
import pathlib
import time
from collections.abc import Callable, Sequence
from typing import Any

from simulator import scenarios, studies
from simulator.clusters import sandboxes
from simulator.inputs import documents, pools
from simulator.inputs.settings import FILE_KEYS, Settings
from simulator.inputs.text import InputError
from simulator.outputs.statistics import Summary
from sluice.core import names
from sluice.core.errors import SluiceError
from sluice.core.kube.client import Client
from sluice.core.kube.credentials import Credentials
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key

VERSION = 1
_MOUNT, _PLAN = "/sweep", "plan.json.gz"
_MAX_BYTES, _SHARDS, _RUNS_PER_SHARD = 1_000_000, 16, 500
_POLL_SECONDS, _FIRST_POD_SECONDS, _RETRIES = 1.0, 60, 3


def run(
    trials: Sequence[studies.Trial],
    pod: pathlib.Path,
    credentials: Credentials,
    namespace: str,
    workers: int | None,
    on_progress: Callable[[float], None],
) -> list[Summary]:
    at_once = min(workers or _SHARDS, len(trials))
    shards = max(at_once, -(-len(trials) // _RUNS_PER_SHARD))
    files = pack(trials, shards)

    async def play() -> dict[int, Summary]:
        async with Client(credentials) as api, sandboxes.sandbox(api, namespace) as box:
            template = _template(pod, box)
            data = {name: base64.b64encode(content).decode() for name, content in files.items()}
            await box.create(
                kinds.CONFIG_MAP, {"metadata": box.metadata(box.name), "binaryData": data}
            )
            spec = {"completionMode": "Indexed", "completions": shards, "parallelism": at_once}
            spec |= {"backoffLimit": _RETRIES, "template": template}
            await box.create(kinds.JOB, {"metadata": box.metadata(box.name), "spec": spec})
            return await _collect(box, shards, on_progress)

    found = asyncio.run(play())
    if len(found) < len(trials):
        raise SluiceError("Some of the Job's pods were deleted before their logs were read.")
    return [found[index] for index in range(len(trials))]


def pack(trials: Sequence[studies.Trial], shards: int) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    shipped: dict[str, str] = {}

    def ship(source: str) -> str:
        if source not in shipped and not pools.is_inline(source):
            path = pathlib.Path(source)
            if not path.is_file() or path.stat().st_size > 20 * _MAX_BYTES:
                raise InputError(path, None, None, "a Job takes only files that compress to 1 MB.")
            suffixes = {suffix.lower() for suffix in path.suffixes} & {".swf", *pools.YAML_SUFFIXES}
            content, shipped[source] = path.read_bytes(), f"{len(files)}{min(suffixes, default='')}"
            packed = content.startswith(b"\x1f\x8b")
            files[shipped[source]] = content if packed else gzip.compress(content)
        return shipped.get(source, source)

    runs = []
    for trial in trials:
        policy = scenarios.policy(trial.settings)
        if not isinstance(policy.pods, str) or callable(policy.batch):
            raise SluiceError("A Job runs only built-in policies. Sweep your own without --pod.")
        named = {key: list(map(ship, trial.settings[key])) for key in FILE_KEYS}
        runs.append([trial.settings.given() | named, trial.seed])
    plan = {"version": VERSION, "shards": shards, "runs": runs}
    files[_PLAN] = gzip.compress(json.dumps(plan, default=str).encode())
    if sum(map(len, files.values())) > _MAX_BYTES:
        raise SluiceError("A Job's inputs must compress to 1 MB. Use less, or leave out --pod.")
    return files


def run_shard(folder: pathlib.Path) -> None:
    # A pod with no container has no mounts, and is told where its volumes are.
    folder = pathlib.Path(os.environ.get("SLUICE_VOLUME_SWEEP", folder))
    plan = json.loads(gzip.decompress((folder / _PLAN).read_bytes()))
    if plan["version"] != VERSION:
        raise SluiceError("This Sluice is not the release that started the sweep. Use the same.")
    found = {}
    for index in range(int(os.environ["JOB_COMPLETION_INDEX"]), len(plan["runs"]), plan["shards"]):
        given, seed = plan["runs"][index]
        found[index] = studies.Trial({}, Settings().updated(given, folder / _PLAN), seed).run()
    print(json.dumps(found))


def _template(path: pathlib.Path, box: sandboxes.Sandbox) -> Json:
    pod: Any = next(iter(documents.read(path)), None)
    try:
        spec, container = pod["spec"] | {"restartPolicy": "Never"}, pod["spec"]["containers"][0]
        container["command"] = container.get("command", ["sluice"])
        container |= {
            "args": ["sim", "shard", _MOUNT],
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        spec.setdefault("volumes", []).append({"name": "sweep", "configMap": {"name": box.name}})
        metadata = {key: pod.get("metadata", {}).get(key, {}) for key in ("labels", "annotations")}
        if names.MODULES_ANNOTATION not in metadata["annotations"]:
            container.setdefault("volumeMounts", []).append({"name": "sweep", "mountPath": _MOUNT})
        metadata["labels"] = box.metadata("", metadata["labels"])["labels"]
        return {"metadata": metadata, "spec": {**spec, "containers": [container]}}
    except (KeyError, IndexError, TypeError, AttributeError):
        raise InputError(path, None, "spec.containers", "it must be a Pod's manifest.") from None


async def _collect(
    box: sandboxes.Sandbox, shards: int, on_progress: Callable[[float], None]
) -> dict[int, Summary]:
    deadline = time.monotonic() + _FIRST_POD_SECONDS
    while True:
        status = (await box.api.get(kinds.JOB, Key(box.namespace, box.name)))["status"]
        on_progress(status.get("succeeded", 0) / shards)
        pods = await box.pods()
        if not pods and time.monotonic() > deadline:
            raise SluiceError(
                f"The Job makes no pods. `kubectl get events -n {box.namespace}` says why."
            )
        endings = {c["type"] for c in status.get("conditions", []) if c["status"] == "True"}
        states = [c["state"] for pod in pods for c in pod["status"].get("containerStatuses", [])]
        stuck = [
            s["waiting"] for s in states if "BackOff" in s.get("waiting", {}).get("reason", "")
        ]
        if stuck or "Failed" in endings:
            ended = (s.get("terminated", {}) for s in states)
            said = [*stuck, *ended, *(pod["status"] for pod in pods)]
            why = next(filter(None, (item.get("message") for item in said)), "no pod says why.")
            raise SluiceError(f"The sweep's Job failed: {why.strip()[-500:]}")
        if "Complete" in endings:
            break
        await asyncio.sleep(_POLL_SECONDS)
    found: dict[int, Summary] = {}
    for pod in (pod for pod in pods if pod["status"]["phase"] == "Succeeded"):
        path = kinds.POD.path(*Key.of(pod), "log")
        printed = await box.api.request("GET", path, query={"tailLines": "1"})
        found |= {int(index): summary for index, summary in printed.items()}
    return found

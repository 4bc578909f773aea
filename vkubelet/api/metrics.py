"""What pods use, in the kubelet's two formats."""

import asyncio
import collections
import contextlib
import dataclasses
import time
from collections.abc import Iterator

import pydantic

from sluice.core import clock
from sluice.core.resources.kinds import Json, Key
from slurm_bridge.protocol.client import BridgeError
from vkubelet.bridges.links import Link
from vkubelet.bridges.placements import Placements
from vkubelet.pods import statuses
from vkubelet.pods.reports import ContainerUsage, Usage

_REMEMBER_SECONDS = 1
_ASK_SECONDS = 5


@dataclasses.dataclass(frozen=True)
class Sample:
    pod: Json
    usage: Usage

    @property
    def cores(self) -> float:
        return sum(item.cores for item in self.usage.containers.values())

    @property
    def memory_bytes(self) -> float:
        return sum(item.memory_bytes for item in self.usage.containers.values())


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """Of one Node, or of all. A Node's use is that of its pods."""

    node: str
    time: float
    cpu_seconds: float
    samples: list[Sample]


class Meters:
    def __init__(self, placements: Placements) -> None:
        self._placements = placements
        self._turn = asyncio.Lock()
        self._read_at = 0.0
        self._samples: dict[str, Sample] = {}
        # By Node. It is a counter, so it keeps what pods that have ended used.
        self._nanoseconds: collections.Counter[str] = collections.Counter()
        self._counted: dict[str, float] = {}

    async def snapshot(self, node: str) -> Snapshot:
        async with self._turn:
            if abs(time.time() - self._read_at) > _REMEMBER_SECONDS:
                await self._read()
        samples = [s for s in self._samples.values() if node in ("", s.pod["spec"]["nodeName"])]
        nanoseconds = self._nanoseconds[node] if node else self._nanoseconds.total()
        return Snapshot(node, self._read_at, nanoseconds / 1e9, samples)

    async def _read(self) -> None:
        links = list(self._placements.links.values())
        found = await asyncio.gather(*map(self._samples_of, links))
        self._samples = {uid: sample for part in found for uid, sample in part.items()}
        self._counted = {k: v for k, v in self._counted.items() if any(k in i.pods for i in links)}
        for uid, sample in self._samples.items():
            growth = max(0, sample.usage.cpu_seconds - self._counted.get(uid, 0))
            self._nanoseconds[sample.pod["spec"]["nodeName"]] += int(growth * 1e9)
            self._counted[uid] = sample.usage.cpu_seconds
        self._read_at = time.time()

    async def _samples_of(self, link: Link) -> dict[str, Sample]:
        found = {}
        with contextlib.suppress(BridgeError, TimeoutError):
            texts = await asyncio.wait_for(link.client.usage(link.owner), _ASK_SECONDS)
            for uid in texts.keys() & link.pods.keys():
                pod = self._placements.pods.get(Key(link.pods[uid].namespace, link.pods[uid].name))
                if pod and statuses.goes_on({"metadata": {"uid": uid}}, pod):
                    with contextlib.suppress(pydantic.ValidationError):
                        found[uid] = Sample(pod, _of_own_containers(pod, texts[uid]))
        return found


def summary(snapshot: Snapshot) -> Json:
    """/stats/summary"""
    samples = snapshot.samples
    cores, memory = sum(s.cores for s in samples), sum(s.memory_bytes for s in samples)
    node = _figures(snapshot.time, cores, snapshot.cpu_seconds, memory)
    return {"node": {"nodeName": snapshot.node, **node}, "pods": list(map(_pod_summary, samples))}


def resource_text(snapshot: Snapshot) -> str:
    """/metrics/resource. Kubernetes' names need no escaping."""
    families = collections.defaultdict(list)
    for name, labels, value, at in _points(snapshot):
        families[name].append(f"{name}{labels} {value} {int(at * 1000)}\n")
    return "".join(
        f"# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}\n{''.join(lines)}"
        for name, lines in sorted(families.items())
    )


def _points(snapshot: Snapshot) -> Iterator[tuple[str, str, float, float]]:
    memory = sum(sample.memory_bytes for sample in snapshot.samples)
    yield "node_cpu_usage_seconds_total", "", snapshot.cpu_seconds, snapshot.time
    yield "node_memory_working_set_bytes", "", memory, snapshot.time
    for sample in snapshot.samples:
        key, at = Key.of(sample.pod), sample.usage.time
        pod = f'namespace="{key.namespace}",pod="{key.name}"'
        yield "pod_cpu_usage_seconds_total", f"{{{pod}}}", sample.usage.cpu_seconds, at
        yield "pod_memory_working_set_bytes", f"{{{pod}}}", sample.memory_bytes, at
        for name, usage in sample.usage.containers.items():
            labels = f'{{container="{name}",{pod}}}'
            yield "container_cpu_usage_seconds_total", labels, usage.cpu_seconds, at
            yield "container_memory_working_set_bytes", labels, usage.memory_bytes, at
            yield "container_start_time_seconds", labels, usage.started_at, at


def _of_own_containers(pod: Json, text: bytes) -> Usage:
    """The account may have written any name there."""
    usage, groups = Usage.model_validate_json(text), ("initContainers", "containers")
    own = {item["name"] for group in groups for item in pod["spec"].get(group, [])}
    usage.containers = {name: item for name, item in usage.containers.items() if name in own}
    return usage


def _pod_summary(sample: Sample) -> Json:
    metadata, usage = sample.pod["metadata"], sample.usage
    return {
        "podRef": {field: metadata[field] for field in ("name", "namespace", "uid")},
        "startTime": sample.pod["status"].get("startTime"),
        "containers": [_container_summary(*pair, usage.time) for pair in usage.containers.items()],
        **_figures(usage.time, sample.cores, usage.cpu_seconds, sample.memory_bytes),
    }


def _container_summary(name: str, usage: ContainerUsage, at: float) -> Json:
    figures = _figures(at, usage.cores, usage.cpu_seconds, usage.memory_bytes)
    return {"name": name, "startTime": clock.format_time(usage.started_at), **figures}


def _figures(at: float, cores: float, seconds: float, memory: float) -> Json:
    when = {"time": clock.format_time(at)}
    cpu = {"usageNanoCores": int(cores * 1e9), "usageCoreNanoSeconds": int(seconds * 1e9)}
    sizes = dict.fromkeys(("usageBytes", "workingSetBytes", "rssBytes"), int(memory))
    return {"cpu": when | cpu, "memory": when | sizes}

"""Reads a file of manifests, which no API server has checked or given defaults."""

import difflib
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from sluice.core.errors import SluiceError
from sluice.core.resources.kinds import Json
from vkubelet.mapping import dialect

MAX_BYTES = 4 << 20
MAX_DEPTH = 64
MAX_VALUES = 500_000

# Kubernetes' own groups that hold pods or their priority. Any other may have any kind.
_KINDS = {
    "v1": (
        "Binding ComponentStatus ConfigMap Endpoints Event LimitRange Namespace Node "
        "PersistentVolume PersistentVolumeClaim Pod PodTemplate ReplicationController "
        "ResourceQuota Secret Service ServiceAccount"
    ),
    "apps/v1": "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
    "batch/v1": "CronJob Job",
    "scheduling.k8s.io/v1": "PriorityClass",
}
_VERSION_OF = {kind: version for version, kinds in _KINDS.items() for kind in kinds.split()}


class Workload(NamedTuple):
    title: str
    pod: Json
    # The nearest first.
    owners: list[Json]


def documents(data: bytes) -> list[Json]:
    if len(data) > MAX_BYTES:
        raise SluiceError(f"The file exceeds {MAX_BYTES >> 20} MiB. Split it.")
    try:
        _require_shallow(data)
        loaded = [item for item in yaml.load_all(data, dialect.Loader) if item is not None]
    except (yaml.YAMLError, ValueError, LookupError, RecursionError) as error:
        raise SluiceError(f"Correct the file's YAML: {' '.join(str(error).split())}") from None
    found = []
    budget = iter(range(MAX_VALUES))
    for number, document in enumerate(loaded, 1):
        body = _plain(document, 0, budget)
        items = body.get("items", [body]) if isinstance(body, dict) else body
        if not isinstance(items, list) or not all(map(_is_object, items)):
            advice = "Give Kubernetes manifests; for a script, use sluice convert."
            raise SluiceError(f"Document {number} has no kind. {advice}")
        for item in items:
            _require_known_kind(item, number)
        found += items
    return found


def workloads(body: Json, namespace: str) -> Iterator[Workload]:
    """Pod templates are found by their shape, so that any kind of workload will do."""
    metadata = body.get("metadata", {})
    name = metadata.get("name") or metadata.get("generateName", "")
    owner: Json = {"metadata": {}, "spec": {}} | body
    for path, template, jobs in _templates(body, [], []):
        own = template.get("metadata", {}) | {"namespace": metadata.get("namespace", namespace)}
        title = " ".join([f"{body['kind']}/{name}", *path])
        owners = [] if template is body else [*jobs, owner]
        yield Workload(title, {"metadata": own, "spec": template["spec"]}, owners)


def _templates(
    value: Any, path: list[str], jobs: list[Json]
) -> Iterator[tuple[list[str], Json, list[Json]]]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            name = item.get("name", index) if isinstance(item, dict) else index
            yield from _templates(item, [*path, str(name)], jobs)
    elif isinstance(value, dict):
        spec = value.get("spec")
        if isinstance(spec, dict) and "containers" in spec:
            yield path, value, jobs
            return
        if isinstance(spec, dict) and "template" in spec and "kind" not in value:
            jobs = [{"kind": "Job", "metadata": {}} | value, *jobs]
        for key, item in value.items():
            yield from _templates(item, [*path, key] if key[:1].isupper() else path, jobs)


def _is_object(item: object) -> bool:
    return isinstance(item, dict) and isinstance(item.get("kind"), str)


def _require_known_kind(body: Json, number: int) -> None:
    kind, version = body["kind"][:64], str(body.get("apiVersion", ""))
    if version and version not in _KINDS:
        return
    if kind in _VERSION_OF:
        if version not in ("", _VERSION_OF[kind]):
            advice = f"Write apiVersion: {_VERSION_OF[kind]}"
            raise SluiceError(f"Document {number}: {version} has no kind {kind}. {advice}")
        return
    # Of the letters alone, so that two that have changed places count as right.
    likeness, nearest = max(
        (difflib.SequenceMatcher(None, kind.lower(), known.lower()).quick_ratio(), known)
        for known in (_KINDS[version].split() if version else _VERSION_OF)
    )
    # With no apiVersion, a kind that is like none of these may be a custom one.
    if version or likeness >= 0.8:
        raise SluiceError(f"Document {number}: there is no kind {kind!r}. Did you mean {nearest}?")


def _require_shallow(data: bytes) -> None:
    """Before loading, which recurses."""
    depth = 0
    for event in yaml.parse(data, yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise SluiceError(f"The file is nested over {MAX_DEPTH} levels deep. Flatten it.")


def _plain(value: Any, depth: int, budget: Iterator[int]) -> Any:
    """With aliases expanded, and without nulls, which the API server drops too."""
    if depth > MAX_DEPTH or next(budget, None) is None:
        limits = f"{MAX_DEPTH} levels or {MAX_VALUES} values"
        raise SluiceError(f"With its aliases, the file exceeds {limits}. Split it.")
    if isinstance(value, dict):
        return {str(k): _plain(v, depth + 1, budget) for k, v in value.items() if v is not None}
    if isinstance(value, list):
        return [_plain(item, depth + 1, budget) for item in value]
    return value

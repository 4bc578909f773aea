"""Reads nodes: a table, a YAML list, Kubernetes' own Nodes, or one line."""

import dataclasses
import functools
import pathlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from simulator import model
from simulator.inputs import documents, kubectl, streams, tables, text, values
from simulator.inputs.tables import Row, Table
from simulator.inputs.text import InputError
from simulator.model import Node, Taint, Workload
from sluice.core import names
from sluice.core.resources import scheduling
from sluice.core.resources.kinds import Json

_TAINT = re.compile(r"([^=:]+)(?:=([^:]*))?:(NoSchedule|PreferNoSchedule|NoExecute)")
_FIGURE = re.compile(r"[\d.,]+ ?[A-Za-z]{0,3}")
# Kubernetes and Sluice set these for a while, so they say nothing of what a node is for.
_PASSING_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "sluice.dev/surplus")


def _words(cell: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\s,;|]+", cell))


def _labels(cell: str) -> tuple[tuple[str, str], ...]:
    return tuple(sorted(word.partition("=")[::2] for word in _words(cell)))


def _taints(cell: str) -> tuple[Taint, ...]:
    found = [match for word in _words(cell) if (match := _TAINT.fullmatch(word))]
    if len(found) < len(_words(cell)):
        raise ValueError("a list of taints, such as gpu=yes:NoSchedule")
    return tuple(Taint(*match.groups("")) for match in found)


_READERS: dict[str, Callable[[str], Any]] = {
    "cpu": values.millicores,
    "memory": values.mebibytes,
    "storage": values.gibibytes,
    "gpus": functools.partial(values.count, most=model.MAX_GPUS),
    "pods": values.count,
    "gpu_model": str,
    "kind": str,
    "side": values.side,
    "partitions": _words,
    "labels": _labels,
    "taints": _taints,
    **dict.fromkeys(("bandwidth", "speed", "price"), values.number),
    **dict.fromkeys(("idle_watts", "busy_watts", "gpu_watts"), values.number),
}
FIELDS = ("name", "count", *_READERS)
YAML_SUFFIXES = {".yaml", ".yml", ".json"}
_PLAIN = {field: text.plain(field) for field in FIELDS}
_ALIBABA = {"name": "sn", "memory": "memory_mib", "gpus": "gpu", "gpu_model": "model"}


def is_inline(source: str) -> bool:
    return "=" in source and not pathlib.Path(source[:255]).exists()


def read(source: str) -> list[Node]:
    """A file's name, or a description such as count=8,cpu=32,memory=128Gi."""
    path = pathlib.Path(source)
    if is_inline(source):
        pairs = (item.partition("=") for item in source.split(","))
        cells = {key.strip(): value for key, _, value in pairs}
        _refuse_unknown(source, dict.fromkeys(cells))
        return from_rows([Row.of(source, None, cells)], source)
    beginning = text.beginning(path)
    if streams.recognises(beginning) and re.search(r"\bmetadata\"?:", beginning):
        return from_rows(_of_kubernetes(path), source)
    kubectl.refuse_table(path, beginning)
    if YAML_SUFFIXES & {suffix.lower() for suffix in path.suffixes}:
        return from_rows(_listed(path, documents.read(path)), source)
    table = Table(path, (*FIELDS, "cpu_milli"))
    if "cpumilli" in table.columns:
        for field, heading in _ALIBABA.items():
            if text.plain(heading) in table.columns:
                table.rename(field, heading)
    else:
        return from_rows(_without_remarks(table), source)
    return from_rows(table, source)


def from_rows(rows: Iterable[Row], source: object) -> list[Node]:
    nodes: dict[str, Node] = {}
    for row in rows:
        node, count = _node(row), row.get("count", values.count)
        if len(nodes) + (1 if count is None else count) > model.MAX_NODES:
            raise row.fault("count", f"a pool has at most {model.MAX_NODES:,} nodes.")
        for index in range(1 if count is None else count):
            numbered = f"{node.name}-{index}" if node.name else f"node-{len(nodes)}"
            name = node.name if node.name and count is None else numbered
            if name in nodes:
                raise row.fault("name", f"there are two nodes named {text.quote(name)}.")
            nodes[name] = dataclasses.replace(node, name=name)
    if not nodes:
        raise InputError(source, None, None, "it has no nodes.")
    return list(nodes.values())


def node_fields(node: Json) -> dict[str, Any]:
    """One of Kubernetes' own Nodes, as the fields of a table."""
    status = node["status"]
    amounts = status.get("allocatable") or status["capacity"]
    sizes = {name: size or None for name, size in scheduling.sizes(amounts).items()}
    labels = node["metadata"].get("labels") or {}
    taints = [
        f"{taint['key']}={taint.get('value') or ''}:{taint['effect']}"
        for taint in (node.get("spec") or {}).get("taints") or ()
        if not taint["key"].startswith(_PASSING_TAINTS)
    ]
    return sizes | {
        "name": node["metadata"]["name"],
        "pods": amounts.get("pods"),
        "gpu_model": labels.get("nvidia.com/gpu.product"),
        "labels": " ".join(f"{key}={value or ''}" for key, value in labels.items()) or None,
        "taints": " ".join(taints) or None,
    }


def matched(nodes: Sequence[Node], workload: Workload) -> tuple[list[Node], Workload]:
    """Let a node answer to a trace's name for its GPU, as NVIDIA-A100-SXM4-80GB does to a100."""

    def parts(name: str) -> set[str]:
        return set(re.findall(r"[a-z0-9]+", name.lower()))

    asked = workload.gpu_models
    if asked and not any(node.gpu_model or node.traits for node in nodes):
        jobs = workload.jobs.copy()
        jobs["gpu_models"] = 0
        notes = (*workload.notes, "Jobs take any type of GPU, as no node has a gpu_model.")
        return list(nodes), dataclasses.replace(workload, jobs=jobs, gpu_models=(), notes=notes)
    # A name that some node has exactly, such as a100 beside a100_80gb, means only that.
    owned = {node.gpu_model.lower() for node in nodes}
    answers = {
        own: {
            n for n in asked if (n.lower() == own if n.lower() in owned else parts(n) <= parts(own))
        }
        for own in owned
    }
    more = (answers[node.gpu_model.lower()] - {node.gpu_model} for node in nodes)
    return [
        dataclasses.replace(node, traits=node.traits | added) if added else node
        for node, added in zip(nodes, more, strict=True)
    ], workload


def _without_remarks(table: Table) -> Iterator[Row]:
    """Another column is ignored only if neither its heading nor a cell could be a field's."""
    others = {key: heading for key, (_, heading) in table.columns.items() if key}
    others = {key: heading for key, heading in others.items() if key not in _PLAIN.values()}
    beginnings = {field[:3] for field in FIELDS}
    alike = {key for key in others if key[:3] in beginnings or text.misspelt(key, FIELDS)}
    for row in table:
        for key, heading in others.items():
            if key in alike or _FIGURE.fullmatch(row.text(key)):
                _refuse_unknown(table.path, {heading: table.line})
        yield row


def _of_kubernetes(path: pathlib.Path) -> Iterable[Row]:
    """Of several snapshots, the last that has a Node counts. Sluice's virtual Nodes are none."""
    rows = {}
    for item in streams.items(path):
        with streams.expecting("Node as kubectl", path, item):
            if text.plain(str(item.fields.get("kind", "Node"))) == "node":
                fields = node_fields(item.fields)
                if names.NODE_ROLE_LABEL not in (item.fields["metadata"].get("labels") or ()):
                    rows[fields["name"]] = Row.of(path, item.line, fields)
    return rows.values()


def _node(row: Row) -> Node:
    found = {field: row.get(_PLAIN[field], parse) for field, parse in _READERS.items()}
    if "cpumilli" in row.columns:
        found["cpu"] = row.get("cpumilli", values.number)
        found["pods"] = 1001  # As the FGD paper's cluster has it.
    if text.plain(row.text("name")) in tables.TOTALS:
        raise row.fault("name", "this looks like a row of totals. Remove it.")
    if not found["cpu"] or found["speed"] == 0:
        raise row.fault("speed" if found["cpu"] else "cpu", "it needs a value above 0.")
    if found["busy_watts"] is None:
        found["busy_watts"] = found["idle_watts"]
    elif found["busy_watts"] < (found["idle_watts"] or 0):
        raise row.fault("busywatts", "it is less than idle_watts.")
    stated: dict[str, Any] = {field: value for field, value in found.items() if value is not None}
    return Node(row.text("name"), **stated)


def _listed(path: pathlib.Path, items: list[Any]) -> Iterator[Row]:
    for item in items:
        if isinstance(item, list):
            yield from _listed(path, item)
        elif not isinstance(item, documents.Mapping):
            raise InputError(path, None, None, f"{text.quote(item)} is not a node with fields.")
        elif "items" in item or "nodes" in item:
            yield from _listed(path, [item.get("items", item.get("nodes"))])
        else:
            _refuse_unknown(path, item.lines)
            yield Row.of(path, item.line, {field: _cell(value) for field, value in item.items()})


def _cell(value: object) -> object:
    if isinstance(value, dict):
        value = [f"{key}={each}" for key, each in value.items()]
    return " ".join(map(str, value)) if isinstance(value, list) else value


def _refuse_unknown(source: object, lines: dict[str, Any]) -> None:
    for name, line in lines.items():
        if text.plain(name) not in _PLAIN.values():
            problem = f"a node has no such field. {text.suggest(name, FIELDS)}"
            raise InputError(source, line, name, problem)

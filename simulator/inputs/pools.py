"""Reads nodes: a table, a YAML list, Kubernetes' own Nodes, or one line."""

import dataclasses
import functools
import pathlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from simulator import model
from simulator.inputs import documents, text, values
from simulator.inputs.tables import Row, Table
from simulator.inputs.text import InputError
from simulator.model import Node
from sluice.core.resources import scheduling
from sluice.core.resources.kinds import Json

_READERS: dict[str, Callable[[str], Any]] = {
    "cpu": values.millicores,
    "memory": values.mebibytes,
    "storage": values.gibibytes,
    "gpus": functools.partial(values.count, most=model.MAX_GPUS),
    "pods": values.count,
    "gpu_model": str,
    "kind": str,
    "side": values.side,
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
    if YAML_SUFFIXES & {suffix.lower() for suffix in path.suffixes}:
        return from_rows(_listed(path, documents.read(path)), source)
    table = Table(path, (*FIELDS, "cpu_milli"))
    if "cpumilli" in table.columns:
        for field, heading in _ALIBABA.items():
            if text.plain(heading) in table.columns:
                table.rename(field, heading)
    else:
        _refuse_unknown(path, dict.fromkeys(filter(None, table.headings), table.line))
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
    model = node["metadata"].get("labels", {}).get("nvidia.com/gpu.product")
    own = {"name": node["metadata"]["name"], "pods": amounts.get("pods"), "gpu_model": model}
    return own | sizes


def _node(row: Row) -> Node:
    found = {field: row.get(_PLAIN[field], parse) for field, parse in _READERS.items()}
    if "cpumilli" in row.columns:
        found["cpu"] = row.get("cpumilli", values.number)
        found["pods"] = 1001  # As the FGD paper's cluster has it.
    if text.plain(row.text("name")) in ("total", "sum"):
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
        elif "metadata" in item:
            try:
                yield Row.of(path, item.line, node_fields(item))
            except (KeyError, TypeError, ValueError, AttributeError) as error:
                problem = f"a Node needs a name and valid status.allocatable ({error})."
                raise InputError(path, item.line, None, problem) from None
        else:
            _refuse_unknown(path, item.lines)
            yield Row.of(path, item.line, item)


def _refuse_unknown(source: object, lines: dict[str, Any]) -> None:
    for name, line in lines.items():
        if text.plain(name) not in _PLAIN.values():
            problem = f"a node has no such field. {text.suggest(name, FIELDS)}"
            raise InputError(source, line, name, problem)

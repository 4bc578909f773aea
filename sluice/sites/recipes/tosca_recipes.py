"""What a TOSCA template means, with the Infrastructure Manager's types known by name."""

from collections.abc import Iterator, Mapping
from typing import Any

from sluice.core.resources.kinds import Json
from sluice.sites.recipes import model, tosca_syntax
from sluice.sites.recipes.model import BadRecipe, Notes, Recipe, System

_SILENT = ("tosca_definitions_version", "description", "metadata", "dsl_definitions")
_FRONT, _WORKER = ".lrms.frontend", ".lrms.workernode"


class _Node:
    """Remembers which values were asked for, so that the rest can be listed."""

    def __init__(self, name: str, body: Json, inputs: Json, given: Mapping[str, object]) -> None:
        self.where = f"node {name[:60]}"
        self._inputs, self._given = inputs, given
        self.rest = {key: it for key, it in body.items() if key not in ("type", "description")}
        for key, capability in _mapping(self.rest.pop("capabilities", None), self.where).items():
            parts = _mapping(capability, f"{self.where}: {key[:60]}")
            values = _mapping(parts.get("properties"), f"{self.where}: {key[:60]}")
            self.rest |= {f"{key}.{inner}": value for inner, value in values.items()}
            self.rest |= {f"{key}.{part}": parts[part] for part in parts if part != "properties"}

    def take(self, key: str, kind: str = "string") -> Any:
        if self.rest.get(key) is None or tosca_syntax.is_computed(self.rest[key]):
            return None
        where = f"{self.where}: {key}"
        found = tosca_syntax.resolve(self.rest.pop(key), kind, where, self._inputs, self._given)
        if kind == "string" and not isinstance(found, str):
            raise BadRecipe(where, "give text.")
        return found

    def number(self, key: str, low: int = 0, high: int = model.MAX_MACHINES) -> int | None:
        found = self.take(key, "integer")
        return None if found is None else model.whole(found, f"{self.where}: {key}", low, high)


def read(text: str, given: Mapping[str, object]) -> Recipe:
    document, notes = _mapping(tosca_syntax.load(text), "the file"), Notes()
    if not str(document.get(_SILENT[0])).lower().startswith("tosca_simple_yaml_1_"):
        raise BadRecipe(_SILENT[0], "give one from tosca_simple_yaml_1_0 to tosca_simple_yaml_1_3.")
    topology = _mapping(document.get("topology_template"), "topology_template")
    inputs = _mapping(topology.get("inputs"), "inputs")
    for name in given.keys() - inputs.keys():
        raise BadRecipe(f"--input {name}", "the template has no such input.")
    for key in (*document, *topology):
        if key not in (*_SILENT, "topology_template", "inputs", "node_templates"):
            hints = {"imports": ": nothing is fetched.", "node_types": ", but for derived_from"}
            notes.left_out("the file", f"{key[:60]}{hints.get(key, '')}")
    types = _mapping(document.get("node_types"), "node_types")
    systems: dict[str, System] = {}
    nodes, software = {}, []
    for name, body in _mapping(topology.get("node_templates"), "node_templates").items():
        body = _mapping(body, f"node {name[:60]}")
        nodes[name], lineage = _Node(name, body, inputs, given), list(_lineage(body, types))
        if not any(kind.replace(":", ".").rpartition(".")[2] == "compute" for kind in lineage):
            software.append((name, _host_of(body), lineage))
        elif len(systems) < model.MAX_SYSTEMS:
            systems[name] = _system(name, nodes[name])
        else:
            raise BadRecipe(nodes[name].where, f"a recipe may have {model.MAX_SYSTEMS} machines.")
    scheduler = None
    for name, host, lineage in software:
        notes.left_out(nodes[name].where, "it is no machine, and no software is installed.")
        if host in systems:
            scheduler = _give_role(systems[host], nodes[name], lineage) or scheduler
    for name, system in systems.items():
        if system.most is None and system.count:
            system.most = system.count  # A count alone is a fixed size.
        for key in nodes[name].rest:
            notes.left_out(nodes[name].where, key[:80])
    return Recipe(list(systems.values()), scheduler, notes)


def _system(name: str, node: _Node) -> System:
    system = System(name, node.where, front=name in ("front", "front_end", "frontend"))
    system.cpus = node.number("host.num_cpus", 1, 4096)
    system.gpus = node.number("host.num_gpus", 0, 64)
    if (size := node.take("host.mem_size", tosca_syntax.SIZE)) is not None:
        system.memory_mib = model.memory_mib(size, f"{node.where}: host.mem_size")
    if size := node.take("host.disk_size", tosca_syntax.SIZE):
        system.disk_gib = model.disk_gib(size, f"{node.where}: host.disk_size")
    system.size = node.take("host.instance_type") or None
    system.image_url = node.take("os.image")
    system.public = (node.take("endpoint.network_name") or "").upper() == "PUBLIC"
    counts = [node.number(f"scalable.{key}") for key in ("count", "default_instances")]
    least, system.most = (node.number(f"scalable.{end}_instances") for end in ("min", "max"))
    system.count = next(count for count in (*counts, least, 1) if count is not None)
    system.worker = (name == "wn" or system.most is not None) and not system.front
    return system


def _give_role(system: System, node: _Node, lineage: list[str]) -> str | None:
    """Return the scheduler that a front end's type names."""
    if any(_WORKER in kind for kind in lineage):
        system.front, system.worker = False, True
        least, most = node.number("wn.min_instances"), node.number("wn.max_instances")
        system.count = system.count if least is None else least
        system.most = system.most if most is None else most
    for kind in lineage:
        if _FRONT in kind:
            system.front, system.worker = True, False
            return kind.partition(_FRONT)[2].strip(".") or None
    return None


def _lineage(body: Json, types: Json) -> Iterator[str]:
    kind = body.get("type")
    for _ in range(model.MAX_DEPTH):
        if not isinstance(kind, str):
            return
        yield kind.lower()
        kind = _mapping(types.get(kind.lower()), "node_types").get("derived_from")


def _host_of(body: Json) -> str | None:
    requirements = body.get("requirements")
    for item in requirements if isinstance(requirements, list) else ():
        host = item.get("host") if isinstance(item, dict) else None
        host = host.get("node") if isinstance(host, dict) else host
        if isinstance(host, str):
            return host.lower()
    return None


def _mapping(value: object, where: str) -> Json:
    if value is not None and not isinstance(value, dict):
        raise BadRecipe(where, "give keys and values here. Check the indentation.")
    return value or {}

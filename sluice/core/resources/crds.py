"""Turns the models into CustomResourceDefinitions."""

import json

import yaml

from sluice.core import names
from sluice.core.resources import (
    balancers,
    base,
    bootstrap,
    bridges,
    controlplane,
    hosts,
    infrastructure,
    joining,
    leases,
    remediation,
    sites,
)
from sluice.core.resources.kinds import CRD, Json

MODELS: tuple[type[base.Object], ...] = (
    hosts.Host,
    joining.HostRequest,
    bridges.SlurmBridge,
    balancers.Balancer,
    sites.Site,
    leases.HostLease,
    infrastructure.SluiceCluster,
    infrastructure.SluiceClusterTemplate,
    infrastructure.SluiceMachine,
    infrastructure.SluiceMachineTemplate,
    remediation.SluiceRemediation,
    remediation.SluiceRemediationTemplate,
    bootstrap.SlurmConfig,
    bootstrap.SlurmConfigTemplate,
    controlplane.SlurmControlPlane,
    controlplane.SlurmControlPlaneTemplate,
)

# No Cluster owns these, so `clusterctl move` must be told to take them along.
_MOVED = (
    hosts.Host,
    balancers.Balancer,
    sites.Site,
    leases.HostLease,
    remediation.SluiceRemediationTemplate,
)
_SCALE = {
    "specReplicasPath": ".spec.replicas",
    "statusReplicasPath": ".status.replicas",
    "labelSelectorPath": ".status.selector",
}


def render() -> dict[str, str]:
    """The text of each file in config/crd, by file name."""
    header = "# Generated from sluice/core/resources by hack/generate. Do not edit.\n"
    return {
        f"{model.KIND.group}_{model.KIND.plural}.yaml": header
        + yaml.safe_dump(definition(model), sort_keys=False, width=100)
        for model in MODELS
    }


def definition(model: type[base.Object]) -> Json:
    kind = model.KIND
    for_cluster_api = kind.group.endswith(".cluster.x-k8s.io")
    labels = {names.CONTRACT_LABEL: kind.version} if for_cluster_api else {}
    if model in _MOVED:
        labels[names.MOVE_HIERARCHY_LABEL] = ""
    subresources: Json = {"status": {}} if "status" in model.model_fields else {}
    if model is controlplane.SlurmControlPlane:
        subresources["scale"] = _SCALE
    columns = [*model.COLUMNS, base.Column("Age", ".metadata.creationTimestamp", "date")]
    version = {
        "name": kind.version,
        "served": True,
        "storage": True,
        "subresources": subresources,
        "additionalPrinterColumns": [
            {"name": c.name, "type": c.type, "jsonPath": c.path, "priority": int(c.wide)}
            for c in columns
        ],
        "schema": {"openAPIV3Schema": _root_schema(model)},
    }
    return {
        "apiVersion": CRD.api_version,
        "kind": CRD.name,
        "metadata": {"name": f"{kind.plural}.{kind.group}", "labels": labels},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced",
            "names": {
                "kind": kind.name,
                "listKind": f"{kind.name}List",
                "plural": kind.plural,
                "singular": kind.name.lower(),
                "categories": ["sluice", "cluster-api"] if for_cluster_api else ["sluice"],
            },
            "versions": [version],
        },
    }


def _root_schema(model: type[base.Object]) -> Json:
    raw = model.model_json_schema(by_alias=True)
    definitions = raw.pop("$defs")
    del raw["properties"]["metadata"]
    raw["required"].remove("metadata")
    if not raw["required"]:
        del raw["required"]
    made = model.KIND.name.removesuffix("Template")
    schema = _structural(raw, json.loads(json.dumps(definitions).replace("{kind}", made)))
    text = {"type": "string"}
    header = {"apiVersion": text, "kind": dict(text), "metadata": {"type": "object"}}
    schema["properties"] = header | schema["properties"]
    return schema


def _structural(node: Json, definitions: Json) -> Json:
    """Rewrite pydantic's JSON Schema into the subset that the API server takes."""
    node = dict(node)
    if "$ref" in node:
        target = definitions[node.pop("$ref").rsplit("/", 1)[1]]
        return _structural(target | node, definitions)
    if "anyOf" in node:
        options = [option for option in node.pop("anyOf") if option != {"type": "null"}]
        if len(options) == 1:
            return _structural(options[0] | node, definitions)
        node["x-kubernetes-int-or-string"] = True
    node = {name: value for name, value in node.items() if name != "title" and value is not None}
    if "properties" in node:
        fields = node["properties"].items()
        node["properties"] = {field: _structural(schema, definitions) for field, schema in fields}
    for name in node.keys() & {"items", "additionalProperties"}:
        node[name] = _structural(node[name], definitions)
    if "description" in node:
        node["description"] = " ".join(node["description"].split())
    return node

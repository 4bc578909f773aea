"""Writes the Helm chart: the objects of config/ as data, and a template that applies values."""

import importlib.resources
import json
import pathlib

from sluice.core.resources.kinds import Json
from sluice.release import manifests, values

# clusterctl gives this label to what it installs, and `clusterctl move` sees no other kinds.
_CLUSTERCTL_LABEL = "clusterctl.cluster.x-k8s.io"


def write(folder: pathlib.Path, image: str, tag: str) -> None:
    about = {
        "apiVersion": "v2",
        "name": manifests.NAME,
        "description": "Slurm and Kubernetes from one pool of hosts",
        "version": tag.removeprefix("v"),
        "appVersion": tag,
        # The admission policy on the kubelet port's certificate needs CEL's ip().
        "kubeVersion": ">=1.31.0-0",
    }
    manifests.write(folder / "Chart.yaml", [about])
    parts = {
        "everything": manifests.everything(),
        "vkubelet": manifests.vkubelet_alone(),
        "gateway": manifests.process("gateway"),
        "dashboard": manifests.process("dashboard"),
    }
    # In JSON a namespace stays a string, even one that is named 123 or true.
    files = {f"parts/{name}.json": _json(_for_helm(objects)) for name, objects in parts.items()}
    files |= {"values.yaml": values.defaults(image), "values.schema.json": _json(values.schema())}
    for template in importlib.resources.files(__package__).joinpath("templates").iterdir():
        files[f"templates/{template.name}"] = template.read_text()
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


def _for_helm(objects: list[Json]) -> list[Json]:
    for body in objects:
        if body["kind"] == "CustomResourceDefinition":
            # Helm never upgrades what is in crds/. Deleting a CRD would delete users' resources.
            body["metadata"].setdefault("annotations", {})["helm.sh/resource-policy"] = "keep"
            body["metadata"].setdefault("labels", {})[_CLUSTERCTL_LABEL] = ""
    return [body for body in objects if body["kind"] != "Namespace"]


def _json(data: object) -> str:
    return json.dumps(data, indent=1) + "\n"

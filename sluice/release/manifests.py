"""Reads config/, and picks the objects of each part that can be installed."""

import pathlib
from collections.abc import Iterable

import yaml

from sluice.core import shipped
from sluice.core.resources.kinds import Json

NAME = "sluice"
NAMESPACE = "sluice-system"
WORKLOADS = ("Deployment", "DaemonSet")
_VKUBELET_ALONE = (
    "namespace.yaml",
    "crd/sluice.dev_slurmbridges.yaml",
    "admission.yaml",
    "approval.yaml",
    "runtimeclass.yaml",
    "storageclass.yaml",
    "rbac/operating.yaml",
    "rbac/viewer.yaml",
    "rbac/vkubelet.yaml",
)


def everything() -> list[Json]:
    """The manager and the virtual kubelet, with all that they need."""
    (kustomization,) = _read(["kustomization.yaml"])
    return [*_read(kustomization["resources"]), *process("manager"), *process("vkubelet")]


def vkubelet_alone() -> list[Json]:
    objects = [*_read(_VKUBELET_ALONE), *process("vkubelet")]
    accounts = {body["metadata"]["name"] for body in objects if body["kind"] == "ServiceAccount"}
    for body in objects:
        if "subjects" in body:
            body["subjects"] = [item for item in body["subjects"] if item["name"] in accounts]
    return objects


def process(name: str) -> list[Json]:
    """Its workload, and any Service."""
    return _read([f"deployments/{name}.yaml"])


def write(file: pathlib.Path, objects: list[Json]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    text = yaml.dump_all(objects, Dumper=yaml.CSafeDumper, sort_keys=False, width=1 << 20)
    file.write_text(text)


def _read(files: Iterable[str]) -> list[Json]:
    texts = ((shipped.CONFIG / name).read_text() for name in files)
    return [body for text in texts for body in yaml.load_all(text, yaml.CSafeLoader)]

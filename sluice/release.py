"""Writes what an admin installs, from config/: a clusterctl repository, and two kustomizations.

One manager serves all three providers, and speaks one protocol with the virtual kubelet. So all
that runs is the infrastructure provider's, which clusterctl upgrades last; the others bring CRDs.
"""

import copy
import importlib.metadata
import pathlib
import re
import shutil
import urllib.parse
from collections.abc import Iterable

import yaml

from sluice.core import shipped
from sluice.core.errors import SluiceError
from sluice.core.resources import bootstrap, controlplane
from sluice.core.resources.kinds import Json

NAME = "sluice"
NAMESPACE = "sluice-system"
# Each provider's word in file names, and its type.
PROVIDERS = {
    "bootstrap": "BootstrapProvider",
    "control-plane": "ControlPlaneProvider",
    "infrastructure": "InfrastructureProvider",
}
_BY_GROUP = {bootstrap.GROUP: "bootstrap", controlplane.GROUP: "control-plane"}
_DEPLOYMENTS = ("deployments/manager.yaml", "deployments/vkubelet.yaml", "deployments/gateway.yaml")
_VKUBELET_ALONE = (
    "namespace.yaml",
    "crd/sluice.dev_slurmbridges.yaml",
    "admission.yaml",
    "runtimeclass.yaml",
    "storageclass.yaml",
    "rbac/operating.yaml",
    "rbac/vkubelet.yaml",
    "deployments/vkubelet.yaml",
    "deployments/gateway.yaml",
)
# clusterctl refuses a name with no registry, which is told by a dot or a port, or is localhost.
_IMAGE = re.compile(
    r"(?=localhost/|[^/]*[.:])[A-Za-z0-9][-A-Za-z0-9.]*(:[0-9]+)?(/[a-z0-9]+([-._]+[a-z0-9]+)*)+"
)


def version() -> str:
    return f"v{importlib.metadata.version('cluster-api-provider-sluice')}"


def write(folder: pathlib.Path, image: str, tag: str) -> pathlib.Path:
    """Add one version to the folder. Return the clusterctl configuration that names it."""
    if len(image) > 255 or not _IMAGE.fullmatch(image):
        raise SluiceError(f"{image!r} is not an image's name. Give REGISTRY/PATH, with no tag.")
    try:
        return _write(folder.resolve(), image, tag)
    except OSError as error:
        raise SluiceError(f"Cannot write into {folder}: {error}. Name another folder.") from None


def _write(folder: pathlib.Path, image: str, tag: str) -> pathlib.Path:
    providers = []
    # No variable here: to list images, clusterctl parses their names without filling any in.
    for provider, objects in _components(f"{image}:{tag}").items():
        target = _made(folder / f"{provider}-{NAME}" / tag)
        shutil.copy(shipped.CONFIG / "metadata.yaml", target)
        file = target / f"{provider}-components.yaml"
        file.write_text(_dump(objects))
        url = urllib.parse.quote(bytes(target.with_name("latest") / file.name))
        providers.append({"name": NAME, "type": PROVIDERS[provider], "url": url})
    templates = shipped.CONFIG / "templates"
    shutil.copytree(templates, folder / f"infrastructure-{NAME}" / tag, dirs_exist_ok=True)
    _write_kustomization(_made(folder / "vkubelet"), _vkubelet_alone(), image, tag)
    dashboard = _read(["deployments/dashboard.yaml"])
    _write_kustomization(_made(folder / "dashboard"), dashboard, image, tag)
    (folder / "clusterctl.yaml").write_text(_dump([{"providers": providers}]))
    return folder / "clusterctl.yaml"


def _components(image: str) -> dict[str, list[Json]]:
    (kustomization,) = _read(["kustomization.yaml"])
    everything = _read([*kustomization["resources"], *_DEPLOYMENTS])
    (namespace,) = (body for body in everything if body["kind"] == "Namespace")
    found = {provider: [copy.deepcopy(namespace)] for provider in _BY_GROUP.values()}
    for body in everything:
        if body["kind"] == "ClusterRoleBinding":
            # `clusterctl delete` leaves a cluster-scoped object behind unless it is named so.
            name = body["metadata"]["name"].removeprefix(f"{NAME}-")
            body["metadata"]["name"] = f"{NAMESPACE}-{name}"
        if body["kind"] in ("Deployment", "DaemonSet"):
            body["spec"]["template"]["spec"]["containers"][0]["image"] = image
        provider = _BY_GROUP.get(body.get("spec", {}).get("group"), "infrastructure")
        found.setdefault(provider, []).append(body)
    return found


def _vkubelet_alone() -> list[Json]:
    objects = _read(_VKUBELET_ALONE)
    accounts = {body["metadata"]["name"] for body in objects if body["kind"] == "ServiceAccount"}
    for body in objects:
        if "subjects" in body:
            body["subjects"] = [item for item in body["subjects"] if item["name"] in accounts]
    return objects


def _write_kustomization(folder: pathlib.Path, objects: list[Json], image: str, tag: str) -> None:
    kustomization = {
        "apiVersion": "kustomize.config.k8s.io/v1beta1",
        "kind": "Kustomization",
        "resources": ["resources.yaml"],
        "images": [{"name": NAME, "newName": image, "newTag": tag}],
    }
    (folder / "resources.yaml").write_text(_dump(objects))
    (folder / "kustomization.yaml").write_text(_dump([kustomization]))


def _read(files: Iterable[str]) -> list[Json]:
    texts = ((shipped.CONFIG / name).read_text() for name in files)
    return [body for text in texts for body in yaml.load_all(text, yaml.CSafeLoader)]


def _dump(objects: list[Json]) -> str:
    return yaml.dump_all(objects, Dumper=yaml.CSafeDumper, sort_keys=False, width=1 << 20)


def _made(folder: pathlib.Path) -> pathlib.Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder

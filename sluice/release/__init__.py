"""Writes what an admin installs, from config/: clusterctl's files, a chart and kustomizations."""

import importlib.metadata
import pathlib
import re

from sluice.core.errors import SluiceError
from sluice.core.resources.kinds import Json
from sluice.release import chart, manifests, providers
from sluice.release.manifests import NAME, NAMESPACE
from sluice.release.providers import PROVIDERS

__all__ = ["NAME", "NAMESPACE", "PROVIDERS", "version", "write"]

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
    alone = [*manifests.vkubelet_alone(), *manifests.process("gateway")]
    try:
        _write_kustomization(folder / "vkubelet", alone, image, tag)
        _write_kustomization(folder / "dashboard", manifests.process("dashboard"), image, tag)
        chart.write(folder / "chart", image, tag)
        return providers.write(folder.resolve(), image, tag)
    except OSError as error:
        raise SluiceError(f"Cannot write into {folder}: {error}. Name another folder.") from None


def _write_kustomization(folder: pathlib.Path, objects: list[Json], image: str, tag: str) -> None:
    kustomization = {
        "apiVersion": "kustomize.config.k8s.io/v1beta1",
        "kind": "Kustomization",
        "resources": ["resources.yaml"],
        "images": [{"name": NAME, "newName": image, "newTag": tag}],
    }
    manifests.write(folder / "resources.yaml", objects)
    manifests.write(folder / "kustomization.yaml", [kustomization])

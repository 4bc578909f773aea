"""Writes the files of clusterctl's three providers.

One manager serves all three, and speaks one protocol with the virtual kubelet. So all that runs is
the infrastructure provider's, which clusterctl upgrades last; the others bring CRDs.
"""

import copy
import pathlib
import shutil
import urllib.parse

from sluice.core import shipped
from sluice.core.resources import bootstrap, controlplane
from sluice.core.resources.kinds import Json
from sluice.release import manifests
from sluice.release.manifests import NAME, NAMESPACE

# Each provider's word in file names, and its type.
PROVIDERS = {
    "bootstrap": "BootstrapProvider",
    "control-plane": "ControlPlaneProvider",
    "infrastructure": "InfrastructureProvider",
}
_BY_GROUP = {bootstrap.GROUP: "bootstrap", controlplane.GROUP: "control-plane"}


def write(folder: pathlib.Path, image: str, tag: str) -> pathlib.Path:
    """Add one version to a local repository. Return the configuration that names it."""
    providers = []
    # No variable here: to list images, clusterctl parses their names without filling any in.
    for provider, objects in _components(f"{image}:{tag}").items():
        target = folder / f"{provider}-{NAME}" / tag
        file = target / f"{provider}-components.yaml"
        manifests.write(file, objects)
        shutil.copy(shipped.CONFIG / "metadata.yaml", target)
        url = urllib.parse.quote(bytes(target.with_name("latest") / file.name))
        providers.append({"name": NAME, "type": PROVIDERS[provider], "url": url})
    templates = shipped.CONFIG / "templates"
    shutil.copytree(templates, folder / f"infrastructure-{NAME}" / tag, dirs_exist_ok=True)
    manifests.write(folder / "clusterctl.yaml", [{"providers": providers}])
    return folder / "clusterctl.yaml"


def _components(image: str) -> dict[str, list[Json]]:
    everything = [*manifests.everything(), *manifests.process("gateway")]
    (namespace,) = (body for body in everything if body["kind"] == "Namespace")
    found = {provider: [copy.deepcopy(namespace)] for provider in _BY_GROUP.values()}
    for body in everything:
        if body["kind"] == "ClusterRoleBinding":
            # `clusterctl delete` leaves a cluster-scoped object behind unless it is named so.
            name = body["metadata"]["name"].removeprefix(f"{NAME}-")
            body["metadata"]["name"] = f"{NAMESPACE}-{name}"
        if body["kind"] in manifests.WORKLOADS:
            body["spec"]["template"]["spec"]["containers"][0]["image"] = image
        provider = _BY_GROUP.get(body.get("spec", {}).get("group"), "infrastructure")
        found.setdefault(provider, []).append(body)
    return found

"""The real clusterctl, run inside the lab's network on a repository that `sluice release` wrote."""

import yaml

from sluice import release
from sluice.core import shipped
from sluice.lab import commands, kubectl, layout, network
from tests.e2e import harness as h

FOLDER = layout.STATE / "clusterctl"
IMAGE = f"{layout.DOMAIN}/sluice"
PROVIDERS = [f"--{provider}={release.NAME}" for provider in release.PROVIDERS]
TEMPLATE_VARIABLES = {
    "SHARED_DIR": "/shared",
    "POD_ACCOUNT": "lab1",
    "HOST_LABELS": "{sluice.dev/pool: lab}",
}
_CORE = ("cluster-api", "v1.14.2")


def run(*words, **variables):
    """On the cluster that the tests are pointed at."""
    settings = {"CLUSTERCTL_DISABLE_VERSIONCHECK": "true", "HOME": str(FOLDER), **variables}
    settings |= {"KUBECONFIG": str(from_inside(layout.KUBECONFIG)), "NO_COLOR": "1"}
    program = kubectl.PROGRAM.with_name("clusterctl")
    config = f"--config={FOLDER}/with-core.yaml"
    return commands.run(*network.enter(), program, *words, config, env=settings, timeout=300)


def from_inside(kubeconfig):
    """A copy with the API server's own address, in place of its published one."""
    copy = FOLDER / f"{kubeconfig.name}-inside"
    if not copy.exists():
        found = commands.run(*kubectl.command(f"--kubeconfig={kubeconfig}", "get", "--raw=/api"))
        address = yaml.safe_load(found)["serverAddressByClientCIDRs"][0]["serverAddress"]
        body = yaml.safe_load(kubeconfig.read_text())
        body["clusters"][0]["cluster"]["server"] = f"https://{address}"
        copy.write_text(yaml.safe_dump(body))
    return copy


def write_repository():
    h.sluice("release", FOLDER, "--image", IMAGE)
    # The lab runs Cluster API as processes, so for clusterctl it has only a namespace.
    core = FOLDER.joinpath(*_CORE)
    core.mkdir(parents=True, exist_ok=True)
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "capi-system"}}
    (core / "core-components.yaml").write_text(yaml.safe_dump(namespace))
    metadata = yaml.safe_load((shipped.CONFIG / "metadata.yaml").read_text())
    metadata["releaseSeries"][0] |= {"major": 1, "minor": 14}
    (core / "metadata.yaml").write_text(yaml.safe_dump(metadata))
    config = yaml.safe_load((FOLDER / "clusterctl.yaml").read_text())
    url = str(core / "core-components.yaml")
    config["providers"].append({"name": _CORE[0], "type": "CoreProvider", "url": url})
    (FOLDER / "with-core.yaml").write_text(yaml.safe_dump(config))


def init():
    # clusterctl insists on cert-manager, for Cluster API's webhooks. Sluice itself has none.
    h.apply(*map(_stand_in_for_cert_manager, ("Issuer", "Certificate")))
    h.run("wait", "--for=condition=Established", "crds", "--selector=stand-in")
    theirs = h.run("get", "crds", "--selector=cluster.x-k8s.io/provider", "--output=name").split()
    theirs.append("customresourcedefinition/labcontrolplanes.controlplane.cluster.x-k8s.io")
    h.run("label", *theirs, "clusterctl.cluster.x-k8s.io=", "--overwrite")
    run("init", *PROVIDERS)


def generate(name, *options):
    words = ["--infrastructure=sluice", "--target-namespace=default", *options]
    return run("generate", "cluster", name, *words, **TEMPLATE_VARIABLES)


def _stand_in_for_cert_manager(kind):
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.cert-manager.io", "labels": {"stand-in": ""}},
        "spec": {
            "group": "cert-manager.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }

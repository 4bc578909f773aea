"""Cluster API's core and kubeadm bootstrap managers, run as plain processes."""

import base64
import pathlib
from typing import Any

import yaml

from sluice.core.resources.kinds import Json
from sluice.lab import certificates, kubectl, layout, services

# Each manager's program, and the port of its webhooks.
MANAGERS = {"core": 9443, "kubeadm": 9444}
_FOR_PODS_ONLY = {"Deployment", "Service", "Certificate", "Issuer"}


def start(folder: pathlib.Path) -> None:
    certificates.issue("webhooks", serves=["127.0.0.1"])
    for name, port in MANAGERS.items():
        kubeconfig = kubectl.account_kubeconfig(*install(folder / name, port))
        services.start(f"capi-{name}", [folder / "bin" / name, *flags(kubeconfig, port)])


def install(manifests: pathlib.Path, port: int) -> tuple[str, str]:
    """Return the namespace and the name of the manager's service account."""
    objects = without_pods(kubectl.run("kustomize", manifests / "default"), port, certificates.CA)
    kubectl.apply(objects)
    account = next(item["metadata"] for item in objects if item["kind"] == "ServiceAccount")
    return account["namespace"], account["name"]


def without_pods(manifests: str, port: int, authority: pathlib.Path) -> list[Json]:
    """A manager's objects, for a plain process that has its webhooks on this port."""
    objects = yaml.load_all(manifests, yaml.CSafeLoader)
    kept = (item for item in objects if item["kind"] not in _FOR_PODS_ONLY)
    return [_call_by_url(item, port, authority) for item in kept]


def flags(kubeconfig: pathlib.Path, port: int) -> list[str]:
    return [
        f"--kubeconfig={kubeconfig}",
        f"--webhook-port={port}",
        f"--webhook-cert-dir={layout.PKI}",
        "--webhook-cert-name=webhooks.crt",
        "--webhook-key-name=webhooks.key",
        f"--health-addr=127.0.0.1:{port + 100}",
        "--diagnostics-address=0",
        "--feature-gates=ClusterTopology=true",
    ]


def wait() -> None:
    for name, port in MANAGERS.items():
        services.wait_for_port(f"capi-{name}", port)


def _call_by_url(item: Json, port: int, authority: pathlib.Path) -> Json:
    """Point an object's webhooks at a process instead of a Service."""
    hooks: list[Any] = item.get("webhooks", [])
    if conversion := item.get("spec", {}).get("conversion", {}).get("webhook"):
        hooks = [conversion]
    for hook in hooks:
        hook["clientConfig"] = {
            "url": f"https://127.0.0.1:{port}{hook['clientConfig']['service']['path']}",
            "caBundle": base64.b64encode(authority.read_bytes()).decode(),
        }
    return item

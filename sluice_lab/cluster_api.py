"""Cluster API's core and kubeadm bootstrap managers, run as plain processes."""

import base64
import pathlib
from typing import Any

import yaml

from sluice.resources.kinds import Json
from sluice_lab import certificates, commands, kubectl, layout, network, services

# Each manager's program, and the port of its webhooks.
_MANAGERS = {"core": 9443, "kubeadm": 9444}
_FOR_PODS_ONLY = {"Deployment", "Service", "Certificate", "Issuer"}


def start(folder: pathlib.Path) -> None:
    certificate, key = certificates.issue("webhooks", serves=["127.0.0.1"])
    for name, port in _MANAGERS.items():
        rendered = kubectl.run("kustomize", folder / name / "default")
        objects = list(yaml.load_all(rendered, yaml.CSafeLoader))
        kubectl.apply(
            _call_by_url(item, port) for item in objects if item["kind"] not in _FOR_PODS_ONLY
        )
        account = next(item["metadata"] for item in objects if item["kind"] == "ServiceAccount")
        flags = [
            f"--kubeconfig={kubectl.account_kubeconfig(account['namespace'], account['name'])}",
            f"--webhook-port={port}",
            f"--webhook-cert-dir={layout.PKI}",
            f"--webhook-cert-name={certificate.name}",
            f"--webhook-key-name={key.name}",
            f"--health-addr=127.0.0.1:{port + 100}",
            "--diagnostics-address=0",
        ]
        services.start(f"capi-{name}", [folder / "bin" / name, *flags])


def wait() -> None:
    for name, port in _MANAGERS.items():
        listeners = [*network.enter(), "ss", "--no-header", "-ltn", f"sport = :{port}"]
        services.wait_until_ready(f"capi-{name}", lambda: commands.run(*listeners))  # noqa: B023


def _call_by_url(item: Json, port: int) -> Json:
    """Point an object's webhooks at a process instead of a Service."""
    hooks: list[Any] = item.get("webhooks", [])
    if conversion := item.get("spec", {}).get("conversion", {}).get("webhook"):
        hooks = [conversion]
    for hook in hooks:
        hook["clientConfig"] = {
            "url": f"https://127.0.0.1:{port}{hook['clientConfig']['service']['path']}",
            "caBundle": base64.b64encode(certificates.CA.read_bytes()).decode(),
        }
    return item

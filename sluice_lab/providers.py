"""Sluice itself, run in the lab under the RBAC that it ships."""

import shlex
import sys

from sluice_lab import certificates, kubectl, layout, services

_NAMESPACE = "sluice-system"


def install() -> None:
    kubectl.run("apply", "--server-side", "--force-conflicts", "-k", layout.shipped("config"))
    kubectl.apply([{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team-b"}}])
    kubectl.run("wait", "--for=condition=Established", "crd", "--all")


def start() -> None:
    certificate, key = certificates.issue("vkubelet", serves=[layout.ADDRESS])
    kubelet_api = [f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}"]
    hook = layout.STATE / "bin/reset-hook"
    reimage = f'{shlex.quote(sys.executable)} -m sluice_cli lab reimage "$SLUICE_HOST"'
    hook.write_text(f"#!/bin/sh\nexec {reimage}\n")
    hook.chmod(0o755)
    _start("manager", f"--work-dir={layout.STATE}/manager", f"--reset-hook={hook}")
    _start("vkubelet", f"--address={layout.ADDRESS}", *kubelet_api)


def _start(name: str, *flags: str) -> None:
    kubeconfig = kubectl.account_kubeconfig(_NAMESPACE, f"sluice-{name}")
    if name in services.names():
        services.kill(name)
    services.start(
        name, [sys.executable, "-m", "sluice_cli", name, f"--kubeconfig={kubeconfig}", *flags]
    )

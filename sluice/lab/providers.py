"""Sluice itself, run in the lab under the RBAC that it ships."""

import shlex
import sys

from sluice.core import shipped
from sluice.lab import kubectl, layout, services

_NAMESPACE = "sluice-system"


def install() -> None:
    kubectl.run("apply", "--server-side", "--force-conflicts", "-k", shipped.CONFIG)
    kubectl.apply([{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team-b"}}])
    _allow_address()
    kubectl.run("wait", "--for=condition=Established", "crd", "--all")


def start() -> None:
    hook = layout.STATE / "bin/reset-hook"
    reimage = f'{shlex.quote(sys.executable)} -m sluice.cli lab reimage "$SLUICE_HOST"'
    hook.write_text(f"#!/bin/sh\nexec {reimage}\n")
    hook.chmod(0o755)
    # The hosts share their cores, so two benchmarks at once would measure each other.
    alone = "--parallel-benchmarks=1"
    layout.ROLES.mkdir(exist_ok=True)
    admins = f"--reset-hook={hook}", f"--roles-dir={layout.ROLES}"
    _start("manager", f"--work-dir={layout.STATE}/manager", *admins, alone)
    addresses = f"--address={layout.ADDRESS}", f"--pod-addresses={layout.SLURM_POD_NETWORK}"
    _start("vkubelet", *addresses, f"--cert-dir={layout.PKI}")


def _allow_address() -> None:
    """Outside a pod, the virtual kubelet may approve a certificate only for what it is given."""
    name, version = "lab-vkubelet-address", "rbac.authorization.k8s.io/v1"
    rule = {"apiGroups": ["sluice.dev"], "resources": ["addresses"], "verbs": ["use"]}
    role = {"kind": "ClusterRole", "rules": [rule | {"resourceNames": [layout.ADDRESS]}]}
    account = {"kind": "ServiceAccount", "name": "sluice-vkubelet", "namespace": _NAMESPACE}
    binding = {
        "kind": "ClusterRoleBinding",
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name},
        "subjects": [account],
    }
    common = {"apiVersion": version, "metadata": {"name": name}}
    kubectl.apply([{**common, **role}, {**common, **binding}])


def _start(name: str, *flags: str) -> None:
    kubeconfig = kubectl.account_kubeconfig(_NAMESPACE, f"sluice-{name}")
    if name in services.names():
        services.kill(name)
    services.start(
        name, [sys.executable, "-m", "sluice.cli", name, f"--kubeconfig={kubeconfig}", *flags]
    )

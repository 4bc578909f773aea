"""What a claim for a Kubernetes node leaves on a host: containers, volumes, keys and state."""

from __future__ import annotations

import contextlib
import hashlib
import pathlib
import re
from collections.abc import Iterable, Iterator

from sluice.agent import facts, system, traces
from sluice.agent.baseline import Baseline
from sluice.agent.traces import Trace

KUBELET, CONTAINERD = UNITS = ("kubelet.service", "containerd.service")
# Its keys are in these, so cleaning must be able to reach them.
KEY_FOLDERS = ("/etc/kubernetes", "/var/lib/kubelet")

_KUBEADM = "/run/kubeadm"
# Nothing but Kubernetes writes in these.
_OWN = (
    *("/var/lib/kubelet", "/var/log/pods", "/var/log/containers", _KUBEADM),
    *("/run/flannel", "/run/calico", "/var/lib/calico", "/run/cilium"),
)
_ETCD, _ETCD_POD = "/var/lib/etcd", pathlib.Path("/etc/kubernetes/manifests/etcd.yaml")
_MANIFESTS = "/etc/kubernetes/manifests"
FOLDERS = (*_OWN, _ETCD, "/etc/kubernetes", _MANIFESTS, "/etc/rancher", "/var/lib/rancher")
_KUBEADMS = re.compile(
    r"/etc/kubernetes/((pki|tmp)(/.*)?|manifests/(etcd|kube-.*)\.yaml|manifests/\.kubelet-keep"
    r"|((bootstrap-)?kubelet|(super-)?admin|controller-manager|scheduler)\.conf)"
)
_PODS_MOUNTS = re.compile(
    r"/run/netns/cni-.*|/run/containerd/(io\.containerd\.grpc\.v1\.cri|[^/]+/k8s\.io)/.*"
)
# Each of these ports asks for the cluster's certificates.
_KUBELETS_PORT = 'port port="10250" protocol="tcp"'
_SERVED = {
    "/etc/kubernetes/pki/sa.key": 'port port="6443" protocol="tcp"',
    "/etc/kubernetes/pki/etcd/ca.key": 'port port="2379-2380" protocol="tcp"',
    "/etc/sluice/keepalived.conf": 'protocol value="112"',
}
_CTR = ("ctr", "--namespace=k8s.io")


def is_set_up_by(paths: Iterable[str]) -> bool:
    """Whether a cloud-config that writes these files is kubeadm's."""
    return any(system.is_below(path, _KUBEADM) for path in paths)


def traffic(paths: Iterable[str]) -> list[str]:
    """What firewalld must accept for a cloud-config that writes these files."""
    return [_KUBELETS_PORT, *(_SERVED[path] for path in paths if path in _SERVED)]


def authority() -> str | None:
    """Tells one cluster from another."""
    with contextlib.suppress(FileNotFoundError):
        return hashlib.sha256(pathlib.Path("/etc/kubernetes/pki/ca.crt").read_bytes()).hexdigest()
    return None


def holds_pod(process: system.Process) -> bool:
    return facts.is_pod(process.cgroups) or (_is_shim(process) and " k8s.io " in process.command)


def _is_shim(process: system.Process) -> bool:
    """containerd runs one for each pod, and one for each of Docker's containers."""
    return process.name == "containerd-shim" and process.uid == 0


def is_containerd_shared() -> bool:
    """To stop it would then stop Docker, or leave others' containers without it."""
    return any(
        p.name == "dockerd" or (_is_shim(p) and not holds_pod(p)) for p in system.processes()
    )


def containers() -> Iterator[Trace]:
    """Images stay, so that the next start is quick."""
    listed = system.run(*_CTR, "--connect-timeout=1s", "containers", "list", "--quiet")
    if names := listed.stdout.split():
        yield Trace(f"{len(names)} containers of Kubernetes", lambda: _remove_containers(names))


def is_volume(mount: system.Mount) -> bool:
    inside = any(mount.path.startswith(f"{folder}/") for folder in _OWN)
    return inside or _PODS_MOUNTS.fullmatch(mount.path) is not None


def files(before: Baseline) -> Iterator[Trace]:
    # An etcd that kubeadm did not start is somebody's database. Its manifest therefore goes last.
    for folder in (*_OWN, *([_ETCD] if _ETCD_POD.exists() else [])):
        yield from map(traces.file, before.written_since(folder))
    written = {*before.written_since("/etc/kubernetes"), *before.written_since(_MANIFESTS)}
    for path in sorted(written):
        if _KUBEADMS.fullmatch(str(path)):
            yield traces.file(path)


def _remove_containers(names: list[str]) -> None:
    if tasks := system.run(*_CTR, "tasks", "list", "--quiet").stdout.split():
        system.run(*_CTR, "tasks", "delete", "--force", *tasks)
    system.require(*_CTR, "containers", "delete", *names)

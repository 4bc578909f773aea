"""The real Kueue, compiled from its Go module, as a process beside the lab's API server."""

import contextlib
import json
import pathlib
import shutil

import yaml

from sluice.lab import certificates, cluster_api, kubectl, layout, services
from sluice.lab.build import cache, programs
from tests.e2e import harness as h

API = "kueue.x-k8s.io/v1beta2"
_MODULE = pathlib.Path(__file__).parent
_PORT = 9445
# Kueue reads its metrics' certificate from one fixed place, so it gets an /etc of its own.
_OWN_ETC = """
mount -t tmpfs tmpfs /etc; mkdir -p /etc/kueue/metrics; ln -s "$1" /etc/kueue/metrics/certs
shift; exec "$@"
"""


@contextlib.contextmanager
def running():
    manifests = kubectl.run("kustomize", _folder() / "config/default")
    objects = cluster_api.without_pods(manifests, _PORT, certificates.CA)
    objects = [item for item in objects if item["kind"] != "APIService"]
    try:
        kubectl.apply(objects)
        start()
        yield
        # Only Kueue takes its finalizers off them.
        for kind in ("workloads", "localqueues", "clusterqueues", "resourceflavors", "topologies"):
            h.run("delete", f"{kind}.kueue.x-k8s.io", "--all", "--timeout=60s")
    finally:
        everything = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        h.run("delete", "--filename=-", "--ignore-not-found", "--wait=false", stdin=everything)
        services.remove("kueue")


def _folder():
    pins = (_MODULE / "go.mod").read_text()
    return cache.cached("kueue", "Compiling Kueue (some minutes, once)", [pins], _build)


def _build(folder):
    programs.go_tools(_MODULE, folder)
    shutil.copytree(programs.go_source("sigs.k8s.io/kueue", folder) / "config", folder / "config")


def start(**more):
    """Or start it again, with more settings."""
    services.remove("kueue")
    (own := layout.STATE / "kueue").mkdir(exist_ok=True)
    pair = certificates.issue("kueue", serves=["127.0.0.1"])
    for source, name in zip(pair, ("tls.crt", "tls.key"), strict=True):
        shutil.copy(source, own / name)
    settings = {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "health": {"healthProbeBindAddress": f"127.0.0.1:{_PORT + 100}"},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": "127.0.0.1", "port": _PORT, "certDir": str(own)},
        "leaderElection": {"leaderElect": False},
        "internalCertManagement": {"enable": False},
        "integrations": {"frameworks": ["batch/job"]},
        "featureGates": {"VisibilityOnDemand": False},
    }
    (own / "config.yaml").write_text(yaml.safe_dump(settings | more))
    kubeconfig = kubectl.account_kubeconfig("kueue-system", "kueue-controller-manager")
    command = [_folder() / "bin/kueue", f"--kubeconfig={kubeconfig}", f"--config={own}/config.yaml"]
    services.start("kueue", ["unshare", "--mount", "sh", "-ec", _OWN_ETC, "sh", own, *command])
    services.wait_for_port("kueue", _PORT)

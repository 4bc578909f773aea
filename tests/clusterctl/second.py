"""A second management cluster in the lab's network, with its own authority and no kubelet."""

import contextlib
import sys

from sluice import release
from sluice.core import pki
from sluice.core.kube import kubeconfigs
from sluice.lab import certificates, cluster_api, kubectl, layout, services
from sluice.lab.build import programs
from tests.e2e import clusterctl, management

KUBECONFIG = layout.STATE / "second-kubeconfig"
_PREFIX = "second-"
# Added to each of the lab's own ports.
_OFFSET = 10
_SERVER = f"https://{layout.ADDRESS}:{layout.API_PORT + _OFFSET}"
_CA = layout.PKI / "second-ca.crt"


@contextlib.contextmanager
def running():
    try:
        start()
        yield KUBECONFIG
    finally:
        for name in services.names():
            if name.startswith(_PREFIX):
                services.remove(name)


def start():
    with management.at(KUBECONFIG):
        _start_kubernetes()
        kubectl.run("apply", "--server-side", "--filename", layout.DATA / "cloud.yaml")
        folder = programs.cluster_api()
        for name, port in cluster_api.MANAGERS.items():
            kubeconfig = _account(*cluster_api.install(folder / name, port + _OFFSET))
            _start(name, folder / "bin" / name, *cluster_api.flags(kubeconfig, port + _OFFSET))
        clusterctl.init()
        # The Deployments have nowhere to run, so the same programs run as processes.
        _start_sluice("manager", f"--work-dir={layout.STATE}/second-manager")
        _start_sluice("vkubelet", f"--address={layout.ADDRESS}", f"--port={10250 + _OFFSET}")
        for name, port in cluster_api.MANAGERS.items():
            services.wait_for_port(_PREFIX + name, port + _OFFSET)


def _start_kubernetes():
    authority, binaries = pki.new_authority("second"), programs.kubernetes()
    certificates.save("second-ca", authority)
    admin = pki.issue(authority, "admin", group="system:masters")
    client, client_key = certificates.save("second-admin", admin)
    server = pki.issue(authority, "kube-apiserver", serves=[layout.ADDRESS, "127.0.0.1"])
    certificate, key = certificates.save("second-server", server)
    _start(
        "apiserver",
        binaries / "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        "--etcd-prefix=/second",
        f"--advertise-address={layout.ADDRESS}",
        f"--secure-port={layout.API_PORT + _OFFSET}",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--authorization-mode=RBAC",
        f"--client-ca-file={_CA}",
        f"--tls-cert-file={certificate}",
        f"--tls-private-key-file={key}",
        f"--kubelet-client-certificate={client}",
        f"--kubelet-client-key={client_key}",
        "--kubelet-preferred-address-types=InternalIP",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={certificate}",
        f"--service-account-signing-key-file={key}",
    )
    port = layout.STATE / "second-port"
    forwarder = [sys.executable, "-m", "sluice.lab.forwarder", port, str(layout.API_PORT + _OFFSET)]
    services.start(f"{_PREFIX}forwarder", forwarder, namespace=None)
    services.wait_until_ready(f"{_PREFIX}forwarder", port.exists)
    published = f"https://127.0.0.1:{port.read_text()}"
    KUBECONFIG.write_text(kubeconfigs.render("second", published, authority.certificate, admin))
    services.wait_until_ready(f"{_PREFIX}apiserver", lambda: kubectl.run("get", "--raw=/readyz"))
    inside = f"--kubeconfig={clusterctl.from_inside(KUBECONFIG)}"
    common = [inside, "--leader-elect=false", "--secure-port=0"]
    _start("controllers", binaries / "kube-controller-manager", *common, f"--root-ca-file={_CA}")
    _start("scheduler", binaries / "kube-scheduler", *common)


def _start_sluice(name, *flags):
    kubeconfig = _account(release.NAMESPACE, f"sluice-{name}")
    _start(name, sys.executable, "-m", "sluice.cli", name, f"--kubeconfig={kubeconfig}", *flags)


def _account(namespace, name):
    token = kubectl.run("create", "token", name, f"--namespace={namespace}").strip()
    path = layout.PKI / f"{_PREFIX}{name}.kubeconfig"
    path.write_text(kubeconfigs.render(name, _SERVER, _CA.read_text(), token))
    return path


def _start(name, *argv):
    services.start(_PREFIX + name, argv)

"""The lab's Kubernetes: etcd, the API server, the controller manager and the scheduler."""

import pathlib
import sys

from sluice.core import local_lab, pki
from sluice.core.kube import kubeconfigs
from sluice.lab import certificates, commands, kubectl, layout, scratch, services

_ETCD = "http://127.0.0.1:2379"


def start(programs: pathlib.Path, servers: pathlib.Path) -> None:
    urls = [f"--listen-client-urls={_ETCD}", f"--advertise-client-urls={_ETCD}"]
    # The lab's data ends with the lab, so it need not survive a power cut.
    services.start("etcd", [*scratch.etcd(layout.STATE, servers), *urls])
    services.start("kube-apiserver", [programs / "kube-apiserver", *_api_server_flags()])
    forwarder = [sys.executable, "-m", "sluice.lab.forwarder", str(local_lab.PORT_FILE)]
    services.start("forwarder", forwarder, namespace=None)
    services.wait_until_ready("forwarder", local_lab.published_server)
    _write_kubeconfig(
        layout.KUBECONFIG, local_lab.published_server(), "lab-admin", "system:masters"
    )
    services.wait_until_ready("kube-apiserver", lambda: kubectl.run("get", "--raw=/readyz"))
    _start_controller(
        programs / "kube-controller-manager",
        "--controllers=*,bootstrapsigner,tokencleaner",
        "--use-service-account-credentials",
        f"--service-account-private-key-file={layout.PKI}/service-accounts.key",
        f"--root-ca-file={certificates.CA}",
        f"--cluster-signing-cert-file={certificates.CA}",
        f"--cluster-signing-key-file={certificates.CA_KEY}",
        f"--flex-volume-plugin-dir={layout.STATE}/flex-volumes",
    )
    _start_controller(programs / "kube-scheduler")


def wait_for_controllers() -> None:
    """No pod is admitted until its namespace has a default service account."""
    services.wait_until_ready(
        "kube-controller-manager", lambda: kubectl.run("get", "serviceaccount", "default")
    )


def _api_server_flags() -> list[str]:
    names = [layout.ADDRESS, "127.0.0.1", "10.96.0.1", layout.DOMAIN, "kubernetes.default.svc"]
    certificate, key = certificates.issue("kube-apiserver", serves=names)
    client, client_key = certificates.issue("kubelet-client", group="system:masters")
    verifier, signer = certificates.save("service-accounts", pki.new_authority("service-accounts"))
    proxy_ca, _ = certificates.save("front-proxy-ca", pki.new_authority("front-proxy"))
    return [
        f"--etcd-servers={_ETCD}",
        f"--advertise-address={layout.ADDRESS}",
        f"--secure-port={layout.API_PORT}",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--authorization-mode=Node,RBAC",
        "--enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement",
        "--enable-bootstrap-token-auth",
        "--allow-privileged",
        f"--client-ca-file={certificates.CA}",
        f"--requestheader-client-ca-file={proxy_ca}",
        f"--tls-cert-file={certificate}",
        f"--tls-private-key-file={key}",
        f"--kubelet-client-certificate={client}",
        f"--kubelet-client-key={client_key}",
        f"--kubelet-certificate-authority={certificates.CA}",
        "--kubelet-preferred-address-types=InternalIP",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={verifier}",
        f"--service-account-signing-key-file={signer}",
    ]


def _start_controller(program: pathlib.Path, *flags: commands.Word) -> None:
    kubeconfig = layout.PKI / f"{program.name}.kubeconfig"
    _write_kubeconfig(kubeconfig, layout.SERVER, f"system:{program.name}", None)
    common = [f"--kubeconfig={kubeconfig}", "--leader-elect=false", "--secure-port=0"]
    services.start(program.name, [program, *common, *flags])


def _write_kubeconfig(path: pathlib.Path, server: str | None, user: str, group: str | None) -> None:
    authority = certificates.authority()
    identity = pki.issue(authority, user, group=group)
    path.touch(mode=0o600)
    path.write_text(kubeconfigs.render(layout.NAME, server or "", authority.certificate, identity))

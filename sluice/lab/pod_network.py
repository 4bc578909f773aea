"""What every cluster has: routes between its pods, kube-proxy and CoreDNS. And Sluice's gateways.

A worker runs kube-proxy and its gateway as units beside its kubelet, which is quicker than as pods.
"""

import json
import pathlib
import secrets
import sys

from sluice.core import pki
from sluice.core.kube import kubeconfigs
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json
from sluice.lab import certificates, kubectl, layout, network, services

# Hosts run their gateways from here.
SOURCE = pathlib.Path(__file__).parents[2]
# The lab's virtual machines have port 53.
_DNS_PORT = 5353
_KEY = layout.PKI / "gateway.key"
_COREFILE = """\
cluster.local:{port} in-addr.arpa:{port} {{
  bind {address}
  errors
  kubernetes cluster.local in-addr.arpa {{
    kubeconfig {kubeconfig}
    pods insecure
  }}
}}
.:{port} {{
  bind {address}
  template ANY ANY {{
    rcode NXDOMAIN
  }}
}}
"""


def route(hosts: int) -> None:
    """From the management side. A worker adds its own routes while its kubelet runs."""
    steps = (f"route add {layout.pod_subnet(i)} via {layout.host_address(i)}" for i in range(hosts))
    network.configure(layout.NAME, *steps)


def start(coredns: pathlib.Path) -> None:
    kubeconfig, corefile = layout.PKI / "coredns.kubeconfig", layout.STATE / "Corefile"
    kubeconfig.write_text(_kubeconfig("coredns"))
    corefile.write_text(
        _COREFILE.format(port=_DNS_PORT, address=layout.ADDRESS, kubeconfig=kubeconfig)
    )
    key = kubectl.manifest(kinds.SECRET, "sluice-gateway", stringData={"key": _key()})
    key["metadata"]["namespace"] = "sluice-system"
    kubectl.apply([key, *_dns_objects()])
    services.start("coredns", [coredns, "-conf", corefile])
    flags = [f"--address={layout.ADDRESS}", f"--directory={layout.ADDRESS}", f"--key-file={_KEY}"]
    flags.append(f"--pod-addresses={layout.SLURM_POD_NETWORK}")
    services.start("gateway", [sys.executable, "-m", "sluice.cli", "gateway", *flags])


def secret_files() -> dict[str, str]:
    return {
        "etc/lab/gateway.key": _key(),
        "etc/lab/kube-proxy.conf": _kubeconfig("system:kube-proxy"),
    }


def files(index: int) -> dict[str, str]:
    addresses = {"type": "host-local", "subnet": layout.pod_subnet(index)}
    bridge = {"type": "bridge", "bridge": "cni0", "isDefaultGateway": True, "hairpinMode": True}
    plugins = [bridge | {"ipam": addresses}]
    settings = {
        "INDEX": index,
        "ADDRESS": layout.host_address(index),
        "DIRECTORY": layout.ADDRESS,
        "PODS": layout.POD_NETWORK,
        "SLURM_PODS": layout.SLURM_POD_NETWORK,
    }
    return {
        "etc/cni/net.d/lab.conflist": json.dumps(
            {"cniVersion": "1.0.0", "name": "lab", "plugins": plugins}
        ),
        "etc/lab/network.env": "".join(f"{name}={value}\n" for name, value in settings.items()),
    }


def _key() -> str:
    if not _KEY.exists():
        _KEY.write_text(secrets.token_hex(32))
    return _KEY.read_text()


def _kubeconfig(user: str) -> str:
    authority = certificates.authority()
    identity = pki.issue(authority, user)
    return kubeconfigs.render(layout.NAME, layout.SERVER, authority.certificate, identity)


def _dns_objects() -> list[Json]:
    def ports(number: int) -> list[Json]:
        return [{"name": x.lower(), "protocol": x, "port": number} for x in ("UDP", "TCP")]

    spec = {"clusterIP": layout.DNS_SERVICE, "ports": ports(53)}
    service = kubectl.manifest(kinds.SERVICE, "kube-dns", spec=spec)
    endpoints = {"addressType": "IPv4", "endpoints": [{"addresses": [layout.ADDRESS]}]}
    part = kubectl.manifest(kinds.ENDPOINT_SLICE, "kube-dns", ports=ports(_DNS_PORT), **endpoints)
    part["metadata"]["labels"] = {"kubernetes.io/service-name": "kube-dns"}
    for body in (service, part):
        body["metadata"]["namespace"] = "kube-system"
    return [service, part]

"""Describes the lab's own Kubernetes to Cluster API, so that hosts can join it as workers."""

import yaml

from sluice.core import names, pki
from sluice.core.kube import kubeconfigs
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json
from sluice.lab import certificates, kubectl, layout

_NAME = "cloud"


def install() -> None:
    kubectl.run("apply", "--server-side", "--filename", layout.DATA / "cloud.yaml")
    authority = certificates.authority()
    admin = pki.issue(authority, "cluster-api", group="system:masters")
    kubeconfig = kubeconfigs.render(_NAME, layout.SERVER, authority.certificate, admin)
    # kubeadm wants one cluster here, with no name.
    nameless = {**yaml.safe_load(kubeconfig)["clusters"][0], "name": ""}
    public = {"apiVersion": "v1", "kind": "Config", "clusters": [nameless]}
    data = {"kubeconfig": yaml.safe_dump(public)}
    cluster_info = kubectl.manifest(kinds.CONFIG_MAP, "cluster-info", data=data)
    cluster_info["metadata"]["namespace"] = "kube-public"
    ca = _secret("ca", {"tls.crt": authority.certificate, "tls.key": authority.key})
    kubectl.apply([cluster_info, ca, _secret("kubeconfig", {"value": kubeconfig})])


def _secret(purpose: str, data: dict[str, str]) -> Json:
    name = f"{_NAME}-{purpose}"
    secret = kubectl.manifest(kinds.SECRET, name, type=names.CLUSTER_SECRET_TYPE, stringData=data)
    secret["metadata"]["labels"] = {names.CLUSTER_NAME_LABEL: _NAME}
    return secret

"""Where each kind of object lives in the API."""

import dataclasses
import re
import urllib.parse
from typing import Any, NamedTuple

from sluice.core.errors import SluiceError

Json = dict[str, Any]


class Key(NamedTuple):
    """Names one object of a known kind. The namespace is empty for cluster-scoped kinds."""

    namespace: str
    name: str

    @classmethod
    def of(cls, body: Json) -> "Key":
        return cls(body["metadata"].get("namespace", ""), body["metadata"]["name"])

    def sibling(self, name: str) -> "Key":
        return Key(self.namespace, name)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


def checked_name(text: str) -> str:
    """One that a person has typed, before it becomes part of a path on the API server."""
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?", text):
        raise SluiceError(f"{text[:60]!r} is not a name. Use small letters, digits and hyphens.")
    return text


def can_ask_for(name: str) -> bool:
    """The API server does not check names in references, and refuses a request for an odd one."""
    return bool(name.strip(".")) and not set(name) & set("/%")


@dataclasses.dataclass(frozen=True)
class Kind:
    group: str
    version: str
    name: str
    namespaced: bool = True

    @property
    def plural(self) -> str:
        # Cluster API's contract fixes this rule for every kind that it refers to.
        lower = self.name.lower()
        if lower.endswith(("cy", "gy")):
            return f"{lower[:-1]}ies"
        return f"{lower}es" if lower.endswith("s") else f"{lower}s"

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    def reference(self, name: str, uid: str) -> Json:
        return {"apiVersion": self.api_version, "kind": self.name, "name": name, "uid": uid}

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        scope = ["namespaces", namespace] if namespace and self.namespaced else []
        parts = [urllib.parse.quote(part, safe="") for part in (*scope, self.plural, name) if part]
        root = "/apis" if self.group else "/api"
        return "/".join(filter(None, [root, self.api_version, *parts, subresource]))


CONFIG_MAP = Kind("", "v1", "ConfigMap")
EVENT = Kind("", "v1", "Event")
NAMESPACE = Kind("", "v1", "Namespace", namespaced=False)
NODE = Kind("", "v1", "Node", namespaced=False)
PERSISTENT_VOLUME = Kind("", "v1", "PersistentVolume", namespaced=False)
VOLUME_CLAIM = Kind("", "v1", "PersistentVolumeClaim")
STORAGE_CLASS = Kind("storage.k8s.io", "v1", "StorageClass", namespaced=False)
RUNTIME_CLASS = Kind("node.k8s.io", "v1", "RuntimeClass", namespaced=False)
SERVICE = Kind("", "v1", "Service")
ENDPOINT_SLICE = Kind("discovery.k8s.io", "v1", "EndpointSlice")
NETWORK_POLICY = Kind("networking.k8s.io", "v1", "NetworkPolicy")
SIGNING_REQUEST = Kind("certificates.k8s.io", "v1", "CertificateSigningRequest", namespaced=False)
POD = Kind("", "v1", "Pod")
DISRUPTION_BUDGET = Kind("policy", "v1", "PodDisruptionBudget")
SECRET = Kind("", "v1", "Secret")
SERVICE_ACCOUNT = Kind("", "v1", "ServiceAccount")
DEPLOYMENT = Kind("apps", "v1", "Deployment")
JOB = Kind("batch", "v1", "Job")
LEASE = Kind("coordination.k8s.io", "v1", "Lease")
TOKEN_REVIEW = Kind("authentication.k8s.io", "v1", "TokenReview", namespaced=False)
ACCESS_REVIEW = Kind("authorization.k8s.io", "v1", "SubjectAccessReview", namespaced=False)
SELF_REVIEW = Kind("authentication.k8s.io", "v1", "SelfSubjectReview", namespaced=False)
SELF_ACCESS_REVIEW = Kind("authorization.k8s.io", "v1", "SelfSubjectAccessReview", namespaced=False)
CRD = Kind("apiextensions.k8s.io", "v1", "CustomResourceDefinition", namespaced=False)
_ADMISSION = "admissionregistration.k8s.io"
ADMISSION_POLICY = Kind(_ADMISSION, "v1", "ValidatingAdmissionPolicy", namespaced=False)
ADMISSION_BINDING = Kind(_ADMISSION, "v1", "ValidatingAdmissionPolicyBinding", namespaced=False)
MUTATING_WEBHOOKS = Kind(_ADMISSION, "v1", "MutatingWebhookConfiguration", namespaced=False)

CLUSTER = Kind("cluster.x-k8s.io", "v1beta2", "Cluster")
MACHINE = Kind("cluster.x-k8s.io", "v1beta2", "Machine")
MACHINE_DEPLOYMENT = Kind("cluster.x-k8s.io", "v1beta2", "MachineDeployment")
DRAIN_RULE = Kind("cluster.x-k8s.io", "v1beta2", "MachineDrainRule")

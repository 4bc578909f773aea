"""Finds the API server and the identity to use there."""

import dataclasses
import os
import pathlib
import ssl
import time
from typing import Any

from sluice.core.errors import SluiceError

# The official client reloads its whole configuration to find out, which costs half a request.
_FRESH_SECONDS = 1.0
_POD_AUTHORITY = pathlib.Path("/var/run/secrets/kubernetes.io/serviceaccount/ca.crt")


class Credentials:
    """A kubeconfig or a service account, read by the official client so that plugins work."""

    def __init__(self, kubeconfig: pathlib.Path | dict[str, Any] | None = None) -> None:
        """Take a path, a parsed kubeconfig, or None for the usual places."""
        import kubernetes.config  # Slow to import, and most commands never need it.

        self._config = kubernetes.client.Configuration()
        options = {"client_configuration": self._config}
        try:
            if isinstance(kubeconfig, dict):
                kubernetes.config.load_kube_config_from_dict(kubeconfig, **options)
            elif kubeconfig is None and _in_cluster():
                kubernetes.config.load_incluster_config(**options)
            else:
                path = str(kubeconfig) if kubeconfig else None
                kubernetes.config.load_kube_config(path, **options)
        except Exception as error:  # The loader lets YAML, key and file errors through alike.
            # The loader's own message may quote the file, which holds secrets.
            source = f" {kubeconfig}" if isinstance(kubeconfig, pathlib.Path) else ""
            raise SluiceError(
                f"The kubeconfig{source} is missing or invalid. "
                "Pass --kubeconfig, set KUBECONFIG, or run `sluice lab up`."
            ) from error
        self.server: str = self._config.host.rstrip("/")
        self.ca_file: str | None = self._config.ssl_ca_cert
        self.certificate_file: str | None = self._config.cert_file
        self.key_file: str | None = self._config.key_file
        self.insecure = not self._config.verify_ssl
        self._header: str | None = None
        self._read_at = float("-inf")

    def authorization(self) -> str | None:
        """The Authorization header, refreshed when it has expired."""
        if time.monotonic() - self._read_at >= _FRESH_SECONDS:
            # The official client renamed this entry in version 36.
            read = self._config.get_api_key_with_prefix
            self._header = read("BearerToken") or read("authorization")
            self._read_at = time.monotonic()
        return self._header

    def ssl_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.ca_file)
        # Clusters made by older tools lack certificate extensions that Python 3.13 insists on.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if self.insecure:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        if self.certificate_file:
            context.load_cert_chain(self.certificate_file, self.key_file)
        return context


@dataclasses.dataclass
class Given(Credentials):
    """Just what is passed: nothing is read from the environment, and nothing is renewed."""

    server: str
    ca_file: str | None
    insecure: bool = False
    header: str | None = dataclasses.field(default=None, repr=False)
    certificate_file: str | None = None
    key_file: str | None = None

    @classmethod
    def of(cls, other: Credentials) -> "Given":
        identity = other.authorization(), other.certificate_file, other.key_file
        return cls(other.server, other.ca_file, other.insecure, *identity)

    @classmethod
    def in_pod(cls) -> "Given | None":
        """The pod's own cluster, with no identity. None outside a pod."""
        if not _in_cluster():
            return None
        if not _POD_AUTHORITY.is_file():
            raise SluiceError(f"Mount the ConfigMap kube-root-ca.crt at {_POD_AUTHORITY.parent}.")
        host = os.environ["KUBERNETES_SERVICE_HOST"]
        host = f"[{host}]" if ":" in host else host
        port = os.getenv("KUBERNETES_SERVICE_PORT") or 443
        return cls(f"https://{host}:{port}", str(_POD_AUTHORITY))

    def authorization(self) -> str | None:
        return self.header


def _in_cluster() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ

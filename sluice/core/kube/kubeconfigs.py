"""Writes kubeconfig files."""

import base64

import yaml

from sluice.core import pki


def render(name: str, server: str, ca: str, identity: pki.KeyPair | str) -> str:
    """A kubeconfig with one context. The identity is a client certificate or a token."""
    if isinstance(identity, str):
        user = {"token": identity}
    else:
        user = {
            "client-certificate-data": _encode(identity.certificate),
            "client-key-data": _encode(identity.key),
        }
    cluster = {"server": server, "certificate-authority-data": _encode(ca)}
    return yaml.safe_dump(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "current-context": name,
        }
    )


def _encode(text: str) -> str:
    return base64.b64encode(text.encode()).decode()

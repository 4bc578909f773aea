"""Keeps a profile on the Node that this pod runs on."""

from __future__ import annotations

import http.client
import json
import logging
import os
import pathlib
import ssl

from profiler import labels, local
from profiler.values import Json

# The whole profile, so that a new pod goes on from the last one's and no label flickers.
PROFILE_ANNOTATION = f"{labels.PREFIX}json"
_ACCOUNT = pathlib.Path("/var/run/secrets/kubernetes.io/serviceaccount")
log = logging.getLogger(__name__)


def refresh(name: str, settings: local.Settings) -> Json:
    metadata = _request("GET", name)["metadata"]
    previous = None
    try:
        if text := metadata.get("annotations", {}).get(PROFILE_ANNOTATION):
            previous = local.parse(text)
    except ValueError as error:
        log.warning("Starting afresh, as %s is no profile: %s", PROFILE_ANNOTATION, error)
    profile = local.profile(settings, previous)
    whole = json.dumps(profile, sort_keys=True, separators=(",", ":"))
    if patch := labels.changes(metadata, profile, {PROFILE_ANNOTATION: whole}):
        _request("PATCH", name, {"metadata": patch})
        log.info("Updated Node %s", name)
    return profile


def _request(method: str, name: str, body: Json | None = None) -> Json:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not host or not port:
        raise OSError("--node works only in a pod")
    context = ssl.create_default_context(cafile=_ACCOUNT / "ca.crt")
    # Clusters made by older tools lack certificate extensions that Python 3.13 insists on.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    headers = {
        "Authorization": f"Bearer {(_ACCOUNT / 'token').read_text().strip()}",
        "Content-Type": "application/merge-patch+json",
    }
    link = http.client.HTTPSConnection(host, int(port), timeout=30, context=context)
    try:
        link.request(method, f"/api/v1/nodes/{name}", json.dumps(body) if body else None, headers)
        response = link.getresponse()
        text = response.read().decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        raise OSError(f"The API server at {host}:{port} does not answer: {error}") from None
    finally:
        link.close()
    if response.status >= 400:
        raise OSError(f"The API server refuses to {method} Node {name}: {text[:500]}")
    found: Json = json.loads(text)
    return found
